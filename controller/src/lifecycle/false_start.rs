//! Attempts that end before they could work, and how their jobs back off.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::{Admission, Ending, LatticeJob, LatticeJobStatus, stored_time},
    duration::{after, between, brief},
};

use super::{Details, Observed, avoid, end_attempt};
use crate::fleet::{Obstacle, PodInfo, pods::PodPhase};

pub(super) const CHILD_STOPPED: &str = "ChildStopped";
const PODS_REFUSED: &str = "PodsRefused";
pub(crate) const START_TIMEOUT: &str = "StartTimeout";
const TURNED_AWAY: &str = "TurnedAway";
const CANNOT_START: &str = "CannotStart";

/// It doubles with each false start in a row, so that a lasting cause does not spin.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// So many nodes may turn a job away before it pauses.
const NODES_TRIED_AT_ONCE: u32 = 4;
/// A Job's controller tries a refused pod again within this, so a refusal that passes is over by then.
const REFUSAL_GRACE: Duration = Duration::from_secs(5);

pub(super) struct FalseStart<'a> {
    reason: &'static str,
    message: String,
    at_fault: Vec<&'a str>,
}

/// `trouble` is why its pods do not start, if that is known.
pub(super) fn find<'a>(
    job: &LatticeJob,
    admission: &Admission,
    seen: &Observed<'_>,
    details: &Details<'a>,
    trouble: Option<&str>,
) -> Option<FalseStart<'a>> {
    let pods = details.pods;
    if let Some(found) = obstructed(pods) {
        return Some(found);
    }
    let is_incomplete = pods.len() < job.spec.workers as usize && !has_run(job);
    let last_created = pods.iter().map(|pod| pod.created).fold(admission.time.0, Timestamp::max);
    if let Some(why) =
        details.refusal.filter(|_| is_incomplete && between(last_created, seen.now) > REFUSAL_GRACE)
    {
        return Some(FalseStart {
            reason: PODS_REFUSED,
            message: format!("its pods were refused: {why}"),
            at_fault: Vec::new(),
        });
    }

    let limit = details.start_timeout?;
    let pending =
        || pods.iter().filter(|pod| pod.phase == PodPhase::Pending && pod.deleting.is_none());
    let first_bound = pods.iter().filter_map(|pod| pod.bound).min();
    let since = first_bound.or(details.is_kueues.then_some(admission.time.0))?;
    let is_late = (is_incomplete || pending().next().is_some()) && between(since, seen.now) > limit;
    is_late.then(|| {
        let cause = trouble.map(|why| format!(": {why}")).unwrap_or_default();
        FalseStart {
            reason: START_TIMEOUT,
            message: format!(
                "its pods did not all start within the startTimeout of {}{cause}",
                brief(limit)
            ),
            at_fault: pending().filter_map(|pod| pod.node.as_deref()).collect(),
        }
    })
}

/// The workers that did start give up waiting for one that cannot, perhaps before `startTimeout`.
pub(super) fn behind_a_failure<'a>(
    job: &LatticeJob,
    seen: &Observed<'_>,
    details: &Details<'a>,
) -> Option<FalseStart<'a>> {
    let mut pending =
        details.pods.iter().filter(|pod| pod.phase == PodPhase::Pending && !has_run(job));
    pending.find_map(|pod| {
        let (node, why) = (pod.node.as_deref()?, pod.trouble.as_deref().or(seen.warning)?);
        let message = format!("a worker gave up while worker {} could not start: {why}", pod.name);
        Some(FalseStart { reason: START_TIMEOUT, message, at_fault: vec![node] })
    })
}

/// A missing Secret or image looks the same as a node that cannot start pods, so that is no evidence.
pub(crate) fn accuses_nodes(ending: &Ending) -> bool {
    ending.reason != START_TIMEOUT
}

fn has_run(job: &LatticeJob) -> bool {
    job.phase() == lattice_common::api::JobPhase::Running
}

pub(super) fn obstructed<'a>(pods: &[&'a PodInfo]) -> Option<FalseStart<'a>> {
    let with = |obstacle| pods.iter().copied().filter(move |pod| pod.obstacle == Some(obstacle));
    let why = |pod: &PodInfo| pod.disruption.clone().or(pod.trouble.clone()).unwrap_or_default();
    if let Some(pod) = with(Obstacle::Spec).next() {
        let message = format!("worker {} can never start: {}", pod.name, why(pod));
        return Some(FalseStart { reason: CANNOT_START, message, at_fault: Vec::new() });
    }
    let first = with(Obstacle::Node).next()?;
    let node = first.node.as_deref().unwrap_or_default();
    Some(FalseStart {
        reason: TURNED_AWAY,
        message: format!("node {node} turned worker {} away: {}", first.name, why(first)),
        at_fault: with(Obstacle::Node).filter_map(|pod| pod.node.as_deref()).collect(),
    })
}

impl FalseStart<'_> {
    pub(super) fn end(self, status: &mut LatticeJobStatus, now: Timestamp) {
        let is_new = |node: &&str| !status.avoided_nodes.iter().any(|known| known == node);
        let tries_another_node = self.reason == TURNED_AWAY
            && status.false_starts < NODES_TRIED_AT_ONCE
            && self.at_fault.iter().all(is_new);
        back_off(status, self.reason, &self.message, &self.at_fault, now);
        if let Some(ending) = current_ending(status).filter(|_| tries_another_node) {
            ending.not_before = None;
        }
    }
}

fn current_ending(status: &mut LatticeJobStatus) -> Option<&mut Ending> {
    status.admission.as_mut()?.ending.as_mut()
}

/// Ends an attempt that never got to do its work. It spends no retry; the next one comes after a
/// pause, and prefers other nodes than those `at_fault`.
pub(crate) fn back_off(
    status: &mut LatticeJobStatus,
    reason: &str,
    message: &str,
    at_fault: &[&str],
    now: Timestamp,
) {
    let earlier = status.false_starts;
    end_attempt(status, reason, message, now);
    status.false_starts = earlier.saturating_add(1);
    let pause = (FIRST_PAUSE * 2_u32.pow(earlier.min(8))).min(LONGEST_PAUSE);
    if let Some(ending) = current_ending(status) {
        ending.not_before = Some(stored_time(after(now, pause)));
    }
    avoid(status, at_fault);
}

/// How a waiting job backs off after a false start. An edit of the job ends that.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff<'a> {
    pub(crate) until: Timestamp,
    /// It is likely to happen again, so the job goes behind others and preempts nobody.
    pub(crate) is_lasting: bool,
    /// Why it must be edited before it can start at all.
    pub(crate) needs_edit: Option<&'a str>,
}

impl<'a> Backoff<'a> {
    pub(crate) fn of(job: &'a LatticeJob) -> Option<Self> {
        let status = job.status.as_ref().filter(|status| status.admission.is_none())?;
        let ending = status.last_ending.as_ref().filter(|_| !job.was_corrected())?;
        let reason = ending.reason.as_str();
        Some(Self {
            until: ending.not_before.as_ref()?.0,
            is_lasting: status.false_starts > 1
                || [CHILD_STOPPED, PODS_REFUSED, START_TIMEOUT, TURNED_AWAY].contains(&reason),
            needs_edit: (reason == CANNOT_START).then_some(&ending.message),
        })
    }
}
