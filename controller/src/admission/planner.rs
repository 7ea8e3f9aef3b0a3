//! One pass over the waiting jobs, each of which is admitted, has room kept for it, or waits.

use std::collections::HashSet;

use jiff::Timestamp;
use lattice_common::duration::after;

use super::{
    Ledger, Policy, Shape,
    fit::FreeCapacity,
    order::{Order, QueueEntry},
    preempt::Preemption,
    reserve::Reservations,
};

#[derive(Debug, Clone)]
pub struct Waiting<'a> {
    pub uid: &'a str,
    /// Its place in the policy.
    pub queue: usize,
    pub priority: i32,
    /// Creation time, and a number that orders jobs created in the same second.
    pub arrival: (i64, u64),
    pub since: Timestamp,
    pub shape: &'a Shape,
    /// Others were preempted for it, so it goes before everyone.
    pub has_claim: bool,
}

/// A job that holds capacity.
#[derive(Debug, Clone)]
pub struct Admitted<'a> {
    /// What the ledger knows its pods by.
    pub attempt: &'a str,
    /// Absent if its queue has left the policy.
    pub queue: Option<usize>,
    pub priority: i32,
    pub milli: i64,
    pub since: Timestamp,
    /// Preemptible, and not writing a checkpoint.
    pub evictable: bool,
    pub stopping: bool,
}

pub struct Input<'a> {
    pub ledger: &'a Ledger<'a>,
    pub policy: &'a Policy,
    pub waiting: &'a [Waiting<'a>],
    pub admitted: &'a [Admitted<'a>],
    pub now: Timestamp,
}

/// What one pass hands to the next. Losing it costs a little time and nothing else.
#[derive(Debug, Default)]
pub struct PlannerState {
    reserved: HashSet<String>,
    /// Searches that found nothing, skipped until every other job has had its turn.
    fruitless: HashSet<Search>,
}

/// Preemption or reservation, and for which shape, queue and priority.
type Search = (bool, u64, usize, i32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    /// It is larger than its queue may ever hold.
    TooLargeForQueue,
    QueueFull,
    Capacity,
    /// Room is being kept for it as other jobs end.
    Reserved,
    /// Its queue's quota is being kept for it, and no node.
    QuotaReserved,
    /// Room is being kept for it as stopping jobs leave.
    Victims,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// Workers for each of the ledger's sites. With several pod sets, those of each in turn.
    Admit(Vec<(usize, u32)>),
    Wait(Wait),
}

#[derive(Debug, Default)]
pub struct Plan {
    /// For each waiting job, by its index, in the order in which they were considered.
    pub decisions: Vec<(usize, Decision)>,
    /// The index of an admitted job to stop, and of the waiting job that this is for.
    pub evictions: Vec<(usize, usize)>,
}

/// Limits on waiting jobs, by their index, that are neither of queues nor of nodes.
pub(crate) trait Limits {
    /// A job that may not start gets no decision.
    fn may_start(&mut self, _job: usize) -> bool {
        true
    }

    fn may_preempt(&self, _job: usize) -> bool {
        true
    }

    /// The job is admitted, or has room kept for it.
    fn charge(&mut self, _job: usize) {}
}

struct Unlimited;

impl Limits for Unlimited {}

/// What each queue holds, in thousandths of a GPU.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    /// With what is kept for its waiting jobs.
    pub(super) held: i64,
    /// The part that stopping jobs hold.
    pub(super) leaving: i64,
    /// The part that is only kept.
    pub(super) kept: i64,
    /// The part that no reservation waits for.
    pub(super) lasting: i64,
}

struct PlanningCycle<'a, 'm> {
    input: &'a Input<'a>,
    capacity: FreeCapacity<'a>,
    usage: Vec<Usage>,
    preemption: Preemption<'a>,
    reservations: Reservations,
    /// Searches over the whole fleet that this pass may still make.
    searches_left: usize,
    memory: &'m mut PlannerState,
    plan: Plan,
}

pub fn plan(input: &Input<'_>, memory: &mut PlannerState) -> Plan {
    plan_within(input, memory, &mut Unlimited, &[])
}

/// `reclaimable` says, by admitted job, whether it may be stopped as a borrower although it is not evictable.
pub(crate) fn plan_within(
    input: &Input<'_>,
    memory: &mut PlannerState,
    limits: &mut impl Limits,
    reclaimable: &[bool],
) -> Plan {
    let was_reserved = std::mem::take(&mut memory.reserved);
    let (mut order, shapes) = Order::of(input, &was_reserved);
    let mut pass = PlanningCycle::new(input, &shapes, memory, reclaimable);
    pass.reservations.held_before = was_reserved;
    order.begin(|queue| pass.share(queue));
    while let Some(turn) = order.current() {
        if limits.may_start(turn.index) {
            let decision = pass.decide(turn, limits.may_preempt(turn.index));
            if matches!(
                decision,
                Decision::Admit(_)
                    | Decision::Wait(Wait::Victims | Wait::Reserved | Wait::QuotaReserved)
            ) {
                limits.charge(turn.index);
            }
            pass.plan.decisions.push((turn.index, decision));
        }
        order.advance(turn.queue, pass.share(turn.queue));
    }
    if pass.searches_left > 0 {
        pass.memory.fruitless.clear();
    }
    pass.plan
}

