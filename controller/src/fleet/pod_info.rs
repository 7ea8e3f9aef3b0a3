//! A pod as the controller keeps it: its facts, its times, and what the add-ons have done to it.

use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod, PodStatus};
use kube::ResourceExt;
use lattice_common::{api::names, text::shortened};

use super::{
    Obstacle, devices,
    gang_member::{GangMember, Gate},
    pod_status,
    pods::{PodFacts, PodPhase},
};

/// Istio's CNI plugin sets it while it makes the pod's network, before any container starts.
const REDIRECTION: &str = "ambient.istio.io/redirection";

const OPERAND_LABEL_PREFIX: &str = "nvidia.com/gpu.deploy.";

/// What its owner does when a pod is evicted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// It starts it again on the same node.
    Daemon,
    /// It starts another, wherever there is room.
    Replica,
    #[default]
    Other,
}

/// What is kept of a pod that has the label of a check.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CheckInfo {
    pub(crate) address: Option<String>,
    pub(crate) started: Option<Timestamp>,
    /// Absent unless it ended by itself.
    pub(crate) exit: Option<ContainerStateTerminated>,
}

impl CheckInfo {
    fn of(status: &PodStatus) -> Self {
        let state =
            status.container_statuses.iter().flatten().find_map(|found| found.state.as_ref());
        let was_stopped = status.reason.is_some() || pod_status::disruption(status).is_some();
        Self {
            address: status.pod_ip.clone(),
            started: state.and_then(|state| Some(state.running.as_ref()?.started_at.as_ref()?.0)),
            exit: state.and_then(|state| state.terminated.clone()).filter(|_| !was_stopped),
        }
    }
}

