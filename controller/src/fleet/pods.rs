//! The little that we keep of each pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, PodStatus};
use kube::ResourceExt;
use lattice_common::api::names;

use super::{
    devices::{Amounts, amount},
    pod_status::{disruption, trouble},
};

pub const GATE_CONTAINER: &str = "lattice-gate";
/// Followed by a storage's name, it names a plain claim's volume.
pub(crate) const CLAIM_VOLUME_PREFIX: &str = "gpuaas-";
pub(crate) const STORAGE_VOLUME: &str = "gpuaas";
const CARDS_ANNOTATION: &str = "volcano.sh/vgpu-ids-new";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// A part of a shared card that a pod holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CardUse {
    pub uuid: String,
    pub memory: i64,
    pub cores: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodFacts {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// For a pod of a LatticeJob: the UID of the Job that made it.
    pub attempt: Option<String>,
    pub job: Option<String>,
    pub service: Option<String>,
    /// The UID of its job or service.
    pub workload: Option<String>,
    /// Whether it has our driver's storage folder.
    pub attaches_live: bool,
    /// The project storage that it mounts as plain claims.
    pub plain_storage: Vec<String>,
    /// For a holder: its storage and its node.
    pub holds: Option<(String, String)>,
    pub node: Option<String>,
    pub phase: PodPhase,
    pub requests: Amounts,
    pub cards: Vec<CardUse>,
    /// The versions of cached models that it mounts.
    pub models: Vec<String>,
    /// When its grace period ends.
    pub deleting: Option<Timestamp>,
    /// It was deleted before it had ended, so how it ended says nothing about the work.
    pub interrupted: bool,
    /// It was evicted, preempted, or turned away by its node.
    pub disruption: Option<String>,
    /// Why it has not started, or how it failed.
    pub trouble: Option<String>,
}

impl PodFacts {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Keeps what only an earlier sight of the same pod could show.
    pub fn remember(&mut self, earlier: &Self) {
        if self.uid == earlier.uid {
            self.interrupted |=
                earlier.interrupted || (self.deleting.is_some() && !earlier.has_ended());
            self.disruption = self
                .disruption
                .take()
                .or_else(|| earlier.disruption.clone().filter(|_| self.interrupted));
            // A drain also evicts the pods that had finished.
            if earlier.phase == PodPhase::Succeeded && earlier.disruption.is_none() {
                self.disruption = None;
            }
        }
    }
}

impl From<&Pod> for PodFacts {
    fn from(pod: &Pod) -> Self {
        let (no_spec, no_status) = (PodSpec::default(), PodStatus::default());
        let (spec, status) =
            (pod.spec.as_ref().unwrap_or(&no_spec), pod.status.as_ref().unwrap_or(&no_status));
        let phase = match status.phase.as_deref() {
            Some("Running" | "Unknown") => PodPhase::Running,
            Some("Succeeded") => PodPhase::Succeeded,
            Some("Failed") => PodPhase::Failed,
            _ => PodPhase::Pending,
        };
        let of_job = pod.labels().contains_key(names::JOB_LABEL);
        let owner = pod.owner_references().iter().find(|owner| of_job && owner.kind == "Job");
        let service = pod.labels().get(names::SERVICE_LABEL).cloned();
        let deleting = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let holds = pod
            .labels()
            .get(names::STORAGE_LABEL)
            .cloned()
            .zip(pod.annotations().get(names::NODE_ANNOTATION).cloned());
        let volumes = || spec.volumes.iter().flatten().map(|volume| volume.name.as_str());
        Self {
            workload: pod.annotations().get(names::WORKLOAD_ANNOTATION).cloned(),
            job: pod.labels().get(names::JOB_LABEL).cloned(),
            attaches_live: volumes().any(|name| name == STORAGE_VOLUME),
            plain_storage: volumes()
                .filter_map(|name| name.strip_prefix(CLAIM_VOLUME_PREFIX))
                .map(str::to_owned)
                .collect(),
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            attempt: owner.map(|owner| owner.uid.clone()),
            node: spec.node_name.clone().filter(|name| !name.is_empty()),
            requests: requests(spec),
            models: pod
                .annotations()
                .get(names::MODELS_ANNOTATION)
                .iter()
                .flat_map(|text| text.split(','))
                .map(str::to_owned)
                .collect(),
            cards: pod
                .annotations()
                .get(CARDS_ANNOTATION)
                .map(|text| cards(text))
                .unwrap_or_default(),
            interrupted: deleting.is_some()
                && matches!(phase, PodPhase::Pending | PodPhase::Running),
            disruption: of_job.then(|| disruption(status)).flatten(),
            trouble: (of_job || service.is_some() || holds.is_some())
                .then(|| trouble(status))
                .flatten(),
            service,
            phase,
            deleting,
            holds,
        }
    }
}

