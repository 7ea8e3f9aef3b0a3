//! Getting an attempt's pods off their GPUs, once it has ended.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::{Ending, LatticeJob, LatticeJobStatus, Scheduler},
    duration::{after, between},
};

use super::{
    Action, Details, NodeState, Observed, PREEMPTED, REQUEUED, TIMED_OUT, give_back, queue, succeed,
};
use crate::fleet::pods::{PodFacts, PodPhase};

/// After its grace period, a worker on a faulted GPU that has still not stopped hangs in the driver.
const HUNG: Duration = Duration::from_mins(1);

/// After its grace period, any other worker that has still not stopped never will.
const STUCK: Duration = Duration::from_mins(10);

/// A Job that is still there so long after its attempt ended is kept by a finalizer or a webhook.
const UNDELETABLE: Duration = Duration::from_secs(30);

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

/// Whether the pods of an attempt that ended then must be deleted one by one.
pub(crate) fn is_overdue(ended: Timestamp, now: Timestamp) -> bool {
    between(ended, now) >= UNDELETABLE
}

/// Gives the admission back once no pod of the attempt is left.
pub(super) fn wind_down(
    job: &LatticeJob,
    status: &mut LatticeJobStatus,
    seen: &Observed<'_>,
    details: &Details<'_>,
) -> Option<Action> {
    let ending = status.admission.as_ref()?.ending.clone()?;
    let wanted = job.spec.completions.unwrap_or(job.spec.workers);
    if has_succeeded(wanted, &ending, seen) {
        status.avoided_nodes.clear();
        succeed(status, wanted, seen.now);
        return None;
    }
    let is_lost_cause = |pod: &PodFacts| is_stranded_on(pod, seen.node, seen.now);
    let is_forced =
        |pod: &PodFacts| details.pods.iter().any(|info| info.is_forced && info.uid == pod.uid);
    let live: Vec<_> = seen
        .pods
        .iter()
        .filter(|pod| !(pod.has_ended() || is_forced(pod) && is_lost_cause(pod)))
        .collect();
    let stranded: Vec<_> =
        live.iter().filter(|pod| is_lost_cause(pod)).map(|pod| pod.name.clone()).collect();
    if !stranded.is_empty() {
        return Some(Action::Abandon(stranded));
    }
    if let Some(pod) = live
        .iter()
        .find(|pod| pod.deleting.is_some_and(|deadline| between(deadline, seen.now) >= TIDYING))
    {
        let node = pod.node.as_deref().unwrap_or_default();
        status.message = format!(
            "worker {} is past its grace period, and node {node} has yet to stop it; {}",
            pod.name, ending.message
        );
    }
    let awaits_child = seen.child.is_some() && !is_overdue(ending.time.0, seen.now);
    if awaits_child || !live.is_empty() || keeps_its_place(job, &ending, seen) {
        return seen.child.filter(|child| !child.deleting).map(|_| Action::DeleteChild);
    }
    requeue(status, ending, seen.now);
    None
}

/// Gives the admission back.
pub(super) fn requeue(status: &mut LatticeJobStatus, ending: Ending, now: Timestamp) {
    give_back(status, &ending.reason, now);
    let message = match &ending.not_before {
        _ if ending.reason == PREEMPTED => "waits its turn".to_owned(),
        Some(time) => format!("it will start again, not before {}: {}", time.0, ending.message),
        None => format!("it will start again: {}", ending.message),
    };
    status.last_ending = Some(ending);
    queue(status, REQUEUED, &message, now);
}

/// Success wins over an ending that was stored, but that had not reached the workers.
fn has_succeeded(wanted: u32, ending: &Ending, seen: &Observed<'_>) -> bool {
    let pods = || seen.pods.iter().chain(seen.gone);
    let is_untouched = |pod: &&&PodFacts| !pod.interrupted && pod.disruption.is_none();
    let successes = pods().filter(is_untouched).filter(|pod| pod.phase == PodPhase::Succeeded);
    let is_complete =
        seen.child.is_some_and(|child| child.complete) && pods().all(|pod| is_untouched(&pod));
    successes.count() >= wanted as usize || (is_complete && ending.reason == PREEMPTED)
}

/// No kubelet will confirm that it has stopped.
pub(crate) fn is_stranded(pod: &PodFacts, node: &NodeState, now: Timestamp) -> bool {
    pod.deleting.is_some_and(|deadline| match node {
        NodeState::Lost => deadline <= now,
        NodeState::Faulted { .. } => between(deadline, now) >= HUNG,
        _ => between(deadline, now) >= STUCK,
    })
}

/// The same, for whichever node it is on.
pub(super) fn is_stranded_on(
    pod: &PodFacts,
    state_of: &dyn Fn(&str, Option<&PodFacts>) -> NodeState,
    now: Timestamp,
) -> bool {
    pod.node.as_deref().is_some_and(|node| is_stranded(pod, &state_of(node, Some(pod)), now))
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

/// When a Volcano Job's name can be used again, if the last attempt's pods were seen to be `gone`.
/// Volcano retries forgetting a deleted Job at doubling intervals, and the retry that is still due then
/// makes it forget any new Job of that name.
pub(crate) fn name_is_free_at(job: &LatticeJob, gone: Timestamp) -> Timestamp {
    const LONGEST_RETRY: Duration = Duration::from_mins(3);
    const LAG: Duration = Duration::from_millis(500);
    let Some(ending) = job.status.as_ref().and_then(|status| status.last_ending.as_ref()) else {
        return gone;
    };
    // They may have gone long before they were missed.
    let grace = job.spec.termination_grace_period_seconds.unwrap_or(30);
    let stopping = between(ending.time.0, gone).min(Duration::from_secs(u64::from(grace) + 5));
    let due = after(ending.time.0, 2 * stopping + LAG);
    due.min(after(gone, LONGEST_RETRY))
}

/// Why a job must wait for a pod of its name. Volcano knows pods by their Job's name, and would
/// count an earlier attempt's failure against the next.
pub(crate) fn leftover(pod: &PodFacts) -> String {
    format!(
        "pod {} of an earlier attempt still exists; if it stays, look at its finalizers and its node",
        pod.name
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volcano_jobs_name_rests_for_as_long_as_its_pods_took_to_go() {
        use crate::testing::{at, from_json};
        let ending = serde_json::json!({"reason": "NodeFault", "message": "", "time": at(0)});
        let job = from_json(
            serde_json::json!({"metadata": {}, "spec": {"containers": {}}, "status": {"lastEnding": ending}}),
        );
        let free_after = |gone| between(at(0), name_is_free_at(&job, at(gone))).as_millis();
        assert_eq!([2, 30, 3600].map(free_after), [4500, 60_500, 70_500]);
    }
}
