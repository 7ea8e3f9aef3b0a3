//! Following an admitted gang of another kind. Its own controller handles its failures. We end its
//! admission when its pods are gone, and stop it when it cannot start or its node has a fault.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{Admission, GangSlot, JobPhase, LatticeGangSpec, LatticeJobStatus, stored_time},
    duration::{between, brief},
    text::counted,
};

use super::{
    NodeState, TIMED_OUT, back_off, end_attempt, false_start, finish, is_overdue, is_stranded, say,
    stopping::{is_stranded_on, requeue},
};
use crate::{
    admission::Policy,
    fleet::{
        PodInfo,
        pods::{PodFacts, PodPhase},
    },
    workload::foreign::{ForeignGang, slots},
};

/// How long an admission waits for a replacement once none of its pods is left.
const REPLACEMENT: Duration = Duration::from_secs(15);
/// An owner's controller may see a pod go later than we do.
const OWNERS_LAG: Duration = Duration::from_secs(1);

pub(crate) struct Observed<'a> {
    pub(crate) gang: &'a ForeignGang<'a>,
    pub(crate) node: &'a dyn Fn(&str, Option<&PodFacts>) -> NodeState,
    pub(crate) policy: &'a Policy,
    /// By a pod's UID: why a repair no longer waits for it.
    pub(crate) drained: &'a HashMap<String, String>,
    /// Since when it has had no pod.
    pub(crate) empty_since: Option<Timestamp>,
    /// Since when it has had no ended pod that is being deleted either.
    pub(crate) deleted_since: Option<Timestamp>,
    pub(crate) now: Timestamp,
}

/// Safe only while the stored gang is the one that was given.
pub(crate) enum Action<'a> {
    /// Each with its slot.
    LetThrough(Vec<(&'a PodInfo, usize)>),
    Suspend(bool),
    DeletePods(Vec<&'a PodInfo>),
    Abandon(Vec<&'a PodInfo>),
    Forget,
}

/// Updates `spec` and `status`.
pub(crate) fn follow<'a>(
    spec: &mut LatticeGangSpec,
    status: &mut LatticeJobStatus,
    seen: &Observed<'a>,
) -> Option<Action<'a>> {
    let Some(admission) = status.admission.clone() else { return unadmitted(spec, status, seen) };
    if admission.ending.is_some() {
        return wind_down(spec, status, seen);
    }
    let gang = seen.gang;
    if let Some(since) = seen.empty_since {
        let may_be_replaced = gang.top.as_ref().is_some_and(|top| top.wants_pods)
            && between(since, seen.now) < REPLACEMENT;
        if !may_be_replaced && false_start::obstructed(&own(gang, &admission)).is_none() {
            return Some(Action::Forget);
        }
    }
    let attempt = admission.child.as_deref().unwrap_or_default();
    if let Some(stored) = status.admission.as_mut().filter(|_| seen.empty_since.is_none()) {
        let mut kept = spec.slots.clone();
        slots::retire(gang, &mut kept, attempt);
        if kept.iter().all(|slot| slot.pods == 0) {
            return Some(Action::Forget);
        }
        stored.milli_gpu = kept.iter().map(|slot| slot.milli_gpu * i64::from(slot.pods)).sum();
        spec.slots = kept;
    }
    let filling = slots::fill(gang, &spec.slots, attempt);
    if !end_if_need_be(status, &admission, &spec.slots, &filling.placed, seen) {
        describe(status, seen);
    }
    (!filling.placed.is_empty()).then_some(Action::LetThrough(filling.placed))
}

fn own<'a>(gang: &ForeignGang<'a>, admission: &Admission) -> Vec<&'a PodInfo> {
    gang.pods.iter().map(|(_, pod)| *pod).filter(|pod| pod.attempt == admission.child).collect()
}

