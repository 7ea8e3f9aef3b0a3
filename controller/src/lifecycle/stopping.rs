//! Getting an attempt's pods off their GPUs, once it has ended.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::{Ending, LatticeJob, LatticeJobStatus, Scheduler},
    duration::between,
};

use super::{Action, NodeState, Observed, PREEMPTED, TIMED_OUT, give_back, queue};
use crate::fleet::pods::PodFacts;

/// After its grace period, a worker on a faulted GPU that has still not stopped hangs in the driver.
const HUNG: Duration = Duration::from_mins(1);

/// The time that a Job gets to stop its other workers, or to have its ended pods removed.
const TIDYING: Duration = Duration::from_secs(10);

/// A finished job's Job stays for its logs, unless it keeps workers.
pub(crate) fn must_stop(
    has_timed_out: bool,
    ended: Timestamp,
    pods: &[&PodFacts],
    now: Timestamp,
) -> bool {
    // Volcano honours `minSuccess` only once every worker has started.
    let keeps_workers = pods.iter().any(|pod| !pod.has_ended() && pod.deleting.is_none());
    has_timed_out || (keeps_workers && between(ended, now) >= TIDYING)
}

/// For a job with no admission.
pub(super) fn after_the_end(status: &LatticeJobStatus, seen: &Observed<'_>) -> Option<Action> {
    seen.child.filter(|child| !child.deleting)?;
    let ended = status.completion_time.as_ref().map_or(seen.now, |time| time.0);
    must_stop(status.reason == TIMED_OUT, ended, seen.pods, seen.now).then_some(Action::DeleteChild)
}

/// Gives the admission back once no pod of the attempt is left.
pub(super) fn wind_down(
    job: &LatticeJob,
    status: &mut LatticeJobStatus,
    seen: &Observed<'_>,
) -> Option<Action> {
    if let Some(child) = seen.child {
        return (!child.deleting).then_some(Action::DeleteChild);
    }
    let live = || seen.pods.iter().filter(|pod| !pod.has_ended());
    let stranded: Vec<_> =
        live().filter(|pod| is_stranded(pod, seen)).map(|pod| pod.name.clone()).collect();
    if !stranded.is_empty() {
        return Some(Action::Abandon(stranded));
    }
    let ending = status.admission.as_ref()?.ending.clone()?;
    if live().next().is_some() || keeps_its_place(job, &ending, seen) {
        return None;
    }
    give_back(status, &ending.reason, seen.now);
    let message = if ending.reason == PREEMPTED {
        "waits its turn".to_owned()
    } else {
        format!("{}; it will start again", ending.message)
    };
    status.last_ending = Some(ending);
    queue(status, "Requeued", &message, seen.now);
    None
}

/// No kubelet will confirm that it has stopped.
fn is_stranded(pod: &PodFacts, seen: &Observed<'_>) -> bool {
    let Some((node, deadline)) = pod.node.as_deref().zip(pod.deleting) else { return false };
    match (seen.node)(node, Some(pod)) {
        NodeState::Lost => deadline <= seen.now,
        NodeState::Faulted { .. } => between(deadline, seen.now) >= HUNG,
        _ => false,
    }
}

/// A job cannot start again while [`leftover`] pods exist, and must not lose its GPUs for that moment.
fn keeps_its_place(job: &LatticeJob, ending: &Ending, seen: &Observed<'_>) -> bool {
    let backends = job.status.as_ref().and_then(|status| status.backends.as_ref());
    let grace = Duration::from_secs(job.spec.termination_grace_period_seconds.unwrap_or(30).into());
    backends.is_some_and(|backends| backends.scheduler == Scheduler::Volcano)
        && ending.reason != PREEMPTED
        && !seen.pods.is_empty()
        && between(ending.time.0, seen.now) < grace + TIDYING
}

/// Why a job must wait for a pod of its name. Volcano knows pods by their Job's name, and would
/// count an earlier attempt's failure against the next.
pub(crate) fn leftover(pod: &PodFacts) -> String {
    format!(
        "pod {} of an earlier attempt still exists; if it stays, look at its finalizers and its node",
        pod.name
    )
}
