//! A service's status, from what is seen of its objects.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::{
        Condition, LatticeService, LatticeServiceStatus, ServicePhase, condition_holds,
        set_condition,
    },
    duration::{between, brief},
    text::{listed, shortened},
};
use serde_json::Value;

use super::{BLOCKED, START_TIMEOUT};
use crate::{
    compile::{Platform, service},
    fleet::{Obstacle, PodInfo, pods::PodPhase},
};

const REPLICA_EVICTED: &str = "ReplicaEvicted";
const EVICTION_SHOWN: Duration = Duration::from_hours(1);
/// The condition that holds while its new replicas are kept off the nodes.
const HELD_BACK: &str = "HeldBack";
const HELD_BACK_FOR: Duration = Duration::from_mins(10);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct DeploymentState {
    replicas: u32,
    ready_replicas: u32,
    /// Why its pods are not created.
    refusal: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct AutoscalerState {
    /// Why it gets no metric.
    problem: Option<String>,
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|found| found["type"] == kind)
}

fn message(condition: &Value) -> String {
    shortened(condition["message"].as_str().unwrap_or_default(), 500)
}

impl From<&Value> for DeploymentState {
    fn from(deployment: &Value) -> Self {
        let count =
            |value: &Value| value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
        Self {
            replicas: count(&deployment["spec"]["replicas"]),
            ready_replicas: count(&deployment["status"]["readyReplicas"]),
            refusal: condition(deployment, "ReplicaFailure").map(message),
        }
    }
}

impl From<&Value> for AutoscalerState {
    fn from(autoscaler: &Value) -> Self {
        let inactive =
            condition(autoscaler, "ScalingActive").filter(|found| found["status"] == "False");
        let problem = inactive.map(|found| match found["reason"].as_str() {
            Some("FailedGetPodsMetric") => format!(
                "{}; Prometheus must be among its callers, in allowFrom or the LatticeCluster's network.allowFrom",
                message(found)
            ),
            _ => message(found),
        });
        Self { problem }
    }
}

pub(crate) struct Observed<'a> {
    /// Whether its objects are as compiled, or why not.
    pub(crate) applied: Result<(), &'a str>,
    pub(crate) deployment: Option<&'a DeploymentState>,
    pub(crate) autoscaler: Option<&'a AutoscalerState>,
    /// Why one of its pods does not start.
    pub(crate) trouble: Option<&'a str>,
    /// What is wrong with a replica that runs, or lately ran.
    pub(crate) alarm: Option<&'a str>,
    /// Why a replica stays on a faulted GPU.
    pub(crate) held: Option<&'a str>,
    pub(crate) eviction: Option<&'a (String, Timestamp)>,
    pub(crate) closed_dependencies: &'a [String],
    /// Why a replica has held its GPUs for too long without starting.
    pub(crate) false_start: Option<&'a str>,
}

/// A long init container is no false start, so it takes a known `cause`. A replica from before the
/// service was `edited` gets time to be replaced.
pub(crate) fn false_start(
    pod: &PodInfo,
    cause: Option<&str>,
    edited: Timestamp,
    timeout: Duration,
    now: Timestamp,
) -> Option<String> {
    let is_starting = pod.phase == PodPhase::Pending && pod.deleting.is_none();
    let is_hopeless =
        pod.obstacle == Some(Obstacle::Spec) && pod.created.as_second() >= edited.as_second();
    let is_late = is_hopeless || between(pod.bound?.max(edited), now) > timeout;
    let cause = cause.filter(|_| is_starting && is_late)?;
    Some(format!(
        "replica {} cannot start, so it gave its GPUs back (the startTimeout is {}); it is tried again after {}, or once the service is edited: {cause}",
        pod.name,
        brief(timeout),
        brief(HELD_BACK_FOR)
    ))
}

/// While its new replicas are kept off the nodes: how many of all are not ready.
pub(crate) fn held_back(service: &LatticeService) -> Option<u32> {
    let status = service.status.as_ref()?;
    let is_current = status.observed_generation == service.metadata.generation;
    (is_current && condition_holds(&status.conditions, HELD_BACK))
        .then(|| status.replicas.saturating_sub(status.ready_replicas))
}

