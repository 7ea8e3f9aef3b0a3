//! A job's status from one moment to the next.
//!
//! Each attempt is one child Job that never retries, so a failure, a preemption and a node's fault
//! all take one path: `attempt` decides that it has ended and stores why, its pods are stopped, and
//! only then is the admission given back.

mod attempt;
mod child;
mod false_start;
mod fault_hold;
pub(crate) mod gang;
pub(crate) mod mesh;
mod node_state;
mod observed;
pub(crate) mod service;
mod stopping;

use std::collections::{BTreeMap, HashSet};

pub use attempt::follow;
pub(crate) use attempt::follow_in_detail;
pub use child::ChildJob;
pub(crate) use false_start::{Backoff, START_TIMEOUT, accuses_nodes, back_off};
pub(crate) use fault_hold::FaultHold;
use jiff::Timestamp;
use lattice_common::{
    api::{
        Admission, Backends, Backfill, Ending, JobPhase, LatticeJobStatus, set_condition,
        stored_time,
    },
    duration::between,
    text::{counted, listed, shortened},
};
pub(crate) use node_state::{node_state, silence_note};
pub(crate) use observed::Details;
pub use observed::{Action, NodeState, Observed};
pub(crate) use stopping::{is_overdue, is_stranded, leftover, must_stop, name_is_free_at};

// The names that they were released under.
pub use self::{AdmissionTerms as Grant, nomination as claim};

pub const ADMITTED: &str = "NativeAdmitted";
pub const QUEUED: &str = "NativeQueued";
pub const PREEMPTED: &str = "NativePreempted";
pub(crate) const BLOCKED: &str = "Blocked";
pub(crate) const REQUEUED: &str = "Requeued";
pub(crate) const SUSPENDED: &str = "Suspended";
pub(crate) const DRAINED: &str = "NodeRepair";
pub const TIMED_OUT: &str = "Timeout";

const LEAST_PROVING_SECONDS: u64 = 15;
const MOST_AVOIDED_NODES: usize = 32;

fn say(status: &mut LatticeJobStatus, phase: JobPhase, reason: &str, message: &str) {
    (status.phase, status.reason, status.message) =
        (phase, reason.to_owned(), shortened(message, 1500));
    status.estimated_start = None;
}

/// It cannot be admitted until someone mends its spec or the cluster's settings.
pub fn hold(status: &mut LatticeJobStatus, reason: &str, message: &str) {
    say(status, JobPhase::Pending, reason, message);
    status.conditions.retain(|condition| condition.type_ != QUEUED);
}

/// It waits its turn. A job that was preempted, or could not start, goes on saying so.
pub fn queue(status: &mut LatticeJobStatus, reason: &str, message: &str, now: Timestamp) {
    match status.last_ending.clone() {
        Some(ending) if ending.reason == PREEMPTED => {
            let message = format!("{}; back in the queue, it {message}", ending.message);
            say(status, JobPhase::Preempted, reason, &message);
        }
        Some(ending) if ending.not_before.is_some() && reason != REQUEUED => {
            let message =
                format!("{}; in its last attempt, {}", shortened(message, 800), ending.message);
            say(status, JobPhase::Queued, reason, &message);
        }
        _ => say(status, JobPhase::Queued, reason, message),
    }
    set_condition(&mut status.conditions, QUEUED, true, reason, &status.message, now);
}

/// What a job is given when it is admitted.
pub struct AdmissionTerms {
    /// Absent when our own queues had no say.
    pub queue: Option<String>,
    pub nodes: BTreeMap<String, u32>,
    pub milli_gpu: i64,
    pub backends: Backends,
}

pub fn admit(status: &mut LatticeJobStatus, terms: AdmissionTerms, now: Timestamp) {
    let AdmissionTerms { queue, nodes, milli_gpu, backends } = terms;
    let message = match &queue {
        Some(queue) => format!(
            "admitted by queue {queue} to {}: {}",
            counted(nodes.len(), "node"),
            listed(nodes.keys(), 8)
        ),
        None => "starting".to_owned(),
    };
    say(status, JobPhase::Pending, if queue.is_some() { ADMITTED } else { "Starting" }, &message);
    if queue.is_some() {
        set_condition(&mut status.conditions, ADMITTED, true, "Admitted", &message, now);
        status.queue = queue;
    }
    if status.conditions.iter().any(|condition| condition.type_ == QUEUED) {
        set_condition(&mut status.conditions, QUEUED, false, "Admitted", "", now);
    }
    status.conditions.retain(|condition| condition.type_ != PREEMPTED);
    status.attempts += 1;
    (status.active, status.succeeded, status.failed) = (0, 0, 0);
    status.backends = Some(backends);
    status.admission = Some(Admission {
        time: stored_time(now),
        nodes,
        milli_gpu,
        child: None,
        running_since: None,
        failing_since: None,
        ending: None,
        backfill: None,
    });
}

