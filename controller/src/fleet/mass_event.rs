//! When much of the fleet fails at once, the likelier cause is one mistake, or our own hearing.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use lattice_common::{api::RepairMark, duration::between};

use super::NodeRef;

const LEAST_NODES: usize = 5;
const LEAST_PERCENT: usize = 30;
const AT_ONCE: Duration = Duration::from_mins(5);

/// The nodes that fell silent or faulted together. They keep their labels and their jobs.
pub fn in_mass_failure(members: &[NodeRef<'_>], now: Timestamp) -> BTreeSet<String> {
    let fleet = || members.iter().filter(|member| member.report.is_some());
    let least = LEAST_NODES.max((fleet().count() * LEAST_PERCENT).div_ceil(100));
    let mut troubled: Vec<_> =
        fleet().filter_map(|member| Some((trouble_began(member, now)?, member.name()))).collect();
    troubled.sort_unstable();
    let (mut spared, mut spared_until) = (BTreeSet::new(), 0);
    for (start, together) in troubled.windows(least).enumerate() {
        if between(together[0].0, together[least - 1].0) <= AT_ONCE {
            spared.extend(
                troubled[start.max(spared_until)..start + least]
                    .iter()
                    .map(|(_, name)| (*name).to_owned()),
            );
            spared_until = start + least;
        }
    }
    spared
}

/// An overdue Lease counts, or the first of a fleet's Leases to run out would look like a lone one.
fn trouble_began(member: &NodeRef<'_>, now: Timestamp) -> Option<Timestamp> {
    // Our own reset or reboot is no failure, though the fault that called for it may be part of one.
    if let Some(mark) = RepairMark::on(member.node).filter(RepairMark::is_under_way) {
        return mark.fault_since.map(|since| since.0);
    }
    let silent = match member.heartbeat {
        Some(heartbeat) => heartbeat.is_overdue(now).then_some(heartbeat.renewed),
        None => Some(Timestamp::UNIX_EPOCH),
    };
    silent
        .or(member.report?.fault_since.as_ref().map(|since| since.0))
        .or_else(|| member.not_ready_since())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use lattice_common::api::NodeReportStatus;
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json, heartbeat};

    const NOW: i64 = 10_000;

    /// How many of `size` nodes are spared, when some were last heard, and some faulted, at these times.
    fn spared(size: usize, silent: &[i64], faulted: &[i64]) -> usize {
        let stored: Vec<(Node, NodeReportStatus, _)> = (0..size)
            .map(|index| {
                let report =
                    match index.checked_sub(silent.len()).and_then(|index| faulted.get(index)) {
                        Some(since) => json!({"faultSince": at(*since)}),
                        None => json!({}),
                    };
                let node = from_json(json!({"metadata": {"name": index.to_string()}}));
                (node, from_json(report), heartbeat(*silent.get(index).unwrap_or(&NOW)))
            })
            .collect();
        let members: Vec<_> = stored
            .iter()
            .map(|(node, report, beat)| NodeRef {
                node,
                report: Some(report),
                heartbeat: Some(beat),
            })
            .collect();
        in_mass_failure(&members, at(NOW)).len()
    }

    #[test]
    fn it_takes_five_nodes_and_three_tenths_of_the_fleet_at_once() {
        assert_eq!(spared(4, &[0; 4], &[]), 0);
        assert_eq!(spared(16, &[0; 5], &[]), 5);
        assert_eq!(spared(17, &[0; 5], &[]), 0);
        assert_eq!(spared(10, &[9_900, 9_940], &[9_990; 3]), 5);
        assert_eq!(spared(10, &[0, 1_000, 2_000, 3_000, 4_000], &[]), 0);
        assert_eq!(spared(10, &[0, 0, 0, 0, 0, 100, 5_000], &[]), 6);
    }
}
