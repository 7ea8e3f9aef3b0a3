//! What to do next about one job and its Workload.

use jiff::Timestamp;
use lattice_common::api::{Condition, JobPhase, LatticeJob, LatticeJobStatus, set_condition};
use serde_json::{Value, json};

use super::{KueueWorkload, local_queue, workload::POD_SET};

const PODS_READY: &str = "PodsReady";
const WAIT_FOR_START: &str = "WaitForStart";
const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";

/// What a job that has no admission wants of Kueue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Start,
    /// It pauses briefly, and keeps its place.
    Pause,
    /// It is held, and must not keep quota that it cannot use.
    Nothing,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Create,
    Delete,
    /// A merge patch of the Workload.
    Patch(Value),
    /// A merge patch of the Workload's status.
    PatchStatus(Value),
    Start,
    /// The job waits, with this message.
    Wait(String),
    /// The job's attempt ends, with this message.
    Stop(String),
}

pub(crate) fn next(
    job: &LatticeJob,
    wish: Wish,
    workload: Option<&KueueWorkload>,
    now: Timestamp,
) -> Option<Step> {
    let none = LatticeJobStatus::default();
    let status = job.status.as_ref().unwrap_or(&none);
    let Some(workload) = workload else {
        return match &status.admission {
            Some(admission) => {
                let was_kueues = admission.milli_gpu > 0 && admission.nodes.is_empty();
                let runs = was_kueues && admission.ending.is_none();
                runs.then(|| Step::Stop("its Workload was deleted".to_owned()))
            }
            None => (wish == Wish::Start).then_some(Step::Create),
        };
    };
    let eviction = workload.holding("Evicted");
    match (&status.admission, eviction) {
        (Some(admission), Some(eviction)) => {
            let message = format!("evicted by Kueue: {}", eviction.message);
            admission.ending.is_none().then_some(Step::Stop(message))
        }
        (Some(_), None) => priority(job, workload).or_else(|| progress(status, workload, now)),
        // Only now are its pods gone.
        (None, Some(eviction)) if workload.holding("QuotaReserved").is_some() => {
            Some(release(workload, eviction, now))
        }
        (None, _) => match wish {
            Wish::Nothing => Some(Step::Delete),
            Wish::Pause => None,
            Wish::Start if !is_current(job, status, workload) => Some(Step::Delete),
            Wish::Start if eviction.is_none() && workload.holding("Admitted").is_some() => {
                Some(Step::Start)
            }
            Wish::Start => {
                priority(job, workload).or_else(|| Some(Step::Wait(why_waiting(workload))))
            }
        },
    }
}

/// Pod sets cannot change, and quota that was handed back cannot be had again: both take a new Workload.
fn is_current(job: &LatticeJob, status: &LatticeJobStatus, workload: &KueueWorkload) -> bool {
    let is_as_written = workload.made_from() == job.metadata.generation
        && workload.spec.queue_name == local_queue(job);
    workload.reclaimed() == 0 && (is_as_written || (status.attempts > 0 && !job.was_corrected()))
}

fn priority(job: &LatticeJob, workload: &KueueWorkload) -> Option<Step> {
    let wanted = job.spec.priority;
    (workload.spec.priority != wanted).then(|| Step::Patch(json!({"spec": {"priority": wanted}})))
}

fn why_waiting(workload: &KueueWorkload) -> String {
    let mut checks = workload.status.admission_checks.iter();
    let reason = match workload.condition("QuotaReserved") {
        Some(quota) if quota.status != "True" => Some(quota.message.clone()),
        Some(_) => checks.find(|check| check.state != "Ready").map(|check| {
            format!("admission check {} is {}. {}", check.name, check.state, check.message)
        }),
        None => None,
    };
    let (name, queue) = (&workload.metadata.name, &workload.spec.queue_name);
    let waits = format!("waits for Kueue to admit Workload {name} to LocalQueue {queue}");
    reason.map_or(waits.clone(), |reason| format!("{waits}: {}", reason.trim_end()))
}

fn patch_status(workload: &KueueWorkload, status: Value) -> Step {
    let mut patch = json!({"metadata": {"resourceVersion": workload.metadata.resource_version}});
    patch["status"] = status;
    Step::PatchStatus(patch)
}

/// Kueue evicts a Workload that does not say in time that its pods are ready.
fn progress(status: &LatticeJobStatus, workload: &KueueWorkload, now: Timestamp) -> Option<Step> {
    let earlier = workload.condition(PODS_READY);
    let was_ready = workload.holding(PODS_READY).is_some();
    let is_recovering = earlier.is_some_and(|found| found.reason == WAIT_FOR_RECOVERY);
    let (is_ready, reason) = match status.phase {
        JobPhase::Running if is_recovering => (true, "Recovered"),
        JobPhase::Running => (true, "Started"),
        _ if was_ready || is_recovering => (false, WAIT_FOR_RECOVERY),
        _ => (false, WAIT_FOR_START),
    };
    let mut change = serde_json::Map::new();
    if is_ready != was_ready {
        let mut conditions = workload.status.conditions.clone();
        set_condition(&mut conditions, PODS_READY, is_ready, reason, &status.message, now);
        change.insert("conditions".to_owned(), json!(conditions));
    }
    if is_ready && status.succeeded > workload.reclaimed() {
        change.insert(
            "reclaimablePods".to_owned(),
            json!([{"name": POD_SET, "count": status.succeeded}]),
        );
    }
    (!change.is_empty()).then(|| patch_status(workload, change.into()))
}

/// Kueue frees an evicted Workload's quota only when its owner says so.
fn release(workload: &KueueWorkload, eviction: &Condition, now: Timestamp) -> Step {
    let mut all = workload.status.conditions.clone();
    set_condition(&mut all, "QuotaReserved", false, "Pending", &eviction.message, now);
    set_condition(&mut all, "Admitted", false, "NoReservation", "It has no reservation", now);
    set_condition(&mut all, PODS_READY, false, WAIT_FOR_START, "It has no pods", now);
    let at_once = ["Preempted", "NodeFailures"].contains(&eviction.reason.as_str());
    set_condition(&mut all, "Requeued", at_once, &eviction.reason, &eviction.message, now);
    patch_status(workload, json!({"admission": null, "conditions": all}))
}

pub(crate) fn finish(phase: JobPhase, workload: &KueueWorkload, now: Timestamp) -> Option<Step> {
    if workload.is_finished() {
        return None;
    }
    let mut all = workload.status.conditions.clone();
    set_condition(&mut all, "Finished", true, &phase.to_string(), "Its LatticeJob has ended", now);
    Some(patch_status(workload, json!({"conditions": all})))
}