/// Returns whether it did.
fn end_if_need_be(
    status: &mut LatticeJobStatus,
    admission: &Admission,
    slots: &[GangSlot],
    placed: &[(&PodInfo, usize)],
    seen: &Observed<'_>,
) -> bool {
    let (now, pods) = (seen.now, own(seen.gang, admission));
    let live = || pods.iter().filter(|pod| !pod.has_ended() && pod.deleting.is_none());
    let fault = pods.iter().filter(|pod| !pod.has_ended()).find_map(|pod| {
        let node = pod.node.as_deref()?;
        match (seen.node)(node, Some(pod)) {
            NodeState::Lost => Some(("NodeLost", format!("node {node} was lost"))),
            NodeState::Faulted { why, confirmed: true } if pod.milli_gpu > 0 => {
                Some(("NodeFault", format!("node {node} has a fatal fault: {why}")))
            }
            state => is_stranded(pod, &state, now)
                .then(|| ("NodeLost", format!("node {node} does not stop pod {}", pod.name))),
        }
    });
    let unbound =
        live().filter(|pod| pod.node.is_none()).filter_map(|pod| Some(pod.admission()?.1));
    let unfit = placed.iter().map(|(_, slot)| *slot).chain(unbound).find_map(|slot| {
        let node = &slots.get(slot)?.node;
        ((seen.node)(node, None) != NodeState::Fine).then(|| {
            ("NodeUnfit", format!("before a pod was bound, node {node} stopped taking work"))
        })
    });
    let ran = admission
        .running_since
        .as_ref()
        .map(|since| between(since.0, now) + Duration::from_secs(status.run_seconds));
    let timeout = seen
        .gang
        .timeout()
        .filter(|limit| ran.is_some_and(|ran| ran > *limit + Duration::from_secs(1)));
    let timeout =
        timeout.map(|limit| (TIMED_OUT, format!("it ran past its timeout of {}", brief(limit))));
    let drained =
        live().find_map(|pod| Some((super::DRAINED, seen.drained.get(&pod.uid)?.clone())));
    if let Some((reason, message)) = timeout.or(fault).or(unfit).or(drained) {
        end_attempt(status, reason, &message, now);
        return true;
    }
    if let Some(found) = false_start::obstructed(&pods) {
        found.end(status, now);
        return true;
    }
    let waited =
        |pod: &PodInfo| between(pod.bound.unwrap_or(pod.created.max(admission.time.0)), now);
    let starting = live()
        .copied()
        .chain(placed.iter().map(|(pod, _)| *pod))
        .filter(|pod| pod.phase == PodPhase::Pending);
    let late = starting
        .map(|pod| match pod.node {
            Some(_) => (pod, "StartTimeout", "start", seen.policy.start_timeout),
            None => (pod, "BindTimeout", "get bound", seen.policy.bind_timeout),
        })
        .find(|(pod, .., limit)| waited(pod) > *limit);
    let Some((pod, reason, what, limit)) = late else { return false };
    let cause = pod.trouble.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let node =
        pod.admission().and_then(|(_, slot)| slots.get(*slot)).map(|slot| slot.node.as_str());
    back_off(
        status,
        reason,
        &format!("pod {} did not {what} within {}{cause}", pod.name, brief(limit)),
        node.as_slice(),
        now,
    );
    true
}

fn describe(status: &mut LatticeJobStatus, seen: &Observed<'_>) {
    let mut pods = seen.gang.live();
    let running = pods.clone().filter(|pod| pod.phase == PodPhase::Running).count();
    if status.phase == JobPhase::Running {
        return;
    }
    if running > 0 && running == pods.clone().count() {
        status.active = running.try_into().unwrap_or(u32::MAX);
        status.false_starts = 0;
        status.start_time.get_or_insert(stored_time(seen.now));
        if let Some(admission) = &mut status.admission {
            admission.running_since = Some(stored_time(seen.now));
        }
        say(status, JobPhase::Running, "Running", &format!("{} started", counted(running, "pod")));
    } else if let Some(why) =
        pods.find_map(|pod| pod.trouble.as_ref().filter(|_| pod.node.is_some()))
    {
        say(status, JobPhase::Pending, "PodsBlocked", &format!("its pods cannot start: {why}"));
    }
}

