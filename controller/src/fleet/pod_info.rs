//! A pod, with what the add-ons have done to it.

use std::ops::Deref;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lattice_common::api::names;

use super::pods::{PodFacts, PodPhase};

/// Istio's CNI plugin sets it while it makes the pod's network, before any container starts.
const REDIRECTION: &str = "ambient.istio.io/redirection";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PodInfo {
    pub(crate) facts: PodFacts,
    /// It runs and asks for the mesh, which has not taken it in.
    pub(crate) is_outside_mesh: bool,
    /// Kueue has gated it, to admit it as a job of its own.
    pub(crate) awaits_kueue: bool,
    /// It was made from the first version of our template, perhaps before an upgrade.
    pub(crate) is_of_first_template: bool,
}

impl Deref for PodInfo {
    type Target = PodFacts;

    fn deref(&self) -> &PodFacts {
        &self.facts
    }
}

impl From<&Pod> for PodInfo {
    fn from(pod: &Pod) -> Self {
        let mut facts = PodFacts::from(pod);
        let mut gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        let awaits_kueue = gates.any(|gate| gate.name == "kueue.x-k8s.io/admission");
        if awaits_kueue && facts.trouble.is_some() {
            facts.trouble = Some(format!(
                "Kueue has yet to admit pod {}; see `kubectl get workloads`",
                facts.name
            ));
        }
        let asks_for_mesh =
            pod.labels().get(names::MESH_MODE_LABEL).is_some_and(|mode| mode == "ambient");
        let is_redirected =
            pod.annotations().get(REDIRECTION).is_some_and(|state| state == "enabled");
        let runs = facts.phase == PodPhase::Running && facts.deleting.is_none();
        Self {
            is_outside_mesh: facts.workload.is_some() && runs && asks_for_mesh && !is_redirected,
            is_of_first_template: !pod.labels().contains_key(names::NO_SIDECAR_LABEL),
            awaits_kueue,
            facts,
        }
    }
}

impl PodInfo {
    /// Keeps what only the `old` sight of it could show. Returns whether anything has changed.
    pub(crate) fn merge(old: &Self, new: &mut Self) -> bool {
        new.facts.remember(old);
        old != new
    }
}
