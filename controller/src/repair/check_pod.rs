//! The pods of a check. They run in our own namespace, so they get no token and mount nothing.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use lattice_common::api::{NodeRepair, RepairCheck, names};
use serde_json::{Value, json};

use super::{history, settings::timeout};
use crate::{
    compile::placement::{only_node, requiring},
    fleet::{FleetNode, devices},
};

const MASTER_PORT: &str = "29500";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Exit {
    pub(crate) code: i32,
    pub(crate) was_out_of_memory: bool,
    pub(crate) output: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PodState {
    /// With why it has not started.
    Waiting(Option<String>),
    /// Since when. It counts as running until its output has been read.
    Running(Option<Timestamp>),
    Ended(Exit),
}

impl PodState {
    pub(super) fn started(&self) -> Option<Timestamp> {
        if let Self::Running(since) = self { *since } else { None }
    }
}

/// A pod that is to exist.
pub(crate) struct Wanted<'a> {
    pub(crate) repair: &'a NodeRepair,
    pub(crate) check: &'a RepairCheck,
    pub(crate) node: &'a FleetNode,
    /// The partner's is 1.
    pub(crate) rank: usize,
    /// The planner may take its GPUs for work.
    pub(crate) gives_way: bool,
}

/// What the names of all its pods start with.
pub(crate) fn prefix(repair: &NodeRepair) -> String {
    let uid = repair.metadata.uid.as_deref().unwrap_or_default();
    format!("check-{}-", uid.get(..13).unwrap_or(uid))
}

/// Of its present run.
pub(crate) fn name(repair: &NodeRepair, rank: usize) -> String {
    format!("{}{}-{rank}", prefix(repair), history::status(repair).runs)
}

/// All that the device plugin hands out whole. It may not have advertised them again yet.
fn gpus_of(node: &Node, expected: u32) -> Vec<(String, i64)> {
    let mut all = devices::allocatable(node);
    all.retain(|name, count| {
        name == devices::WHOLE || (name.starts_with(devices::MIG_PREFIX) && *count > 0)
    });
    if all.len() == 1 {
        all.entry(devices::WHOLE.to_owned())
            .and_modify(|count| *count = i64::from(expected).max(*count));
    }
    all.into_iter().filter(|(_, count)| *count > 0).collect()
}

impl Wanted<'_> {
    pub(crate) fn name(&self) -> String {
        name(self.repair, self.rank)
    }

    fn env(&self, gpus: u32, master: Option<&str>) -> Vec<Value> {
        let mut ours =
            vec![("LATTICE_NODE", self.node.name().to_owned()), ("LATTICE_GPUS", gpus.to_string())];
        if self.check.pair {
            let of_pair = [
                ("NNODES", "2"),
                ("NODE_RANK", &self.rank.to_string()),
                ("MASTER_PORT", MASTER_PORT),
            ];
            ours.extend(of_pair.map(|(name, value)| (name, value.to_owned())));
            ours.extend(master.map(|address| ("MASTER_ADDR", address.to_owned())));
        }
        let own_address = json!({"name": "MASTER_ADDR", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
        let theirs = self.check.env.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let plain = ours
            .into_iter()
            .chain(theirs)
            .map(|(name, value)| json!({"name": name, "value": value}));
        (self.check.pair && self.rank == 0)
            .then_some(own_address)
            .into_iter()
            .chain(plain)
            .collect()
    }

    /// `master` is the address of the first pod, which the partner's needs.
    pub(crate) fn pod(&self, runtime_class: &str, master: Option<&str>) -> Result<Value, String> {
        let check = self.check;
        let expected = self.node.member().report.map_or(0, |report| report.expected_gpus);
        let mut limits = json!(check.resources);
        if !check.resources.keys().any(|name| devices::is_gpu_resource(name)) {
            let gpus = gpus_of(&self.node.node, expected);
            if gpus.is_empty() {
                return Err(format!(
                    "the node advertises no {} or MIG device; name what to hold in the check's resources",
                    devices::WHOLE
                ));
            }
            for (name, count) in gpus {
                limits[name] = count.to_string().into();
            }
        }
        let (managed_by, us) = names::MANAGED_BY_LABEL;
        let labels = json!({names::CHECK_LABEL: check.name, managed_by: us, names::MESH_MODE_LABEL: "none", names::NO_SIDECAR_LABEL: "false"});
        Ok(json!({
            "metadata": {
                "name": self.name(),
                "labels": labels,
                "annotations": check.pod_annotations,
                "ownerReferences": [self.repair.controller_owner_ref(&())],
            },
            "spec": {
                "affinity": requiring(vec![only_node(self.node.name())]),
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                // In case no controller is left to stop it.
                "activeDeadlineSeconds": (2 * timeout(check).as_secs() + 60).min(i32::MAX as u64),
                "terminationGracePeriodSeconds": 2,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "runtimeClassName": (!runtime_class.is_empty()).then_some(runtime_class),
                "containers": [{
                    "name": "check",
                    "image": check.image,
                    "command": check.command,
                    "env": self.env(expected, master),
                    "resources": {"limits": limits},
                    "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
                    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
                }],
                "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
            },
        }))
    }
}
