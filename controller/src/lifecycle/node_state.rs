//! What a node means for a pod of an attempt, and so whether a GPU's fault ends the gang.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{duration::between, verdict::Check};

use super::NodeState;
use crate::fleet::{Fleet, Freshness, pods::PodFacts};

/// Time for other nodes' reports to show that a fault is fleet-wide, before jobs are stopped for it.
const FAULT_SETTLING: Duration = Duration::from_secs(5);

/// Where the kubelet keeps no record of who holds a GPU, every pod may.
fn may_hold(pod: &PodFacts, fault: &Check) -> bool {
    match fault.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref()) {
        Some(uuid) if !pod.cards.is_empty() => pod.cards.iter().any(|card| card.uuid == *uuid),
        _ => fault.held_by.as_ref().is_none_or(|holders| holders.contains(&pod.uid)),
    }
}

/// For work that is left on a node of a mass failure, of which nothing is heard.
pub(crate) fn silence_note(fleet: &Fleet, name: &str) -> Option<String> {
    let node = fleet.get(name)?;
    (node.is_in_mass_failure && node.standing.trust == Freshness::Silent).then(|| {
        format!(
            "node {name} is silent, but so many fell silent at once that no job is moved for it"
        )
    })
}

/// `gpu_pod` is absent for a pod that has no GPU, or is not yet bound.
pub(crate) fn node_state(
    fleet: &Fleet,
    name: &str,
    gpu_pod: Option<&PodFacts>,
    is_ending: bool,
    now: Timestamp,
) -> NodeState {
    let Some(node) = fleet.get(name) else { return NodeState::Lost };
    let member = node.member();
    // A mass failure ends no attempt, but must not strand one that is ending anyway.
    if member.is_lost(now) && (is_ending || !node.is_in_mass_failure) {
        return NodeState::Lost;
    }
    if member.not_ready_since().is_some() || node.standing.trust == Freshness::EarlierBoot {
        return NodeState::Down;
    }
    let fault = gpu_pod
        .and_then(|pod| member.fatal_faults(&node.standing).find(|fault| may_hold(pod, fault)));
    if let Some(fault) = fault {
        let since = member.report.and_then(|report| report.fault_since.as_ref());
        let has_settled = fleet.nodes.len() < 5
            || since.is_none_or(|since| between(since.0, now) >= FAULT_SETTLING);
        return NodeState::Faulted {
            why: fault.explanation(),
            confirmed: has_settled && !node.is_in_mass_failure,
        };
    }
    // An agent that is about to judge an edited recipe has not said no.
    let is_judging = node.standing.trust == Freshness::AwaitingRecipe;
    member.unfit(&node.standing).filter(|_| !is_judging).map_or(NodeState::Fine, NodeState::Unfit)
}
