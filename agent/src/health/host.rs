//! Findings about the rest of the machine: memory, drives, file systems and sensors.

use lattice_common::verdict::{Action, Check};

use super::{BY_CLEARING, BY_RETURN, Evidence, Finding, finding::NODE};
use crate::{
    host::sensor::{Alarm, Part},
    kernel_log::{Fault, HostError, HostErrorKind},
};

/// Its name, what is expected, its action and its remedy.
fn meaning(kind: HostErrorKind) -> (&'static str, &'static str, Action, &'static str) {
    match kind {
        HostErrorKind::Memory => {
            ("memory-error", "sound memory", Action::Replace, "Replace the memory module.")
        }
        HostErrorKind::MachineCheck => (
            "machine-check",
            "no uncorrected machine check",
            Action::Inspect,
            "Have the processors and the memory inspected; the BMC's event log says which.",
        ),
        HostErrorKind::Pcie => (
            "pcie-error",
            "no uncorrected PCIe error",
            Action::Reboot,
            "Reboot the node. If it happens again, reseat the card and its riser.",
        ),
        HostErrorKind::Nvme => (
            "nvme",
            "sound drives",
            Action::Replace,
            "Read the drive's SMART log, and replace it if it has failed.",
        ),
        HostErrorKind::FileSystem => (
            "file-system",
            "writable file systems",
            Action::Inspect,
            "Check the drive, repair the file system, and mount it again.",
        ),
        HostErrorKind::Lockup => {
            ("lockup", "no lockup", Action::Reboot, "Keep the kernel log, and reboot the node.")
        }
    }
}

fn finding(
    kind: HostErrorKind,
    device: &str,
    actual: String,
    is_grave: bool,
    cleared_by: &str,
) -> Check {
    let (name, expected, action, remedy) = meaning(kind);
    let finding = Finding::failed(name, expected, actual).about(device);
    if is_grave {
        finding.needing(action).remedy(remedy, cleared_by)
    } else {
        finding.warning().remedy(
            "The node stays in service. Look at the kernel log if it happens again.",
            cleared_by,
        )
    }
}

pub(super) fn findings(evidence: &Evidence<'_>) -> Vec<Check> {
    let mut found = Vec::new();
    if let Some(machine) = &evidence.observation.machine {
        for name in &machine.damaged_memory {
            let actual = format!("memory controller {name} has had uncorrected errors");
            found.push(finding(HostErrorKind::Memory, name, actual, true, "a reboot"));
        }
        for name in &machine.dead_drives {
            found.push(finding(
                HostErrorKind::Nvme,
                name,
                format!("drive {name} is dead"),
                true,
                "its return or its removal",
            ));
        }
        // Of several mounts at one path, the last hides the others.
        for path in &evidence.baseline.writable {
            if let Some(mount) = machine
                .mounts
                .iter()
                .rfind(|mount| mount.path == *path)
                .filter(|mount| !mount.is_writable)
            {
                let actual = format!("the file system at {path} has gone read-only");
                found.push(finding(
                    HostErrorKind::FileSystem,
                    &mount.device,
                    actual,
                    true,
                    BY_RETURN,
                ));
            }
        }
    }
    for check in evidence.fault_log.host_faults.iter().map(|fault| logged(fault, evidence)) {
        if !found.iter().any(|other| {
            other.blocks() && (&other.name, &other.device) == (&check.name, &check.device)
        }) {
            found.push(check);
        }
    }
    found.extend(
        evidence.alarms.iter().filter(|alarm| !evidence.baseline.is_accepted(alarm)).map(of_sensor),
    );
    found
}

fn logged(fault: &Fault<HostError>, evidence: &Evidence<'_>) -> Check {
    let HostError { kind, device, is_grave, text } = &fault.error;
    let device = device.as_deref().unwrap_or(NODE);
    // The kernel names a controller, such as nvme5, for an error of its namespace nvme5n1.
    let is_on_it = |volume: &str| {
        volume.strip_prefix(device).is_some_and(|rest| rest.is_empty() || rest.starts_with('n'))
    };
    let mut mounts = evidence.observation.machine.iter().flat_map(|machine| &machine.mounts);
    let has_only_volumes =
        evidence.baseline.this_boot.pod_volumes.iter().any(|volume| is_on_it(volume))
            && !mounts.any(|mount| !mount.is_of_a_pod() && is_on_it(&mount.device));
    // A local drive that fails is the node's fault, whoever uses it.
    let is_local_drive = evidence
        .observation
        .machine
        .iter()
        .any(|machine| machine.local_drives.iter().any(|drive| drive == device));
    let is_tenants = (has_only_volumes && !is_local_drive)
        || ["loop", "nbd", "rbd"].iter().any(|start| device.starts_with(start));
    let when = if fault.is_old { "before the agent started, " } else { "" };
    let is_grave = *is_grave && !fault.is_old && !is_tenants;
    let check =
        finding(*kind, device, format!("{when}the kernel logged `{text}`"), is_grave, BY_CLEARING);
    Check { count: Some(fault.count), ..check }
}

fn of_sensor(Alarm { part, sensor, state, is_critical }: &Alarm) -> Check {
    let (name, remedy) = match part {
        Part::Fan => ("fan", "Inspect the fan, and replace it if it has failed."),
        Part::PowerSupply => ("power-supply", "Inspect the power supply and its feed."),
        Part::Temperature => ("temperature", "Check the node's cooling."),
        Part::Other => ("sensor", "Read the BMC's event log, and have the part inspected."),
    };
    let finding =
        Finding::failed(name, "no alarm", format!("sensor {sensor} {state}")).about(sensor);
    finding.warning_if(!is_critical).needing(Action::Inspect).remedy(remedy, "the alarm ending")
}