pub(crate) fn limits(spec: &PodSpec) -> Amounts {
    let mut spec = spec.clone();
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        container.resources.get_or_insert_default().requests = None;
    }
    requests(&spec)
}

/// As the scheduler adds them up: init containers run one at a time, beside the sidecars before them.
pub(crate) fn requests(spec: &PodSpec) -> Amounts {
    let add = |total: &mut Amounts, container: &Container| {
        let Some(resources) = &container.resources else { return };
        let is_requested =
            |name| resources.requests.as_ref().is_some_and(|all| all.contains_key(name));
        let limits_alone =
            resources.limits.iter().flatten().filter(|(name, _)| !is_requested(*name));
        for (name, quantity) in resources.requests.iter().flatten().chain(limits_alone) {
            let sum = total.entry(name.clone()).or_default();
            *sum = sum.saturating_add(amount(name, &quantity.0));
        }
    };
    let (mut total, mut peaks) = (Amounts::new(), Vec::new());
    for container in spec.init_containers.iter().flatten() {
        if container.restart_policy.as_deref() == Some("Always") {
            add(&mut total, container);
        } else {
            let mut peak = total.clone();
            add(&mut peak, container);
            peaks.extend(peak);
        }
    }
    for container in &spec.containers {
        add(&mut total, container);
    }
    let of_pod = spec.resources.iter().flat_map(|resources| resources.requests.iter().flatten());
    for (name, peak) in peaks
        .into_iter()
        .chain(of_pod.map(|(name, quantity)| (name.clone(), amount(name, &quantity.0))))
    {
        total.entry(name).and_modify(|sum| *sum = peak.max(*sum)).or_insert(peak);
    }
    for (name, quantity) in spec.overhead.iter().flatten() {
        *total.entry(name.clone()).or_default() += amount(name, &quantity.0);
    }
    total
}

/// `uuid,type,memory,cores` for each card, ended by `:`, with `;` between containers.
fn cards(text: &str) -> Vec<CardUse> {
    let card = |entry: &str| match entry.split(',').collect::<Vec<_>>().as_slice() {
        [uuid, _, memory, cores, ..] => Some(CardUse {
            uuid: (*uuid).to_owned(),
            memory: memory.parse::<u32>().ok()?.into(),
            cores: cores.parse::<u32>().ok()?.into(),
        }),
        _ => None,
    };
    text.split([':', ';']).filter_map(card).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn requests_add_up_as_the_scheduler_adds_them() {
        let cpu = |cores: &str| json!({"name": "c", "resources": {"requests": {"cpu": cores}, "limits": {"cpu": "99", "nvidia.com/gpu": "1"}}});
        let mut sidecar = cpu("1");
        sidecar["restartPolicy"] = json!("Always");
        let spec = from_json(
            json!({"initContainers": [sidecar, cpu("4")], "containers": [cpu("500m"), cpu("2")], "overhead": {"cpu": "100m"}}),
        );
        assert_eq!(json!(requests(&spec)), json!({"cpu": 5100, "nvidia.com/gpu": 3}));
    }
}
