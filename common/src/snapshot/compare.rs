//! One snapshot against another.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Readings, section};
use crate::{
    output::{Table, Tabular},
    text::{counted, shortened},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Removed,
    Modified,
}

crate::display_as_serialized!(ChangeKind);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Comparison {
    /// Sorted by path.
    pub changes: Vec<Change>,
    #[serde(skip)]
    left_out: usize,
}

pub fn compare(baseline: &Readings, target: &Readings, include_volatile: bool) -> Comparison {
    let (baseline, target) = (flatten(baseline), flatten(target));
    let paths: BTreeSet<_> = baseline.keys().chain(target.keys()).collect();
    let mut comparison = Comparison { changes: Vec::new(), left_out: 0 };
    for path in paths {
        let (before, after) = (baseline.get(path).copied(), target.get(path).copied());
        let kind = match (before, after) {
            _ if before == after => continue,
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            _ => ChangeKind::Modified,
        };
        if !include_volatile && is_volatile(path) {
            comparison.left_out += 1;
            continue;
        }
        let (baseline, target) = (before.map(str::to_owned), after.map(str::to_owned));
        comparison.changes.push(Change { kind, path: path.clone(), baseline, target });
    }
    comparison
}

/// Every reading under the name that a constraint would use for it.
pub(super) fn flatten(readings: &Readings) -> BTreeMap<String, &str> {
    let mut flat = BTreeMap::new();
    for (name, found) in readings.sections() {
        flat.extend(
            found.data.iter().map(|(key, value)| (format!("{name}.{key}"), value.as_str())),
        );
        for (index, item) in found.items.iter().enumerate() {
            flat.extend(
                item.data
                    .iter()
                    .map(|(key, value)| (format!("{name}[{index}].{key}"), value.as_str())),
            );
        }
    }
    flat
}

/// Whether a reading changes with no change of configuration.
fn is_volatile(path: &str) -> bool {
    const SYSCTLS: [&str; 14] = [
        "kernel/random/uuid",
        "kernel/random/boot_id",
        "kernel/random/entropy_avail",
        "kernel/ns_last_pid",
        "kernel/pty/nr",
        "kernel/perf_event_max_sample_rate",
        "fs/dentry-state",
        "fs/file-nr",
        "fs/inode-nr",
        "fs/inode-state",
        "fs/aio-nr",
        "fs/quota/",
        "sunrpc/svc_rdma/rdma_stat_",
        "kernel/hung_task_detect_count",
    ];
    const COUNTERS: [&str; 11] = [
        "PID",
        "Current",
        "Peak",
        "UsageNSec",
        "InvocationID",
        "MemoryAvailable",
        "ControlGroupId",
        "ReadBytes",
        "WriteBytes",
        "ReadOperations",
        "WriteOperations",
    ];
    if let Some(sysctl) = path.strip_prefix("OS.sysctl./proc/sys/") {
        return SYSCTLS.iter().any(|prefix| sysctl.starts_with(prefix));
    }
    let property = path.strip_prefix("SystemD.").and_then(|rest| rest.rsplit('.').next());
    property.is_some_and(|property| {
        let counts_traffic = property.starts_with("IPIngress") || property.starts_with("IPEgress");
        property.contains("Timestamp")
            || property.starts_with("Exec")
            || COUNTERS.iter().any(|suffix| property.ends_with(suffix))
            || (counts_traffic && !property.ends_with("Path"))
    })
}

/// Whether a boot argument names this machine's own disks or addresses.
pub fn differs_between_nodes(name: &str, key: &str) -> bool {
    const ARGUMENTS: [&str; 12] = [
        "root",
        "resume",
        "ip",
        "BOOTIF",
        "BOOT_IMAGE",
        "initrd",
        "hostname",
        "boot",
        "ostree",
        "rd.luks.uuid",
        "rd.md.uuid",
        "systemd.machine_id",
    ];
    name == section::OS_GRUB && ARGUMENTS.contains(&key)
}

impl Tabular for Comparison {
    fn table(&self) -> String {
        let mut table = Table::new(["CHANGE", "PATH", "BASELINE", "TARGET"]);
        let cell = |side: &Option<String>| match side.as_deref() {
            Some("") => "\"\"".to_owned(),
            side => shortened(side.unwrap_or_default(), 48),
        };
        for change in &self.changes {
            table.row([
                change.kind.to_string(),
                change.path.clone(),
                cell(&change.baseline),
                cell(&change.target),
            ]);
        }
        let mut summary = counted(self.changes.len(), "change");
        if self.left_out > 0 {
            summary = format!(
                "{summary}; {} left out (--include-volatile)",
                counted(self.left_out, "volatile reading")
            );
        }
        if self.changes.is_empty() { summary } else { format!("{table}\n\n{summary}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Values;

    fn readings(paths: &[(&str, &str, &str)]) -> Readings {
        let mut readings = Readings::default();
        for (name, key, value) in paths {
            let mut data: Values =
                readings.section(name).map(|s| s.data.clone()).unwrap_or_default();
            data.insert((*key).into(), (*value).into());
            readings.insert(name, data);
        }
        readings
    }

    #[test]
    fn volatile_readings_are_left_out_unless_asked_for() {
        let unit = "SystemD.kubelet.service";
        let baseline = readings(&[
            ("OS.grub", "quiet", ""),
            ("OS.sysctl", "/proc/sys/kernel/random/uuid", "a"),
            (unit, "MainPID", "1"),
            (unit, "ActiveState", "active"),
        ]);
        let target = readings(&[
            ("OS.kmod", "nouveau", "true"),
            ("OS.sysctl", "/proc/sys/kernel/random/uuid", "b"),
            (unit, "MainPID", "2"),
            (unit, "ActiveState", "failed"),
        ]);
        let expected = serde_json::json!({"changes": [
            {"kind": "removed", "path": "OS.grub.quiet", "baseline": ""},
            {"kind": "added", "path": "OS.kmod.nouveau", "target": "true"},
            {"kind": "modified", "path": "SystemD.kubelet.service.ActiveState", "baseline": "active", "target": "failed"},
        ]});
        assert_eq!(serde_json::to_value(compare(&baseline, &target, false)).unwrap(), expected);
        assert_eq!(compare(&baseline, &target, true).changes.len(), 5);
    }
}