impl<'a, 'm> PlanningCycle<'a, 'm> {
    fn new(
        input: &'a Input<'a>,
        shapes: &[&'a Shape],
        memory: &'m mut PlannerState,
        reclaimable: &'a [bool],
    ) -> Self {
        let mut usage = vec![Usage::default(); input.policy.queues.len()];
        for (queue, job) in input.admitted.iter().filter_map(|job| Some((job.queue?, job))) {
            usage[queue].held += job.milli;
            if job.stopping {
                usage[queue].leaving += job.milli;
            } else if input.ledger.is_lasting(job.attempt) {
                usage[queue].lasting += job.milli;
            }
        }
        Self {
            capacity: FreeCapacity::new(
                input.ledger,
                shapes,
                input.policy.topology_label.as_deref(),
            ),
            preemption: Preemption::new(input, reclaimable),
            reservations: Reservations::default(),
            // A search can visit every node, so a large fleet spreads them over several passes.
            searches_left: (10_000 / input.ledger.sites.len().max(1)).max(2),
            plan: Plan {
                decisions: Vec::with_capacity(input.waiting.len()),
                evictions: Vec::new(),
            },
            input,
            usage,
            memory,
        }
    }

    fn share(&self, queue: usize) -> f64 {
        let held = f64::from(u32::try_from(self.usage[queue].held).unwrap_or(u32::MAX));
        held / self.input.policy.queues[queue].weight
    }

    fn decide(
        &mut self,
        QueueEntry { index, queue, demand, is_promised }: QueueEntry,
        may_preempt: bool,
    ) -> Decision {
        let milli = self.capacity.demands[demand].shape.milli();
        let limit = self.input.policy.queues[queue].limit().unwrap_or(i64::MAX);
        if milli > limit {
            return Decision::Wait(Wait::TooLargeForQueue);
        }
        let within_quota = self.usage[queue].held + milli <= limit;
        if within_quota && let Some(placement) = self.capacity.place(demand) {
            self.usage[queue].held += milli;
            return Decision::Admit(placement);
        }
        let may_search = is_promised || self.searches_left > 0;
        let may_reserve = may_search && self.usage[queue].lasting + milli <= limit;
        let kept = if may_search && may_preempt && self.preempt(index, demand) {
            Wait::Victims
        } else if may_reserve && self.reserve(&self.input.waiting[index], demand, within_quota) {
            if within_quota { Wait::Reserved } else { Wait::QuotaReserved }
        } else {
            return Decision::Wait(if within_quota { Wait::Capacity } else { Wait::QueueFull });
        };
        self.usage[queue].held += milli;
        self.usage[queue].kept += milli;
        Decision::Wait(kept)
    }

    /// Runs a search unless it has failed lately, or this pass has made enough of them.
    fn search(&mut self, key: Search, urgent: bool, run: impl FnOnce(&mut Self) -> bool) -> bool {
        if !urgent && (self.searches_left == 0 || self.memory.fruitless.contains(&key)) {
            return false;
        }
        self.searches_left = self.searches_left.saturating_sub(usize::from(!urgent));
        let found = run(self);
        if !found {
            self.memory.fruitless.insert(key);
        }
        found
    }

    fn preempt(&mut self, index: usize, demand: usize) -> bool {
        let job = &self.input.waiting[index];
        if !job.has_claim && !self.preemption.has_candidates(job, &self.usage) {
            return false;
        }
        self.search((true, job.shape.key, job.queue, job.priority), job.has_claim, |pass| {
            let victims =
                pass.preemption.make_room(job, demand, &mut pass.capacity, &mut pass.usage);
            pass.plan.evictions.extend(victims.iter().flatten().map(|victim| (*victim, index)));
            victims.is_some()
        })
    }

    fn reserve(&mut self, job: &Waiting<'_>, demand: usize, within_quota: bool) -> bool {
        if !self.reservations.is_open_to(job.queue)
            || after(job.since, self.input.policy.reserve_after) > self.input.now
        {
            return false;
        }
        let held_before = self.reservations.held_before.contains(job.uid);
        let reserved = self.search((false, job.shape.key, 0, 0), held_before, |pass| {
            pass.reservations.reserve(job.queue, demand, within_quota, &mut pass.capacity)
        });
        if reserved {
            self.memory.reserved.insert(job.uid.to_owned());
        }
        reserved
    }
}
