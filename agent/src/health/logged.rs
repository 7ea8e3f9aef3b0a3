//! Findings from the kernel log.

use lattice_common::verdict::{Check, GpuId};

use super::{
    BY_CLEARING, Evidence, Finding,
    inventory::{ExpectedGpu, Presence},
};
use crate::{
    class::Class,
    kernel_log::{Fault, Kind, LogError},
    probe::Nvml,
};

pub(super) fn findings(evidence: &Evidence<'_>, expected_gpus: &[ExpectedGpu<'_>]) -> Vec<Check> {
    let faults = evidence
        .fault_log
        .faults
        .iter()
        .filter_map(|fault| finding(fault, evidence, expected_gpus));
    faults
        .chain(evidence.log_error.map(unread))
        .chain(evidence.has_lost_records.then(overrun))
        .collect()
}

/// Whether the driver's own word outranks the catalogue's: the GPUs concerned need no recovery.
fn is_over(
    fault: &Fault,
    class: Class,
    evidence: &Evidence<'_>,
    expected_gpus: &[ExpectedGpu<'_>],
) -> bool {
    let error = &fault.error;
    let concerned: Vec<_> = expected_gpus
        .iter()
        .filter(|gpu| error.kind == Kind::SXid || gpu.address == Some(error.address))
        .collect();
    let is_paused = matches!(evidence.observation.nvml, Nvml::NotAsked(_));
    // While NVML as a whole cannot be asked the node takes no work, and an old fault is no reason to stop any.
    let is_unasked = |gpu: &ExpectedGpu<'_>| {
        matches!(gpu.presence, Presence::Unasked) && (fault.is_old || is_paused)
    };
    let may_be_over =
        (fault.is_old && class != Class::Replace) || evidence.xid_policy.may_pass(fault);
    may_be_over
        && !concerned.is_empty()
        && concerned.iter().all(|gpu| gpu.needs_no_recovery() || is_unasked(gpu))
}

fn finding(
    fault: &Fault,
    evidence: &Evidence<'_>,
    expected_gpus: &[ExpectedGpu<'_>],
) -> Option<Check> {
    let error = &fault.error;
    let mut class = evidence.xid_policy.class(error);
    let mut detail = error.text.clone();
    if class > Class::Warn && is_over(fault, class, evidence, expected_gpus) {
        class = Class::Warn;
        detail.push_str("; the driver asks for no recovery");
    }
    let finding = match error.kind {
        _ if class == Class::Ignore => return None,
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
                .about(&error.address.to_string())
        }
    };
    Some(Check {
        count: Some(fault.count),
        ..finding.detail(detail).calling_for(class, BY_CLEARING)
    })
}

fn overrun() -> Check {
    let actual =
        "the kernel overwrote records before they were read, so errors may have gone unseen";
    let finding = Finding::unknown("kernel-log", "the kernel log can be read", actual).warning();
    finding.remedy("Find what floods the kernel log, or raise log_buf_len.", "an hour without that")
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
