//! Which of a node's work a drain waits for, and which it moves.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    duration::{after, between},
    text::{listed, shortened},
};

use super::{Work, WorkKind};
use crate::fleet::PodInfo;

/// After the deadline, for pods to be evicted.
const EVICTING: Duration = Duration::from_mins(10);
/// Below this, a wait is not worth filling.
const WORTH_FILLING: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    /// Its job's attempt is ended.
    Requeue,
    Evict,
    /// Only to learn whether a PodDisruptionBudget would stand in the way.
    DryRun,
}

pub(super) struct Terms {
    /// Pods without GPUs must go too.
    pub(super) is_whole: bool,
    /// It stops nothing that was there before it.
    pub(super) is_patient: bool,
    pub(super) fenced: Timestamp,
    pub(super) since: Timestamp,
    pub(super) limit: Duration,
    pub(super) now: Timestamp,
}

pub(super) struct Drain<'a> {
    terms: Terms,
    awaited: Vec<&'a Work<'a>>,
    others: Vec<&'a Work<'a>>,
}

impl Terms {
    fn deadline(&self) -> Timestamp {
        after(self.since, self.limit)
    }

    fn awaits(&self, work: &Work<'_>) -> bool {
        if self.is_patient {
            let is_filler =
                work.is_preemptible && work.pod.is_none_or(|pod| pod.created > self.fenced);
            return !is_filler && (work.has_gpus || work.kind != WorkKind::Replica);
        }
        let is_checkpointing = work.checkpoints_until.is_some_and(|until| self.now < until);
        self.now < self.deadline()
            && !work.is_faulted
            && work.kind != WorkKind::Replica
            && (!work.is_preemptible || is_checkpointing)
    }
}

fn is_stopping(work: &Work<'_>) -> bool {
    work.pod.is_some_and(|pod| pod.deleting.is_some())
}

impl<'a> Drain<'a> {
    pub(super) fn of(work: &'a [Work<'a>], terms: Terms) -> Self {
        let left = work.iter().filter(|work| work.has_gpus || terms.is_whole);
        let (awaited, others) = left.partition(|work| terms.awaits(work) && !is_stopping(work));
        Self { terms, awaited, others }
    }

    pub(super) fn is_done(&self) -> bool {
        self.awaited.is_empty() && self.others.is_empty()
    }

    pub(super) fn awaits_work(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// `moving_for` is how long nothing has been awaited. A pod that is stopping gets longer, since its grace period may be long.
    pub(super) fn is_overdue(&self, moving_for: Option<Duration>) -> bool {
        let late = between(self.terms.deadline(), self.terms.now);
        let Some(moving_for) = moving_for else { return !late.is_zero() };
        let is_stopping = self.others.iter().any(|work| is_stopping(work));
        let allowed = EVICTING.min(self.terms.limit)
            + if is_stopping { self.terms.limit } else { Duration::ZERO };
        late.min(moving_for) > allowed
    }

    pub(super) fn is_worth_filling(&self) -> bool {
        let left = between(self.terms.now, self.terms.deadline());
        !self.awaited.is_empty() && left > WORTH_FILLING.min(self.terms.limit / 2)
    }

    /// Preemptible work stays while the drain must wait for something else.
    pub(super) fn removals(&self) -> Vec<(&'a PodInfo, Removal)> {
        let goes_first = |work: &Work<'_>| {
            !self.terms.is_patient && (work.is_faulted || work.kind == WorkKind::Replica)
        };
        let leaving = self.others.iter().filter(|work| self.awaited.is_empty() || goes_first(work));
        let leaving = leaving.filter_map(|work| match work.kind {
            // Its own attempt ends for the fault, and says so.
            WorkKind::Job if work.is_faulted => None,
            WorkKind::Job => Some((work.pod?, Removal::Requeue)),
            _ => Some((work.pod?, Removal::Evict)),
        });
        let staying = self
            .awaited
            .iter()
            .filter(|work| work.kind == WorkKind::Other && !self.terms.is_patient);
        let staying = staying.filter_map(|work| Some((work.pod?, Removal::DryRun)));
        leaving.chain(staying).filter(|(pod, _)| pod.deleting.is_none()).collect()
    }

    pub(super) fn describe(&self) -> String {
        let names = |all: &[&Work<'_>]| listed(all.iter().map(|work| &work.name), 4);
        let deadline = self.terms.deadline().strftime("%FT%TZ");
        let waiting = if self.awaited.is_empty() {
            format!("waiting for {} to stop", names(&self.others))
        } else {
            format!("waiting until {deadline} for {} to finish", names(&self.awaited))
        };
        let all = self.awaited.iter().chain(&self.others);
        let refusals = all.filter_map(|work| {
            Some(format!(
                "{} cannot be evicted: {}",
                work.name,
                shortened(work.refusal.as_ref()?, 250)
            ))
        });
        std::iter::once(waiting).chain(refusals.take(2)).collect::<Vec<_>>().join("; ")
    }
}