impl Role {
    fn of(pod: &Pod) -> Self {
        match pod.owner_references().first().map(|owner| owner.kind.as_str()) {
            Some("DaemonSet" | "Node") => Self::Daemon,
            Some("ReplicaSet" | "StatefulSet") => Self::Replica,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct PodInfo {
    pub(crate) facts: PodFacts,
    /// It runs and asks for the mesh, which has not taken it in.
    pub(crate) is_outside_mesh: bool,
    /// Kueue has gated it, to admit it as a job of its own.
    pub(crate) awaits_kueue: bool,
    /// It was made from the first version of our template, perhaps before an upgrade.
    pub(crate) is_of_first_template: bool,
    pub(crate) member: Option<Box<GangMember>>,
    pub(crate) was_evicted_by_kubelet: bool,
    pub(crate) obstacle: Option<Obstacle>,
    /// For a worker: the queue that it says it counts in.
    pub(crate) queue: Option<String>,
    /// For a worker: thousandths of a GPU.
    pub(crate) milli_gpu: i64,
    pub(crate) main_container: Option<String>,
    pub(crate) rank: Option<u32>,
    pub(crate) created: Timestamp,
    pub(crate) bound: Option<Timestamp>,
    /// By its node's clock.
    pub(crate) ended: Option<Timestamp>,
    /// It was deleted with no grace, so only a finalizer keeps it.
    pub(crate) is_forced: bool,
    /// It exited 0 before it was deleted, though we may have learnt of the two in the other order.
    pub(crate) succeeded_first: bool,
    pub(crate) role: Role,
    /// The GPU Operator's label that it selects its node by.
    pub(crate) operand: Option<Box<str>>,
    pub(crate) check: Option<Box<CheckInfo>>,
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
        let member = GangMember::of(pod);
        if let Some((admission, _)) = member.as_ref().and_then(|member| member.admission.as_ref()) {
            facts.attempt = Some(admission.clone());
            facts.trouble = pod.status.as_ref().and_then(pod_status::trouble);
        }
        let is_check = pod.labels().contains_key(names::CHECK_LABEL);
        if is_check {
            facts.trouble = pod.status.as_ref().and_then(pod_status::trouble);
        }
        let asks_for_mesh =
            pod.labels().get(names::MESH_MODE_LABEL).is_some_and(|mode| mode == "ambient");
        let is_redirected =
            pod.annotations().get(REDIRECTION).is_some_and(|state| state == "enabled");
        let runs = facts.phase == PodPhase::Running && facts.deleting.is_none();
        let status = pod.status.as_ref();
        let ended = status.and_then(pod_status::ended_at);
        let grace = pod.metadata.deletion_grace_period_seconds;
        let deleted = facts
            .deleting
            .and_then(|deadline| deadline.checked_sub(SignedDuration::from_secs(grace?)).ok());
        let has_succeeded = facts.phase == PodPhase::Succeeded;
        let succeeded_first = has_succeeded
            && status.is_some_and(pod_status::has_credible_times)
            && ended.zip(deleted).is_some_and(|(ended, deleted)| ended < deleted);
        // A worker may answer SIGTERM with a checkpoint and exit 0.
        facts.interrupted |= has_succeeded && facts.deleting.is_some() && !succeeded_first;
        let created =
            pod.metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let of_worker = |key| {
            pod.annotations()
                .get(key)
                .filter(|_| facts.attempt.is_some())
                .map(|text| shortened(text, 253))
        };
        Self {
            queue: of_worker(names::QUEUE_ANNOTATION),
            main_container: of_worker("kubectl.kubernetes.io/default-container"),
            rank: names::RANK_ANNOTATIONS.into_iter().find_map(|key| of_worker(key)?.parse().ok()),
            milli_gpu: milli_gpu(pod, &facts),
            was_evicted_by_kubelet: status.is_some_and(pod_status::was_evicted_by_kubelet),
            obstacle: status.and_then(pod_status::obstacle),
            bound: facts
                .node
                .as_ref()
                .map(|_| status.and_then(pod_status::bound_at).unwrap_or(created)),
            is_forced: grace == Some(0),
            role: Role::of(pod),
            operand: operand(pod),
            check: is_check.then(|| Box::new(status.map(CheckInfo::of).unwrap_or_default())),
            created,
            ended,
            succeeded_first,
            is_outside_mesh: facts.workload.is_some() && runs && asks_for_mesh && !is_redirected,
            is_of_first_template: !pod.labels().contains_key(names::NO_SIDECAR_LABEL),
            awaits_kueue,
            member,
            facts,
        }
    }
}

fn operand(pod: &Pod) -> Option<Box<str>> {
    let mut keys = pod.spec.as_ref()?.node_selector.as_ref()?.keys();
    keys.find(|key| key.starts_with(OPERAND_LABEL_PREFIX)).map(|key| key.as_str().into())
}

/// Its annotation is its tenant's to edit, so it counts for no more than the pod can hold.
fn milli_gpu(pod: &Pod, facts: &PodFacts) -> i64 {
    const MOST_ON_A_NODE: i64 = 128;
    let of_gpus = facts.requests.iter().filter(|(name, _)| devices::is_gpu_resource(name));
    let requested = of_gpus.map(|(_, count)| (*count).min(MOST_ON_A_NODE)).sum::<i64>();
    let has_claim = pod.spec.as_ref().is_some_and(|spec| spec.resource_claims.is_some());
    match pod
        .annotations()
        .get(names::MILLI_GPU_ANNOTATION)
        .and_then(|text| text.parse::<i64>().ok())
    {
        Some(milli) => milli.clamp(0, 1000 * if has_claim { MOST_ON_A_NODE } else { requested }),
        None => 1000 * requested,
    }
}

impl PodInfo {
    pub(crate) fn gate(&self) -> Option<&Gate> {
        self.member.as_ref()?.gate.as_deref()
    }

    /// For a pod of another kind: the admission that let it through, and its slot.
    pub(crate) fn admission(&self) -> Option<&(String, usize)> {
        self.member.as_ref()?.admission.as_ref()
    }

    /// Keeps what only the `old` sight of it could show. Returns whether anything has changed.
    pub(crate) fn merge(old: &Self, new: &mut Self) -> bool {
        new.facts.remember(old);
        let was_done = old.uid == new.uid && old.has_ended() && !old.interrupted;
        if was_done || new.succeeded_first {
            new.facts.interrupted = false;
        }
        old != new
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json};

    /// Bound at 10. If `is_deleted`, that was asked for at 100.
    fn pod(phase: &str, is_deleted: bool, started: i64, ended: i64) -> PodInfo {
        let metadata = if is_deleted {
            json!({"deletionTimestamp": at(130), "deletionGracePeriodSeconds": 30})
        } else {
            json!({})
        };
        let state = json!({"terminated": {"exitCode": 0, "finishedAt": at(ended)}});
        PodInfo::from(&from_json::<Pod>(json!({"metadata": metadata, "status": {
            "phase": phase,
            "startTime": at(started),
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(10)}],
            "containerStatuses": [{"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}],
        }})))
    }

    #[test]
    fn an_exit_counts_only_if_it_came_before_the_deletion() {
        let after = |old: &PodInfo, mut new: PodInfo| {
            PodInfo::merge(old, &mut new);
            !new.interrupted
        };
        let told = pod("Running", true, 11, 0);
        assert!(after(&told, pod("Succeeded", true, 11, 99)));
        assert!(!after(&told, pod("Succeeded", true, 11, 100)));
        assert!(!after(&told, pod("Succeeded", true, 5, 99)), "its node's clock is behind");
        assert!(after(&pod("Succeeded", false, 11, 100), pod("Succeeded", true, 11, 100)));
        assert!(pod("Succeeded", true, 11, 101).interrupted, "as a new leader first sees it");
    }
}