/// Begins or ends the time for which it is held back. Returns why it is.
fn hold_back(
    service: &LatticeService,
    conditions: &mut Vec<Condition>,
    false_start: Option<&str>,
    now: Timestamp,
) -> Option<String> {
    let goes_on = |found: &Condition| {
        held_back(service).is_some() && between(found.last_transition_time.0, now) < HELD_BACK_FOR
    };
    match conditions.iter().position(|found| found.type_ == HELD_BACK) {
        Some(index) if goes_on(&conditions[index]) => Some(conditions[index].message.clone()),
        Some(index) => {
            conditions.remove(index);
            None
        }
        None => {
            let why = shortened(false_start?, 1200);
            set_condition(conditions, HELD_BACK, true, START_TIMEOUT, &why, now);
            Some(why)
        }
    }
}

/// `platform` is the service's own.
pub(crate) fn status(
    service: &LatticeService,
    platform: &Platform,
    seen: &Observed<'_>,
    now: Timestamp,
) -> LatticeServiceStatus {
    let mut status = service.status.clone().unwrap_or_default();
    status.replicas = seen.deployment.map_or(0, |found| found.replicas);
    status.ready_replicas = seen.deployment.map_or(0, |found| found.ready_replicas);
    status.phase =
        if status.ready_replicas > 0 { ServicePhase::Running } else { ServicePhase::Pending };
    status.observed_generation = service.metadata.generation;
    if seen.applied.is_ok() {
        status.template_version = Some(service::template_version(service));
        status.models_taken_for = Some(service::pod_digest(service));
        status.address = service::address(service);
        status.backends = Some(platform.backends.clone());
    }
    if let Some((why, at)) = seen.eviction {
        status.conditions.retain(|found| found.type_ != REPLICA_EVICTED);
        set_condition(&mut status.conditions, REPLICA_EVICTED, true, "NodeFault", why, *at);
    }
    let held_back = hold_back(service, &mut status.conditions, seen.false_start, now);
    let is_recent = |found: &&Condition| {
        found.type_ == REPLICA_EVICTED
            && between(found.last_transition_time.0, now) < EVICTION_SHOWN
    };
    let evicted = status.conditions.iter().find(is_recent).map(|found| found.message.as_str());
    let state =
        held_back.filter(|_| seen.applied.is_ok()).unwrap_or_else(|| describe(&status, seen));
    let message = seen
        .held
        .or(evicted)
        .map_or(state.clone(), |note| format!("{}; {note}", shortened(&state, 900)));
    status.message = shortened(&message, 1500);
    let enough = status.replicas.min(service.spec.replicas.min).max(1);
    let (is_ready, reason) = match seen.applied {
        Err(_) => (false, BLOCKED),
        Ok(()) if status.ready_replicas >= enough => (true, "Ready"),
        Ok(()) => (false, "Starting"),
    };
    set_condition(&mut status.conditions, "Ready", is_ready, reason, &status.message, now);
    status
}

fn describe(status: &LatticeServiceStatus, seen: &Observed<'_>) -> String {
    if let Some(why) = seen.applied.err().or(seen.alarm) {
        return why.to_owned();
    }
    let refusal = seen.deployment.and_then(|found| found.refusal.as_deref());
    if let Some(why) = refusal.or(seen.trouble) {
        return format!("a replica cannot start: {why}");
    }
    if !seen.closed_dependencies.is_empty() {
        return format!("a dependency is closed: {}", listed(seen.closed_dependencies, 3));
    }
    let ready = format!("{} of {} replicas ready", status.ready_replicas, status.replicas);
    match seen.autoscaler.and_then(|found| found.problem.as_ref()) {
        Some(why) if status.ready_replicas > 0 => format!("{ready}; it cannot scale: {why}"),
        _ if status.address.is_none() => {
            format!("{ready}; it declares no port, so it has no Service and no probe")
        }
        _ => ready,
    }
}
