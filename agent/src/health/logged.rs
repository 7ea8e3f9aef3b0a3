//! Findings from the kernel log.

use lattice_common::verdict::{Check, GpuId};

use super::{Evidence, Finding, inventory::ExpectedGpu};
use crate::kernel_log::{Action, Fault, Kind, LogError};

const CLEARED_BY: &str = "a reboot, or `lattice node clear-faults` after a reset";

pub(super) fn findings(evidence: &Evidence<'_>, expected_gpus: &[ExpectedGpu<'_>]) -> Vec<Check> {
    let faults = evidence
        .fault_log
        .faults
        .iter()
        .filter_map(|fault| finding(fault, evidence, expected_gpus));
    faults.chain(evidence.log_error.map(unread)).collect()
}

fn finding(
    fault: &Fault,
    evidence: &Evidence<'_>,
    expected_gpus: &[ExpectedGpu<'_>],
) -> Option<Check> {
    let error = &fault.error;
    let action = evidence.xid_policy.action(error);
    let finding = match error.kind {
        _ if action == Action::Ignore => return None,
        Kind::Xid => {
            let listed = expected_gpus.iter().find(|member| member.address == Some(error.address));
            let id = listed.map_or_else(
                || GpuId {
                    address: error.address.into(),
                    uuid: evidence.fault_log.uuids.get(&error.address).cloned(),
                    serial: None,
                },
                |member| member.id.clone(),
            );
            Finding::failed(&format!("xid.{}", error.code), "no Xid", format!("Xid {}", error.code))
                .on(&id)
        }
        Kind::SXid => {
            let actual = format!("SXid {} on NVSwitch {}", error.code, error.address);
            Finding::failed(&format!("sxid.{}", error.code), "no SXid", actual)
        }
    };
    Some(Check {
        count: Some(fault.count),
        ..finding.detail(&error.text).calling_for(action, CLEARED_BY)
    })
}

fn unread(error: &LogError) -> Check {
    let unknown =
        |actual: String| Finding::unknown("kernel-log", "the kernel log can be read", actual);
    let finding = match error {
        // Some sandboxes have no kernel log, and NVML still reports the gravest faults.
        LogError::Absent(path) => {
            unknown(format!("{} does not exist, so Xid errors go unseen", path.display())).warning()
        }
        LogError::Unreadable(why) => unknown(why.clone()),
        LogError::Behind => {
            let finding = unknown("the kernel logs faster than the agent can read".to_owned());
            return finding.remedy("Find what floods the kernel log.", "the agent catching up");
        }
    };
    finding.remedy("Run the agent as root, with the host's /dev/kmsg.", "the log becoming readable")
}
