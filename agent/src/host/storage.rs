//! The host's drives, and the file systems on them.

use serde::{Deserialize, Serialize};

use super::Host;

const DRIVES: &str = "sys/class/nvme";
const FILE_SYSTEMS: [&str; 4] = ["ext3", "ext4", "xfs", "btrfs"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Mount {
    /// As the kernel log names it: `nvme0n1p1`, `dm-0`.
    pub(crate) device: String,
    pub(crate) path: String,
    pub(crate) is_writable: bool,
}

impl Mount {
    pub(crate) fn is_of_a_pod(&self) -> bool {
        ["/kubelet/pods/", "/kubelet/plugins/"].iter().any(|folder| self.path.contains(folder))
    }
}

/// The NVMe controllers that are in the machine, and not across a fabric.
pub(crate) fn local_drives(host: &Host) -> Vec<String> {
    let mut names = host.list(DRIVES).unwrap_or_default();
    names.retain(|name| {
        host.value(format!("{DRIVES}/{name}/transport")).is_none_or(|kind| kind == "pcie")
    });
    names
}

/// Those that the kernel has given up on.
pub(crate) fn dead_drives(host: &Host) -> Vec<String> {
    let mut names = local_drives(host);
    names.retain(|name| host.value(format!("{DRIVES}/{name}/state")).as_deref() == Some("dead"));
    names
}

/// As the host's init sees them, where `/proc` lets us see that.
pub(crate) fn mounts(host: &Host) -> Vec<Mount> {
    let table =
        host.read("proc/1/mounts").or_else(|_| host.read("proc/mounts")).unwrap_or_default();
    let mount = |line: &str| {
        let [source, path, kind, options] = line.split(' ').take(4).collect::<Vec<_>>()[..] else {
            return None;
        };
        if !FILE_SYSTEMS.contains(&kind) {
            return None;
        }
        Some(Mount {
            device: host.path(source).file_name()?.to_str()?.to_owned(),
            path: path.to_owned(),
            // After an error, newer ext4 goes on saying `rw` too.
            is_writable: !options
                .split(',')
                .any(|option| matches!(option, "ro" | "emergency_ro" | "shutdown")),
        })
    };
    table.lines().filter_map(mount).collect()
}
