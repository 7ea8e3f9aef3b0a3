//! Reading a pod's status: why it does not start, and how it ended.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, PodCondition, PodStatus,
};
use lattice_common::text::{shortened, tail};

use super::pods::GATE_CONTAINER;

const MOST_BYTES: usize = 400;
/// The kubelet's word for a container that it has no record of.
const UNKNOWN: &str = "ContainerStatusUnknown";

/// What keeps a pod from starting, however long it waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// Another node may take it.
    Node,
    /// No node will.
    Spec,
}

fn joined(reason: Option<&String>, message: Option<&String>) -> String {
    let parts = reason.into_iter().chain(message).map(|text| text.trim());
    shortened(&parts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": "), MOST_BYTES)
}

fn states(status: &PodStatus) -> impl Iterator<Item = (&str, &ContainerState)> {
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.filter_map(|found| Some((found.name.as_str(), found.state.as_ref()?)))
}

fn exits(status: &PodStatus) -> impl Iterator<Item = &ContainerStateTerminated> {
    let of_work = status.container_statuses.iter().flatten();
    of_work.filter_map(|found| found.state.as_ref()?.terminated.as_ref())
}

fn condition<'a>(status: &'a PodStatus, kind: &str, holds: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|found| found.type_ == kind && found.status == holds)
}

pub(super) fn bound_at(status: &PodStatus) -> Option<Timestamp> {
    Some(condition(status, "PodScheduled", "True")?.last_transition_time.as_ref()?.0)
}

/// By its node's clock.
pub(super) fn ended_at(status: &PodStatus) -> Option<Timestamp> {
    exits(status).filter_map(|exit| Some(exit.finished_at.as_ref()?.0)).max()
}

/// A pod that started before it was bound is on a node whose clock is behind.
pub(super) fn has_credible_times(status: &PodStatus) -> bool {
    let started = status.start_time.as_ref().map(|time| time.0);
    started.zip(bound_at(status)).is_none_or(|(started, bound)| started >= bound)
}

/// Why its kubelet, or our gate, turned it away. Kubelets have many reasons, and gain more.
fn rejection(status: &PodStatus) -> Option<String> {
    let has_run = exits(status).any(|exit| exit.reason.as_deref() != Some(UNKNOWN));
    let is_rejection = |reason: &&String| match reason.as_str() {
        "UnexpectedAdmissionError" | "TopologyAffinityError" | "NodeAffinity" | "NodeShutdown" => {
            true
        }
        "DeadlineExceeded" => false,
        // A pod that fills its own disk is evicted too.
        "Evicted" => states(status).next().is_none(),
        other => {
            other.starts_with("OutOf") || (status.phase.as_deref() == Some("Failed") && !has_run)
        }
    };
    if let Some(reason) = status.reason.as_ref().filter(is_rejection) {
        return Some(joined(Some(reason), status.message.as_ref()));
    }
    let (_, gate) = states(status).find(|(name, _)| *name == GATE_CONTAINER)?;
    let refusal = gate.terminated.as_ref().filter(|end| end.exit_code == 1)?;
    Some(format!("its gate stayed shut: {}", joined(None, refusal.message.as_ref())))
}

pub(super) fn disruption(status: &PodStatus) -> Option<String> {
    match condition(status, "DisruptionTarget", "True") {
        Some(target) => Some(joined(target.reason.as_ref(), target.message.as_ref())),
        None => rejection(status),
    }
}

pub(super) fn was_evicted_by_kubelet(status: &PodStatus) -> bool {
    condition(status, "DisruptionTarget", "True")
        .is_some_and(|target| target.reason.as_deref() == Some("TerminationByKubelet"))
}

pub(super) fn obstacle(status: &PodStatus) -> Option<Obstacle> {
    if rejection(status).is_some() && condition(status, "DisruptionTarget", "True").is_none() {
        return Some(Obstacle::Node);
    }
    states(status).find_map(|(_, state)| match state.waiting.as_ref()?.reason.as_deref()? {
        "InvalidImageName" => Some(Obstacle::Spec),
        "ErrImageNeverPull" => Some(Obstacle::Node),
        _ => None,
    })
}

/// Its message is as a rule the end of its log, where the error is last.
fn failure(container: &str, exit: &ContainerStateTerminated) -> String {
    let mut text = format!("container {container} exited with code {}", exit.exit_code);
    if let Some(reason) = exit.reason.as_ref().filter(|reason| *reason != "Error") {
        text = format!("{text} {}", shortened(reason, 60));
    }
    match exit.message.as_deref().map(str::trim).filter(|message| !message.is_empty()) {
        Some(message) => format!("{text}: {}", tail(message, MOST_BYTES)),
        None => text,
    }
}

pub(super) fn trouble(status: &PodStatus) -> Option<String> {
    if status.reason.is_some() {
        return Some(joined(status.reason.as_ref(), status.message.as_ref()));
    }
    let of_container = |(name, state): (&str, &ContainerState)| {
        if let Some(exit) = state.terminated.as_ref().filter(|exit| exit.exit_code != 0) {
            return Some(failure(name, exit));
        }
        let waiting = state.waiting.as_ref()?;
        let is_routine = matches!(
            waiting.reason.as_deref(),
            None | Some("ContainerCreating" | "PodInitializing")
        );
        (!is_routine).then(|| joined(waiting.reason.as_ref(), waiting.message.as_ref()))
    };
    // Sidecars are killed once the work has failed, so the work's own containers come first.
    let of_work = status.container_statuses.iter().flatten();
    let of_work = of_work.filter_map(|found| Some((found.name.as_str(), found.state.as_ref()?)));
    let has_run = |(_, state): &(&str, &ContainerState)| {
        state.terminated.as_ref().is_some_and(|exit| exit.reason.as_deref() != Some(UNKNOWN))
    };
    of_work.filter(has_run).chain(states(status)).find_map(of_container).or_else(|| {
        let unscheduled = condition(status, "PodScheduled", "False")?;
        Some(joined(unscheduled.reason.as_ref(), unscheduled.message.as_ref()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::from_json;

    fn container(state: &Value) -> Value {
        json!([{"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}])
    }

    #[test]
    fn a_pod_that_failed_before_any_container_ran_was_turned_away() {
        let exit =
            |reason: &str| container(&json!({"terminated": {"exitCode": 137, "reason": reason}}));
        for (reason, containers, expected) in [
            ("TopologyAffinityError", Value::Null, true),
            ("SMTAlignmentError", exit(UNKNOWN), true),
            ("SomethingNew", Value::Null, true),
            ("Evicted", Value::Null, true),
            ("Evicted", exit(UNKNOWN), false),
            ("SomethingNew", exit("Error"), false),
            ("DeadlineExceeded", Value::Null, false),
        ] {
            let status = from_json(
                json!({"phase": "Failed", "reason": reason, "containerStatuses": containers}),
            );
            assert_eq!(obstacle(&status) == Some(Obstacle::Node), expected, "{reason}");
        }
    }

    #[test]
    fn a_failure_ends_with_the_works_error_and_starts_at_a_line() {
        let log = format!("{}CUDA out of memory\n", "step 1, loss 0.5\n".repeat(200));
        let status = from_json(json!({
            "initContainerStatuses": container(&json!({"terminated": {"exitCode": 143}})),
            "containerStatuses": container(&json!({"terminated": {"exitCode": 1, "message": log}})),
        }));
        let why = trouble(&status).unwrap();
        assert!(why.starts_with("container c exited with code 1: …step 1,"), "{why}");
        assert!(why.ends_with("\nCUDA out of memory") && why.len() < 500, "{why}");
    }
}
