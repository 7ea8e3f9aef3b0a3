//! When waiting jobs should start, if each takes its turn and all work runs to its timeout.

use std::collections::HashMap;

use jiff::Timestamp;
use lattice_common::{
    api::stored_time,
    duration::{between, brief},
};
use serde::{Deserialize, Serialize};

use super::{
    Decision, Details, Input, Plan, Wait, claim,
    fit::{ANY_SCOPE, FreeCapacity},
    quota::Usage,
    timeline::Timeline,
};

/// Each estimate takes a look at every node and admitted job, so a large fleet gets fewer.
const LOOKS: usize = 100_000;
const FEWEST_JOBS: usize = 4;
const MOST_JOBS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Estimate {
    At(Timestamp),
    BehindEndlessWork,
    NoRoom,
}

impl Estimate {
    pub(crate) fn time(self) -> Option<Timestamp> {
        if let Self::At(time) = self { Some(time) } else { None }
    }

    /// The wait that is left, or why that is not known.
    fn wait(estimate: Option<Self>, now: Timestamp) -> Result<String, &'static str> {
        match estimate {
            Some(Self::At(time)) => Ok(brief(between(now, time))),
            Some(Self::BehindEndlessWork) => Err("work in its way has no timeout"),
            Some(Self::NoRoom) => Err("the end of running jobs would not make room"),
            None => Err("it is too far back in the queue"),
        }
    }

    pub(super) fn words(estimate: Option<Self>, now: Timestamp) -> String {
        match Self::wait(estimate, now) {
            Ok(wait) => format!("should start in {wait}"),
            Err(cause) => format!("start unknown: {cause}"),
        }
    }

    pub(super) fn sentence(estimate: Option<Self>, now: Timestamp) -> String {
        let time = estimate.and_then(Self::time).unwrap_or(now);
        match Self::wait(estimate, now) {
            Ok(wait) => {
                format!("It should start in {wait}, at {time}, or sooner if jobs end early")
            }
            Err(cause) => format!("Its start time is unknown: {cause}"),
        }
    }
}

/// For the first jobs that the plan leaves waiting, by their index.
pub(crate) fn forecast<'a>(
    input: &'a Input<'a>,
    details: Details<'a>,
    plan: &Plan,
) -> Vec<(usize, Estimate)> {
    let looks_each = input.ledger.sites.len() + input.admitted.len() + 1;
    let (admitted, waiting): (Vec<_>, Vec<_>) =
        plan.decisions.iter().partition(|(_, decision)| matches!(decision, Decision::Admit(_)));
    let turns: Vec<_> = admitted
        .into_iter()
        .chain(waiting.into_iter().take((LOOKS / looks_each).clamp(FEWEST_JOBS, MOST_JOBS)))
        .collect();
    let shapes: Vec<_> = turns.iter().map(|(job, _)| input.waiting[*job].shape).collect();
    let mut future = Future {
        input,
        capacity: FreeCapacity::new(input.ledger, &shapes, input.policy),
        usage: Usage::of_queues(input),
        timeline: Timeline::new(input, details),
    };
    let estimate = |(demand, (job, decision)): (usize, &(usize, Decision))| match decision {
        Decision::Admit(_) => {
            future.admit(*job, demand);
            None
        }
        Decision::Wait(wait) => Some((*job, future.estimate(*job, demand, *wait))),
    };
    turns.into_iter().enumerate().filter_map(estimate).collect()
}

/// Each job's room is taken from now until its end, so none is counted on to pass another.
struct Future<'a> {
    input: &'a Input<'a>,
    capacity: FreeCapacity<'a>,
    usage: Vec<Usage>,
    timeline: Timeline<'a>,
}

impl Future<'_> {
    fn admit(&mut self, index: usize, demand: usize) {
        let job = &self.input.waiting[index];
        self.usage[job.queue].held += job.shape.milli();
        let placed = self.capacity.place(demand, ANY_SCOPE).unwrap_or_default();
        self.timeline.add_admission(index, self.input.now, placed.holding);
    }

    fn estimate(&mut self, index: usize, demand: usize, wait: Wait) -> Estimate {
        if wait == Wait::TooLargeForQueue {
            return Estimate::NoRoom;
        }
        let Some(drained) = claim::once_drained(&mut self.capacity, demand, &HashMap::new()) else {
            return if wait == Wait::Victims {
                Estimate::At(self.input.now)
            } else {
                Estimate::NoRoom
            };
        };
        let job = &self.input.waiting[index];
        let (milli, Usage { held, leaving, .. }) = (job.shape.milli(), self.usage[job.queue]);
        let limit = self.input.policy.queues[job.queue].limit().unwrap_or(i64::MAX);
        let widest = self.capacity.demands[demand].scopes.len() - 1;
        let scope = if wait == Wait::Reserved { drained.scope } else { widest };
        let found =
            self.timeline.when_queue_frees(job, held - leaving + milli - limit).and_then(|from| {
                claim::earliest(
                    &mut self.capacity,
                    demand,
                    scope,
                    from,
                    self.timeline.releases_for(job),
                )
            });
        let (start, holding) = match (found, wait) {
            (found, Wait::Victims) => {
                (Some(self.input.now), found.map_or(drained, |(_, claim)| claim).holding)
            }
            (Some((start, claim)), _) => (Some(start), claim.holding),
            (None, Wait::Reserved) => (None, drained.holding),
            (None, Wait::QuotaReserved) => (None, Vec::new()),
            (None, _) => return Estimate::BehindEndlessWork,
        };
        self.usage[job.queue].held += milli;
        for (site, allocation) in &holding {
            self.capacity.take(*site, allocation);
        }
        let Some(start) = start else { return Estimate::BehindEndlessWork };
        self.timeline.add_admission(index, start, holding);
        Estimate::At(stored_time(start).0)
    }
}
