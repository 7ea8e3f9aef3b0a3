//! Repairs in the lab. A reset and a reboot are scripts of ours, which only note that they were called.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::{Lab, Process, SimulatedHost, eventually, until};

pub const FENCE: &str = "lattice.dev/unhealthy";

impl SimulatedHost {
    /// What `reset` or `reboot` does next time, in sh, after noting its call.
    pub fn script(&self, name: &str, body: &str) {
        fs::write(self.beside(format!("{name}.sh")), body).unwrap();
    }

    /// The flags that let its agent repair it with those scripts.
    pub fn repair_flags(&self) -> String {
        let flag = |name: &str| {
            let path = self.beside(name);
            if !path.exists() {
                let script = format!(
                    "#!/bin/sh\nPATH=/usr/bin:/bin\necho {name} \"$@\" >>calls\n[ ! -e {name}.sh ] || . ./{name}.sh\n"
                );
                // Another thread's child could inherit a file that we had open, and keep it from being run.
                let mut write = std::process::Command::new("/bin/sh");
                crate::run_with_input(write.args(["-c", "cat >\"$0\""]).arg(&path), &script)
                    .success();
                fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
            }
            format!("--{name}-command {}", path.display())
        };
        format!("--allow-repair {} {}", flag("reset"), flag("reboot"))
    }

    /// A line for each call of the scripts, with its arguments.
    pub fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.beside("calls"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub fn await_calls(&self, calls: &[&str]) {
        until(&format!("{calls:?} on {}", self.name()), || self.calls(), |found| found == calls);
    }
}

impl Lab {
    /// Gives the chart's rights for a mode, and sets `repair` in the LatticeCluster. `settings` is YAML.
    pub fn turn_on_repair(&self, mode: &str, settings: &str) {
        self.grant_rights(&format!("--set repair.mode={mode}"));
        self.set_repair(&format!("mode: {mode}, {settings}"));
    }

    pub fn set_repair(&self, settings: &str) {
        let repair: Value = serde_saphyr::from_str(&format!("{{{settings}}}")).unwrap();
        self.patch("latticeclusters/lab", &json!({"spec": {"repair": repair}}));
    }

    pub fn start_repairing_agent(&self, host: &SimulatedHost, arguments: &str) -> Process {
        self.start_agent(host, &format!("{} {arguments}", host.repair_flags()))
    }

    /// As [`Self::add_fleet`], with agents that may repair.
    pub fn add_repairing_fleet(
        &self,
        size: usize,
        arguments: &str,
    ) -> (Vec<SimulatedHost>, Vec<Process>) {
        let hosts: Vec<_> =
            (1..=size).map(|number| self.add_node(&format!("gpu-{number}"))).collect();
        let agents = hosts.iter().map(|host| self.start_repairing_agent(host, arguments)).collect();
        for host in &hosts {
            self.await_label(host.name(), true);
        }
        (hosts, agents)
    }

    pub fn is_fenced(&self, node: &str) -> bool {
        let node = self.get(&format!("nodes/{node}"));
        node["spec"]["taints"]
            .as_array()
            .is_some_and(|all| all.iter().any(|taint| taint["key"] == FENCE))
    }

    #[track_caller]
    pub fn await_fence(&self, node: &str, is_fenced: bool) {
        eventually(&format!("{node} to be fenced: {is_fenced}"), || {
            self.is_fenced(node) == is_fenced
        });
    }

    /// The pod of a check that runs on the node.
    #[track_caller]
    pub fn await_check(&self, node: &str) -> Value {
        let pods =
            format!("lattice-system/pods?fieldSelector=status.phase=Running,spec.nodeName={node}");
        let running = || {
            self.list(&pods).into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        };
        until(&format!("a check on {node}"), running, Option::is_some).unwrap()
    }

    /// The lab's kubelets serve no logs, so what it printed is its termination message.
    pub fn end_check(&self, pod: &Value, exit_code: i32, output: &str) {
        let mut status = crate::kubelet::ended(pod, exit_code);
        status["containerStatuses"][0]["state"]["terminated"]["message"] = output.into();
        let path =
            format!("lattice-system/pods/{}/status", pod["metadata"]["name"].as_str().unwrap());
        self.patch(&path, &json!({"status": status}));
    }
}
