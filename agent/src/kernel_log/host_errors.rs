//! Errors of the host's own hardware and kernel, in the words of Linux 4.18 to 6.x.

use lattice_common::text::shortened;
use serde::{Deserialize, Serialize};

use crate::host::pci::Address;

/// In a machine check bank's status.
const UNCORRECTED: u64 = 1 << 61;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum HostErrorKind {
    Memory,
    MachineCheck,
    Pcie,
    Nvme,
    FileSystem,
    Lockup,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostError {
    pub(crate) kind: HostErrorKind,
    pub(crate) device: Option<String>,
    /// The others are ones that the kernel recovers from.
    pub(crate) is_grave: bool,
    pub(crate) text: String,
}

/// A device, if the line names one, and whether the error is grave.
type Found = Option<(Option<String>, bool)>;
type Reader = fn(&str) -> Found;

fn on(device: &str, is_grave: bool) -> (Option<String>, bool) {
    (Some(shortened(device, 40)), is_grave)
}

fn memory(text: &str) -> Found {
    if let Some((controller, rest)) =
        text.strip_prefix("EDAC MC").and_then(|rest| rest.split_once(": "))
    {
        return (rest.split(' ').nth(1) == Some("UE"))
            .then(|| on(&format!("mc{controller}"), true));
    }
    let is_poisoned =
        text.starts_with("Memory failure: 0x") && text.contains(": recovery action for ");
    (is_poisoned || text.starts_with("mce: Uncorrected hardware memory error"))
        .then_some((None, true))
}

/// Corrected ones are logged in the same form, and are routine.
fn machine_check(text: &str) -> Found {
    let (origin, message) = text.split_once("[Hardware Error]: ")?;
    let is_uncorrected = match origin {
        "mce: " => {
            let (_, bank) = message.strip_prefix("CPU ")?.split_once(" Bank ")?;
            u64::from_str_radix(bank.split_once(": ")?.1.trim(), 16).ok()? & UNCORRECTED != 0
        }
        "" => {
            ["Uncorrected, ", "System Fatal error"].iter().any(|start| message.starts_with(start))
                || message == "event severity: fatal"
        }
        // The firmware's records are numbered.
        _ => origin.starts_with('{') && message == "event severity: fatal",
    };
    is_uncorrected.then_some((None, true))
}

/// `DRIVER ADDRESS: [AER: ]PCIe Bus Error: severity=Uncorrected (Fatal), …`
fn pcie(text: &str) -> Found {
    let (_, rest) = text.split_once(' ')?;
    let (function, message) = rest.split_once(": ")?;
    function.parse::<Address>().ok()?;
    let severity =
        message.trim_start_matches("AER: ").strip_prefix("PCIe Bus Error: severity=Uncorrect")?;
    Some(on(function, severity.split(',').next()?.ends_with("(Fatal)")))
}

fn nvme(text: &str) -> Found {
    if let Some(rest) = text
        .trim_start_matches("blk_update_request: ")
        .strip_prefix("critical medium error, dev nvme")
    {
        return Some(on(&format!("nvme{}", rest.split(['n', 'c']).next()?), true));
    }
    let (drive, message) = text.strip_prefix("nvme ")?.split_once(": ")?;
    let is_lost = ["Disabling device after reset failure", "Removing after probe failure"]
        .iter()
        .any(|start| message.starts_with(start));
    let is_reset =
        message.starts_with("controller is down") || message.ends_with("timeout, reset controller");
    (is_lost || is_reset).then(|| on(drive, is_lost))
}

fn file_system(text: &str) -> Found {
    let (origin, message) = text.split_once("): ")?;
    let (kind, device) = origin.split_once(" (")?;
    let has_stopped = match kind {
        "EXT4-fs" => message.starts_with("Remounting filesystem read-only"),
        "XFS" => {
            message.contains("Shutting down filesystem")
                || message.starts_with("Filesystem has been shut down")
        }
        "BTRFS info" => message.starts_with("forced readonly"),
        _ => false,
    };
    let device = device.trim_start_matches("device ").split([' ', ':']).next()?;
    has_stopped.then(|| on(device, true))
}

/// A task that hangs is as a rule waiting for a remote file system.
fn lockup(text: &str) -> Found {
    let message = text.trim_start_matches("NMI ").trim_start_matches("watchdog: ");
    let is_hard =
        message.split(": ").take(2).any(|part| part.starts_with("Watchdog detected hard LOCKUP"));
    if message.starts_with("BUG: soft lockup - CPU#") || is_hard {
        return Some((None, true));
    }
    (text.starts_with("INFO: task ") && text.contains(" blocked for more than "))
        .then_some((None, false))
}

pub(super) fn parse(text: &str) -> Option<HostError> {
    use HostErrorKind::{FileSystem, Lockup, MachineCheck, Memory, Nvme, Pcie};
    let readers: [(_, Reader); 6] = [
        (Memory, memory),
        (MachineCheck, machine_check),
        (Pcie, pcie),
        (Nvme, nvme),
        (FileSystem, file_system),
        (Lockup, lockup),
    ];
    readers.into_iter().find_map(|(kind, read)| {
        let (device, is_grave) = read(text)?;
        Some(HostError { kind, device, is_grave, text: shortened(text, 160) })
    })
}

#[cfg(test)]
mod tests {
    use crate::kernel_log::parse::{Line, Parser};

    #[test]
    fn errors_are_told_from_routine_and_from_what_a_tenant_can_make_the_kernel_say() {
        for (line, expected) in [
            (
                "EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1 (channel:0 page:0x1 offset:0x0 grain:32)",
                "Memory mc1 grave",
            ),
            (
                "EDAC MC1: 1 CE memory read error on CPU_SrcID#0_MC#1 (channel:0 page:0x1 offset:0x0 grain:32)",
                "",
            ),
            (
                "Memory failure: 0x3f2a1: recovery action for dirty LRU page: Recovered",
                "Memory grave",
            ),
            (
                "mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f",
                "MachineCheck grave",
            ),
            ("mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 7: 8c00004000010090", ""),
            ("mce: [Hardware Error]: Machine check events logged", ""),
            ("[Hardware Error]: Uncorrected, software restartable error.", "MachineCheck grave"),
            ("[Hardware Error]: Corrected error, no action required.", ""),
            ("{2}[Hardware Error]: event severity: fatal", "MachineCheck grave"),
            ("{2}[Hardware Error]: event severity: corrected", ""),
            (
                "pcieport 0000:16:01.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)",
                "Pcie 0000:16:01.0 grave",
            ),
            (
                "nvidia 0000:18:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)",
                "Pcie 0000:18:00.0",
            ),
            (
                "pcieport 0000:16:01.0: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)",
                "",
            ),
            ("nvme nvme2: Disabling device after reset failure: -19", "Nvme nvme2 grave"),
            ("nvme nvme2: I/O 12 QID 3 timeout, reset controller", "Nvme nvme2"),
            ("nvme nvme2: Shutdown timeout set to 8 seconds", ""),
            (
                "critical medium error, dev nvme12n1, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2",
                "Nvme nvme12 grave",
            ),
            ("EXT4-fs (nvme0n1p1): Remounting filesystem read-only", "FileSystem nvme0n1p1 grave"),
            ("EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro", ""),
            (
                "XFS (md0): Filesystem has been shut down due to log error (0x2).",
                "FileSystem md0 grave",
            ),
            ("BTRFS info (device dm-0: state EA): forced readonly", "FileSystem dm-0 grave"),
            ("watchdog: BUG: soft lockup - CPU#7 stuck for 23s! [python:42]", "Lockup grave"),
            ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 3", "Lockup grave"),
            ("watchdog: CPU3: Watchdog detected hard LOCKUP on cpu 3", "Lockup grave"),
            ("NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.", ""),
            ("INFO: task python:42 blocked for more than 120 seconds.", "Lockup"),
            ("EDAC MC0: 1 UE [42]: segfault at 0 ip 1 sp 2 error 4 in a[1+1]", ""),
        ] {
            let found = match Parser::default().parse(line) {
                Some(Line::Host(error)) => {
                    let grave = error.is_grave.then(|| "grave".to_owned());
                    [Some(format!("{:?}", error.kind)), error.device, grave]
                        .into_iter()
                        .flatten()
                        .collect()
                }
                _ => Vec::new(),
            };
            assert_eq!(found.join(" "), expected, "{line}");
        }
    }
}
