//! One real node, as seen from beside the control plane.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::{HOST_ROOT, device_plugin};
use crate::{Cluster, SimulatedHost, eventually, run};

const DEVICE_PLUGINS: &str = "var/lib/kubelet/device-plugins";

pub struct RealNode {
    pub host: SimulatedHost,
    folder: PathBuf,
    /// Of the first process in its namespaces.
    pid: String,
}

impl RealNode {
    /// Gives the node eight simulated GPUs.
    pub(super) fn with_gpus(cluster: &Cluster, parent: &Path, name: &str) -> Self {
        let folder = parent.join(name);
        let pid = fs::read_to_string(folder.join("init.pid")).unwrap().trim().to_owned();
        let node = Self { host: SimulatedHost::new(name, 8), folder, pid };
        let boot = "proc/sys/kernel/random/boot_id";
        node.host.write(boot, fs::read_to_string(Path::new("/").join(boot)).unwrap().trim());
        // The agent reads who holds which GPU from the kubelet's own record.
        let script = format!(
            "mkdir -p {HOST_ROOT} \"$0/{DEVICE_PLUGINS}\"
             mount --bind \"$0\" {HOST_ROOT}
             mount --bind /{DEVICE_PLUGINS} {HOST_ROOT}/{DEVICE_PLUGINS}"
        );
        run(node.command("sh").args(["-ec", &script]).arg(node.host.root())).success();

        device_plugin::serve(&node.path("/var/lib/kubelet"), node.host.gpu_uuids());
        let path = format!("nodes/{name}");
        cluster.patch(&path, &json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}}));
        cluster.await_field(&path, "/status/allocatable/nvidia.com~1gpu", "8");
        node
    }

    /// Runs in the node's namespaces.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-t", &self.pid, "--net", "--mount", "--pid", "--uts"]).arg(program);
        command
    }

    /// How to reach an absolute path of the node from here.
    pub fn path(&self, on_node: &str) -> PathBuf {
        format!("/proc/{}/root{on_node}", self.pid).into()
    }

    /// While so, its kubelet turns every GPU pod away.
    pub fn fail_allocations(&self, fails: bool) {
        let flag = self.path("/var/lib/kubelet").join(device_plugin::BROKEN);
        if fails { fs::write(flag, "") } else { fs::remove_file(flag) }.unwrap();
    }

    pub fn mounts(&self) -> String {
        fs::read_to_string(format!("/proc/{}/mountinfo", self.pid)).unwrap()
    }

    /// Returns once the new kubelet has begun to admit the pods that it finds.
    pub fn restart_kubelet(&self) {
        let read = |name| fs::read_to_string(self.folder.join(name)).unwrap();
        let starts = || read("kubelet.log").matches("Starting kubelet main sync loop").count();
        let before = starts();
        run(self.command("kill").args(["-KILL", read("kubelet.pid").trim()])).success();
        eventually("the new kubelet", || starts() > before);
    }

    /// The GPUs that the kubelet has given to a pod, by their index.
    pub fn gpus_of(&self, pod: &serde_json::Value) -> Vec<usize> {
        let file = self.path(&format!("/{DEVICE_PLUGINS}/kubelet_internal_checkpoint"));
        let record: serde_json::Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        let entries = record["Data"]["PodDeviceEntries"].as_array().unwrap().iter();
        let held: String = entries
            .filter(|entry| entry["PodUID"] == pod["metadata"]["uid"])
            .map(|entry| entry["DeviceIDs"].to_string())
            .collect();
        let uuids = self.host.gpu_uuids();
        (0..uuids.len()).filter(|index| held.contains(&uuids[*index])).collect()
    }
}
