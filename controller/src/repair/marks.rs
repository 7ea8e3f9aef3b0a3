//! What a repair puts on its Node: the fence, its mark, and the labels that stop the GPUs' other clients.
//!
//! The Node itself lists the labels that were changed, so they are restored whatever becomes of the repair.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use lattice_common::api::{RepairAction, RepairMark, RepairPhase, names};
use serde_json::{Value, json};

use super::Site;
use crate::fleet::fence;

/// The GPU Operator's labels for the pods that keep a GPU open.
const CLIENTS: [&str; 7] = [
    "nvidia.com/gpu.deploy.client",
    "nvidia.com/gpu.deploy.dcgm",
    "nvidia.com/gpu.deploy.dcgm-dra",
    "nvidia.com/gpu.deploy.dcgm-exporter",
    "nvidia.com/gpu.deploy.dcgm-exporter-dra",
    "nvidia.com/gpu.deploy.device-plugin",
    "nvidia.com/gpu.deploy.gpu-feature-discovery",
];

fn is_set(node: &Node, label: &str, value: &str) -> bool {
    node.labels().get(label).is_some_and(|found| found == value)
}

/// What has yet to stop before a reset.
pub(super) fn running_client(site: &Site<'_>) -> Option<String> {
    if let Some(label) = CLIENTS.into_iter().find(|label| is_set(&site.node.node, label, "true")) {
        return Some(format!("the label {label} is still true"));
    }
    let mut pods = site.clients.iter();
    let pod = pods.find(|pod| {
        pod.check.is_some() || pod.operand.as_deref().is_some_and(|label| CLIENTS.contains(&label))
    })?;
    Some(format!("pod {}/{} still runs", pod.namespace, pod.name))
}

/// A JSON patch, and what it does in words.
#[derive(Default)]
pub(crate) struct Patch {
    pub(crate) operations: Vec<Value>,
    pub(crate) deeds: Vec<&'static str>,
}

fn pointer(map: &str, key: &str) -> String {
    format!("/metadata/{map}/{}", key.replace('/', "~1"))
}

impl Patch {
    /// What makes the Node show `mark`. It fails if someone has changed what it replaces.
    pub(crate) fn of(node: &Node, mark: Option<&RepairMark>) -> Self {
        let mut patch = Self::default();
        patch.fence(node, mark.is_some());
        let stops_clients = mark.is_some_and(|mark| {
            mark.phase == RepairPhase::Repairing && mark.action == RepairAction::Reset
        });
        let stopped = patch.switch_clients(node, stops_clients);
        let annotations = [
            (names::REPAIR_ANNOTATION, mark.map(|mark| json!(mark).to_string())),
            (names::STOPPED_CLIENTS_ANNOTATION, stopped),
        ];
        patch.annotate(node, &annotations);
        patch
    }

    fn replace(&mut self, path: &str, old: &Value, new: &Value) {
        self.operations.push(json!({"op": "test", "path": path, "value": old}));
        self.operations.push(json!({"op": "add", "path": path, "value": new}));
    }

    fn fence(&mut self, node: &Node, is_wanted: bool) {
        let stored = node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
        let mut taints = stored.cloned().unwrap_or_default();
        if is_wanted && !fence::is_fenced(node) {
            let (key, value) = names::FENCE_TAINT;
            let (key, value, effect) =
                (key.to_owned(), Some(value.to_owned()), "NoSchedule".to_owned());
            taints.push(Taint { key, value, effect, time_added: None });
            self.deeds.push("fenced it");
        } else if !is_wanted && fence::has_our_taint(node) {
            taints.retain(|taint| !fence::is_ours(taint));
            self.deeds.push("lifted its fence");
        } else {
            return;
        }
        self.replace("/spec/taints", &json!(stored), &json!(taints));
    }

    /// Returns the labels that are then ours to restore.
    fn switch_clients(&mut self, node: &Node, stops: bool) -> Option<String> {
        let listed =
            node.annotations().get(names::STOPPED_CLIENTS_ANNOTATION).map_or("", String::as_str);
        let was_stopped = |label: &str| listed.split(',').any(|found| found == label);
        let (from, to) = if stops { ("true", "false") } else { ("false", "true") };
        let changed: Vec<_> = CLIENTS
            .into_iter()
            .filter(|label| is_set(node, label, from) && (stops || was_stopped(label)))
            .collect();
        for label in &changed {
            self.replace(&pointer("labels", label), &from.into(), &to.into());
        }
        if !changed.is_empty() {
            self.deeds.push(if stops {
                "stopped its GPUs' other clients"
            } else {
                "restored its GPUs' other clients"
            });
        }
        let ours: Vec<_> = CLIENTS
            .into_iter()
            .filter(|label| was_stopped(label) || changed.contains(label))
            .collect();
        (stops && !ours.is_empty()).then(|| ours.join(","))
    }

    fn annotate(&mut self, node: &Node, wanted: &[(&str, Option<String>)]) {
        if node.metadata.annotations.is_none() {
            let all: BTreeMap<_, _> =
                wanted.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect();
            if !all.is_empty() {
                self.replace("/metadata/annotations", &Value::Null, &json!(all));
            }
            return;
        }
        for (key, value) in
            wanted.iter().filter(|(key, value)| node.annotations().get(*key) != value.as_ref())
        {
            let operation = if value.is_some() { "add" } else { "remove" };
            self.operations.push(
                json!({"op": operation, "path": pointer("annotations", key), "value": value}),
            );
        }
    }
}