/// For a job that has just been admitted onto reserved room.
pub(crate) fn note_backfill(status: &mut LatticeJobStatus, backfill: Option<Backfill>) {
    if let Some((admission, backfill)) = status.admission.as_mut().zip(backfill) {
        admission.backfill = Some(Box::new(backfill));
        status.message.push_str(", on room that is reserved for a job which cannot start yet");
    }
}

/// The attempt's Job could not be created, so it is as if the attempt had never been.
pub fn undo_admission(status: &mut LatticeJobStatus, message: &str, now: Timestamp) {
    give_back(status, BLOCKED, now);
    status.attempts = status.attempts.saturating_sub(1);
    status.backends = status.backends.take().filter(|_| status.attempts > 0);
    hold(status, BLOCKED, message);
}

fn give_back(status: &mut LatticeJobStatus, reason: &str, now: Timestamp) -> Option<Admission> {
    if status.conditions.iter().any(|condition| condition.type_ == ADMITTED) {
        set_condition(&mut status.conditions, ADMITTED, false, reason, "", now);
    }
    status.active = 0;
    status.admission.take()
}

fn stop_the_clock(status: &mut LatticeJobStatus, now: Timestamp) {
    let running = status.admission.as_ref().filter(|admission| admission.ending.is_none());
    let since = running.and_then(|admission| admission.running_since.as_ref());
    status.run_seconds += since.map_or(0, |since| between(since.0, now).as_secs());
}

/// Ends the attempt. It keeps its GPUs until its pods are gone.
fn end_attempt(status: &mut LatticeJobStatus, reason: &str, message: &str, now: Timestamp) {
    status.false_starts = 0;
    stop_the_clock(status, now);
    say(
        status,
        if reason == PREEMPTED { JobPhase::Preempted } else { JobPhase::Pending },
        reason,
        message,
    );
    if let Some(admission) = &mut status.admission {
        admission.ending = Some(Ending {
            reason: reason.to_owned(),
            message: status.message.clone(),
            time: stored_time(now),
            held_for: None,
            not_before: None,
            generation: status.observed_generation,
        });
    }
}

/// Whether it has run for much longer than all its earlier attempts together.
pub(crate) fn has_proved_itself(status: &LatticeJobStatus, now: Timestamp) -> bool {
    let running = status
        .admission
        .as_ref()
        .filter(|admission| admission.ending.is_none() && admission.failing_since.is_none());
    let since = running.and_then(|admission| admission.running_since.as_ref());
    let enough = status.run_seconds.saturating_mul(2).saturating_add(LEAST_PROVING_SECONDS);
    status.phase == JobPhase::Running
        && since.is_some_and(|since| between(since.0, now).as_secs() >= enough)
}

/// The latest come last, and push the earliest out.
fn avoid(status: &mut LatticeJobStatus, nodes: &[&str]) {
    let avoided = &mut status.avoided_nodes;
    for node in nodes {
        avoided.retain(|known| known != node);
        avoided.push((*node).to_owned());
    }
    avoided.drain(..avoided.len().saturating_sub(MOST_AVOIDED_NODES));
}

/// `held_for` is the [`nomination`] of the job that gets its GPUs.
pub fn preempt(
    status: &mut LatticeJobStatus,
    message: &str,
    held_for: Option<String>,
    now: Timestamp,
) {
    end_attempt(status, PREEMPTED, message, now);
    set_condition(&mut status.conditions, PREEMPTED, true, "Preempted", message, now);
    if let Some(ending) = status.admission.as_mut().and_then(|admission| admission.ending.as_mut())
    {
        ending.held_for = held_for;
    }
}

/// Names one wait of one job, so that its nomination lapses once the job has been admitted.
pub fn nomination(uid: &str, status: Option<&LatticeJobStatus>) -> String {
    format!("{uid}/{}", status.map_or(0, |status| status.attempts))
}

/// Of the jobs that these jobs' GPUs are held for.
pub(crate) fn nominations<'a>(
    statuses: impl Iterator<Item = &'a LatticeJobStatus>,
) -> HashSet<&'a str> {
    let endings = statuses.flat_map(|status| {
        let current = status.admission.as_ref().and_then(|admission| admission.ending.as_ref());
        status.last_ending.iter().chain(current)
    });
    endings.filter_map(|ending| ending.held_for.as_deref()).collect()
}

fn succeed(status: &mut LatticeJobStatus, wanted: u32, now: Timestamp) {
    status.succeeded = status.succeeded.max(wanted);
    let message = format!("{} succeeded", counted(status.succeeded, "worker"));
    status.conditions.retain(|condition| condition.type_ != PREEMPTED);
    finish(status, JobPhase::Succeeded, "Completed", &message, now);
}

fn finish(
    status: &mut LatticeJobStatus,
    phase: JobPhase,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    stop_the_clock(status, now);
    status.admission = None;
    status.active = 0;
    say(status, phase, reason, message);
    status.completion_time = Some(stored_time(now));
    let kind = if phase == JobPhase::Succeeded { "Complete" } else { "Failed" };
    set_condition(&mut status.conditions, kind, true, reason, &status.message, now);
}

#[cfg(test)]
mod tests;
