//! The taint that keeps work off a node while it is repaired.

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use kube::ResourceExt;
use lattice_common::api::{RepairMark, RepairPhase, names};

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

pub(crate) fn is_fence(taint: &Taint) -> bool {
    taint.key == names::FENCE_TAINT.0 && taint.effect == "NoSchedule"
}

/// A person may set the same key, and theirs is never lifted.
pub(crate) fn is_ours(taint: &Taint) -> bool {
    is_fence(taint) && taint.value.as_deref() == Some(names::FENCE_TAINT.1)
}

pub(crate) fn is_fenced(node: &Node) -> bool {
    taints(node).any(is_fence)
}

pub(crate) fn has_our_taint(node: &Node) -> bool {
    taints(node).any(is_ours)
}

/// Whether a repair has left anything on it.
pub(crate) fn is_marked(node: &Node) -> bool {
    has_our_taint(node) || node.annotations().contains_key(names::REPAIR_ANNOTATION)
}

pub(crate) fn takes_short_jobs(node: &Node) -> bool {
    has_our_taint(node) && RepairMark::on(node).is_some_and(|mark| mark.takes_short_jobs)
}

/// In words that a tenant may read.
pub(crate) fn explanation(node: &Node) -> Option<String> {
    is_fenced(node).then(|| match RepairMark::on(node) {
        Some(RepairMark { name, phase: RepairPhase::NeedsPerson, .. }) => {
            format!("is fenced, and needs a person (NodeRepair {name})")
        }
        Some(RepairMark { name, action, phase, .. }) => {
            format!("is fenced for a {action} (NodeRepair {name} is {phase})")
        }
        None => format!("has the taint {}", names::FENCE_TAINT.0),
    })
}

pub(crate) fn toleration() -> Toleration {
    let (key, value) = names::FENCE_TAINT;
    Toleration {
        key: Some(key.to_owned()),
        value: Some(value.to_owned()),
        effect: Some("NoSchedule".to_owned()),
        ..Toleration::default()
    }
}