/// Its owner is suspended where that can be done, since its controller then counts no failure.
fn wind_down<'a>(
    spec: &mut LatticeGangSpec,
    status: &mut LatticeJobStatus,
    seen: &Observed<'a>,
) -> Option<Action<'a>> {
    let ending = status.admission.as_ref()?.ending.clone()?;
    let owner = seen.gang.suspendable();
    if owner.is_some_and(|owner| !owner.is_suspended) && !is_overdue(ending.time.0, seen.now) {
        spec.has_suspended = true;
        return Some(Action::Suspend(true));
    }
    let is_lost_cause = |pod: &PodInfo| is_stranded_on(pod, seen.node, seen.now);
    let left: Vec<_> = seen
        .gang
        .live()
        .filter(|pod| pod.gate().is_none() && !(pod.is_forced && is_lost_cause(pod)))
        .collect();
    let those = |holds: &dyn Fn(&PodInfo) -> bool| {
        Some(left.iter().copied().filter(|pod| holds(pod)).collect::<Vec<_>>())
            .filter(|pods| !pods.is_empty())
    };
    if let Some(pods) = those(&is_lost_cause) {
        return Some(Action::Abandon(pods));
    }
    // A pod with no GPU that its owner has already replaced is of the next attempt.
    let is_old = |pod: &PodInfo| pod.admission().is_some() || pod.created <= ending.time.0;
    if left.iter().any(|pod| is_old(pod)) {
        let must_delete = owner.is_none() || is_overdue(ending.time.0, seen.now);
        return those(&|pod| must_delete && is_old(pod) && pod.deleting.is_none())
            .map(Action::DeletePods);
    }
    spec.slots.clear();
    if ending.reason == TIMED_OUT {
        spec.has_suspended = false;
        finish(status, JobPhase::Failed, TIMED_OUT, &ending.message, seen.now);
        return None;
    }
    requeue(status, ending, seen.now);
    None
}

fn unadmitted<'a>(
    spec: &mut LatticeGangSpec,
    status: &mut LatticeJobStatus,
    seen: &Observed<'a>,
) -> Option<Action<'a>> {
    let is_suspended = seen.gang.suspendable().is_some_and(|owner| owner.is_suspended);
    if spec.has_suspended && is_suspended {
        return may_resume(status, seen).then_some(Action::Suspend(false));
    }
    spec.has_suspended = false;
    if status.phase.is_finished() && !is_suspended && seen.gang.gated().next().is_some() {
        *status = LatticeJobStatus { attempts: status.attempts, ..LatticeJobStatus::default() };
    }
    // The record outlasts the pods for a moment, for the job that they made room for and for their successors.
    let has_history = status.last_ending.is_some() || status.phase.is_finished();
    let is_kept = (status.phase.is_finished() && is_suspended)
        || seen
            .empty_since
            .is_none_or(|since| has_history && between(since, seen.now) < REPLACEMENT);
    (!is_kept).then_some(Action::Forget)
}

/// Its controller must have seen the suspension to its end. Kubeflow's fails a job that is resumed
/// while a killed pod still exists.
fn may_resume(status: &LatticeJobStatus, seen: &Observed<'_>) -> bool {
    let Some(empty_since) = seen.empty_since else {
        return status
            .last_ending
            .as_ref()
            .is_none_or(|ending| is_overdue(ending.time.0, seen.now));
    };
    seen.deleted_since.is_some_and(|since| between(since, seen.now) >= OWNERS_LAG)
        || is_overdue(empty_since, seen.now)
}

/// Why a gang with no admission cannot be offered for one: a reason, and its message.
pub(crate) fn obstacle(
    gang: &ForeignGang<'_>,
    status: &LatticeJobStatus,
    now: Timestamp,
) -> Option<(&'static str, String)> {
    // An owner that has run does not always say how many of its pods are done.
    let is_all_that_comes = gang.owner.is_some()
        && status.start_time.is_some()
        && gang.live().all(|pod| between(pod.created, now) > REPLACEMENT);
    let missing = || gang.missing().filter(|_| !is_all_that_comes).map(|why| ("NotWhole", why));
    let unwanted = || {
        let roles = &gang.owner.as_ref()?.roles;
        let is_wanted = |name: &str| roles.iter().any(|role| role.name == name && role.pods > 0);
        let why = || format!("{} {} has ended, or wants none of these pods", gang.kind, gang.name);
        (!gang.gated().any(|(role, _)| is_wanted(role))).then(|| ("Unwanted", why()))
    };
    gang.mistake().map(|why| ("Refused", why)).or_else(missing).or_else(unwanted)
}
