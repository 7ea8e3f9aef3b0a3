//! One pass over the waiting jobs, each of which is admitted, has room kept for it, or waits.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use lattice_common::duration::after;

use super::{
    Backfill, Decision, Details, Input, NodeInfo, Plan, Reserved, Shape, Tenure, Terms, Wait,
    claim::{self, Claim},
    fair_share::share,
    fit::{ANY_SCOPE, FreeCapacity, Placed},
    order::{Order, QueueEntry},
    preempt::Preemption,
    quota::Usage,
    reserve::{Ground, Reservation, Reservations},
    timeline::Timeline,
};

/// What one pass hands to the next. Losing it costs a little time and nothing else.
#[derive(Debug, Default)]
pub struct PlannerState {
    /// By each reserved job's UID: the scope in which its nodes are kept.
    reserved: HashMap<String, usize>,
    /// Searches that found nothing, skipped until every other job has had its turn.
    fruitless: HashSet<Search>,
}

/// Preemption or reservation, and for which shape, queue and priority.
type Search = (bool, u64, usize, i32);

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

pub(crate) struct Unlimited;

impl Limits for Unlimited {}

struct PlanningCycle<'a, 'm> {
    input: &'a Input<'a>,
    details: Details<'a>,
    capacity: FreeCapacity<'a>,
    usage: Vec<Usage>,
    /// All the fleet's GPUs. A queue that may hold as many is limited by nodes alone.
    fleet_milli: i64,
    preemption: Preemption<'a>,
    timeline: Timeline<'a>,
    reservations: Reservations,
    reserved_before: HashMap<String, usize>,
    /// Searches over the whole fleet that this pass may still make.
    searches_left: usize,
    memory: &'m mut PlannerState,
    plan: Plan,
    backfills: Vec<Backfill>,
}

pub fn plan(input: &Input<'_>, memory: &mut PlannerState) -> Plan {
    plan_within(input, Details::default(), memory, &mut Unlimited).0
}

/// As `plan`, with each waiting job's timeout and each admitted job's end, which backfill goes by.
pub fn plan_with_timeouts(
    input: &Input<'_>,
    timeouts: impl Iterator<Item = Duration>,
    ends: impl Iterator<Item = Timestamp>,
    memory: &mut PlannerState,
) -> Plan {
    let terms = timeouts.map(|longest| Terms { longest: Some(longest), notice: None });
    let tenures = ends.map(|end| Tenure { end: Some(end), ..Tenure::default() });
    let (terms, tenures): (Vec<_>, Vec<_>) = (terms.collect(), tenures.collect());
    let details = Details { terms: &terms, tenures: &tenures, past_use: &[] };
    plan_within(input, details, memory, &mut Unlimited).0
}

pub(crate) fn plan_within<'a>(
    input: &'a Input<'a>,
    details: Details<'a>,
    memory: &mut PlannerState,
    limits: &mut impl Limits,
) -> (Plan, Reserved) {
    let (mut order, shapes) = Order::of(input, details, &memory.reserved);
    let mut pass = PlanningCycle::new(input, details, &shapes, memory);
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
    (pass.plan, Reserved { sites: pass.reservations.gpus_by_site(), backfills: pass.backfills })
}

impl<'a, 'm> PlanningCycle<'a, 'm> {
    fn new(
        input: &'a Input<'a>,
        details: Details<'a>,
        shapes: &[&'a Shape],
        memory: &'m mut PlannerState,
    ) -> Self {
        Self {
            capacity: FreeCapacity::new(input.ledger, shapes, input.policy),
            usage: Usage::of_queues(input),
            fleet_milli: input.ledger.sites.iter().map(NodeInfo::total_gpus).sum(),
            preemption: Preemption::new(input, details),
            timeline: Timeline::new(input, details),
            reservations: Reservations::default(),
            reserved_before: std::mem::take(&mut memory.reserved),
            // A search can visit every node, so a large fleet spreads them over several passes.
            searches_left: (10_000 / input.ledger.sites.len().max(1)).max(2),
            plan: Plan {
                decisions: Vec::with_capacity(input.waiting.len()),
                evictions: Vec::new(),
            },
            backfills: Vec::new(),
            input,
            details,
            memory,
        }
    }

    fn share(&self, queue: usize) -> f64 {
        share(self.usage[queue].held, self.details.past_use.get(queue).copied())
            / self.input.policy.queues[queue].weight
    }

    fn limit(&self, queue: usize) -> i64 {
        self.input.policy.queues[queue].limit().unwrap_or(i64::MAX)
    }

    /// Whether its queue has room for `milli` more, of which `lent` is out of a reservation.
    fn has_quota(&self, queue: usize, milli: i64, lent: i64) -> bool {
        let (Usage { held, kept, .. }, limit) = (self.usage[queue], self.limit(queue));
        held - if limit >= self.fleet_milli { kept } else { lent } + milli <= limit
    }

    fn decide(&mut self, turn: QueueEntry, may_preempt: bool) -> Decision {
        let QueueEntry { index, queue, demand, is_promised } = turn;
        let (milli, limit) = (self.capacity.demands[demand].shape.milli(), self.limit(queue));
        if milli > limit {
            return Decision::Wait(Wait::TooLargeForQueue);
        }
        let within_quota = self.has_quota(queue, milli, 0);
        let widest = if is_promised { self.promised_scope(turn) } else { ANY_SCOPE };
        if let Some(placed) = self.place(turn, within_quota, widest) {
            self.usage[queue].held += milli;
            self.timeline.add_admission(index, self.input.now, placed.holding);
            return Decision::Admit(placed.sites);
        }
        let may_search = is_promised || self.searches_left > 0;
        let may_reserve = may_search && self.usage[queue].lasting + milli <= limit;
        let kept = if may_search && may_preempt && self.preempt(index, demand, widest) {
            self.keep_turn(index);
            Wait::Victims
        } else if may_reserve && let Some(kept) = self.reserve(turn, may_preempt) {
            kept
        } else {
            return Decision::Wait(if within_quota { Wait::Capacity } else { Wait::QueueFull });
        };
        self.usage[queue].held += milli;
        self.usage[queue].kept += milli;
        Decision::Wait(kept)
    }

    /// A gang waits for the domain that is being cleared for it. It takes a wider one than was
    /// reserved only when no other job could use those nodes.
    fn promised_scope(&mut self, QueueEntry { index, demand, .. }: QueueEntry) -> usize {
        let job = &self.input.waiting[index];
        if self.capacity.demands[demand].scopes.len() == 1 {
            return ANY_SCOPE;
        }
        let scope = if job.has_claim {
            claim::scope_once_stopped(&mut self.capacity, demand)
        } else {
            self.reserved_before.get(job.uid).copied().filter(|_| self.input.waiting.len() > 1)
        };
        scope.unwrap_or(ANY_SCOPE)
    }

    /// Room that it can keep goes before room that it may have to give back.
    fn place(&mut self, turn: QueueEntry, within_quota: bool, widest: usize) -> Option<Placed> {
        let unreserved =
            |pass: &mut Self| within_quota.then(|| pass.capacity.place(turn.demand, widest))?;
        if self.reservations.all.is_empty() {
            return unreserved(self);
        }
        self.backfill(turn, widest, Ground::EndsInTime, Reservation::is_tried_first)
            .or_else(|| self.backfill(turn, widest, Ground::LeavesRoom, |_| true))
            .or_else(|| unreserved(self))
            .or_else(|| self.backfill(turn, widest, Ground::EndsInTime, |_| true))
            .or_else(|| self.backfill(turn, widest, Ground::CanBeStopped, |_| true))
    }

    fn backfill(
        &mut self,
        QueueEntry { index, queue, demand, .. }: QueueEntry,
        widest: usize,
        ground: Ground,
        is_asked: impl Fn(&Reservation) -> bool,
    ) -> Option<Placed> {
        let (terms, &Input { policy, now, .. }) = (self.details.terms(index), self.input);
        let is_gone_in_time = ground != Ground::LeavesRoom;
        if is_gone_in_time && terms.longest.is_none() && terms.notice.is_none() {
            return None;
        }
        let (milli, least_run) =
            (self.capacity.demands[demand].shape.milli(), policy.min_run_time(Some(queue)));
        for number in self.reservations.lenders_to(queue).into_iter().flatten() {
            let reservation = &self.reservations.all[number];
            let lent =
                if is_gone_in_time && reservation.queue == queue { reservation.milli } else { 0 };
            if !(is_asked(reservation)
                && reservation.allows(ground, terms, least_run, now)
                && self.has_quota(queue, milli, lent))
            {
                continue;
            }
            let needs_quota = !self.has_quota(queue, milli, 0);
            let reservation = &mut self.reservations.all[number];
            let Some(placed) = reservation.lend(ground, demand, widest, &mut self.capacity) else {
                continue;
            };
            if is_gone_in_time && (needs_quota || reservation.has_any_of(&placed)) {
                let Reservation { owner, start, .. } = *reservation;
                self.backfills.push(Backfill { job: index, owner, until: start });
            }
            return Some(placed);
        }
        None
    }

    /// Runs a search unless it has failed lately, or this pass has made enough of them.
    fn search<T>(
        &mut self,
        key: Search,
        urgent: bool,
        run: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if !urgent && (self.searches_left == 0 || self.memory.fruitless.contains(&key)) {
            return None;
        }
        self.searches_left = self.searches_left.saturating_sub(usize::from(!urgent));
        let found = run(self);
        if found.is_none() {
            self.memory.fruitless.insert(key);
        }
        found
    }

    fn preempt(&mut self, index: usize, demand: usize, widest: usize) -> bool {
        let job = &self.input.waiting[index];
        let is_owed = job.has_claim || self.preemption.can_recall(job);
        if !is_owed && !self.preemption.has_candidates(job, &self.usage) {
            return false;
        }
        let victims =
            self.search((true, job.shape.key, job.queue, job.priority), is_owed, |pass| {
                pass.preemption.make_room(job, demand, widest, &mut pass.capacity, &mut pass.usage)
            });
        self.plan.evictions.extend(victims.iter().flatten().map(|victim| (*victim, index)));
        victims.is_some()
    }

    /// Fails if the job would not fit even once every other job has ended. A job that waits for
    /// its own queue's quota keeps only that, and takes no nodes from other queues.
    fn reserve(&mut self, turn: QueueEntry, may_recall: bool) -> Option<Wait> {
        let QueueEntry { index, queue, demand, .. } = turn;
        if !self.reservations.is_open_to(queue) {
            return None;
        }
        let job = &self.input.waiting[index];
        if after(job.since, self.input.policy.reserve_after) > self.input.now {
            return None;
        }
        let held_before = self.reserved_before.contains_key(job.uid);
        let drained = self.search((false, job.shape.key, 0, 0), held_before, |pass| {
            claim::once_drained(&mut pass.capacity, demand, &pass.reservations.promised)
        })?;
        let (milli, limit) = (job.shape.milli(), self.limit(queue));
        let lent = self.timeline.lent_by(job);
        let takes_nodes = limit >= self.fleet_milli || self.has_quota(queue, milli, lent);
        let Usage { held, leaving, .. } = self.usage[queue];
        let over = if limit >= self.fleet_milli { 0 } else { held - leaving + milli - limit };
        let quota_free = self.timeline.when_queue_frees(job, over);
        let (start, claim) = match quota_free {
            _ if !takes_nodes => (quota_free, Claim { scope: ANY_SCOPE, ..Claim::default() }),
            Some(from) => {
                let releases = self.timeline.releases_for(job);
                claim::earliest(&mut self.capacity, demand, drained.scope, from, releases)
                    .map_or((None, drained), |(start, claim)| (Some(start), claim))
            }
            None => (None, drained),
        };
        if let Some(start) = start.filter(|_| may_recall) {
            self.recall_in_time(turn, start, &claim, over > 0);
        }
        self.memory.reserved.insert(job.uid.to_owned(), claim.scope);
        let reservation = Reservation::new(index, job, start, claim, may_recall);
        self.reservations.add(reservation, &mut self.capacity);
        Some(if takes_nodes { Wait::Reserved } else { Wait::QuotaReserved })
    }

    /// Its victims may not be stopped in this pass, and meanwhile no other job may get its reservation.
    fn keep_turn(&mut self, index: usize) {
        let job = &self.input.waiting[index];
        if let Some((uid, scope)) = self.reserved_before.remove_entry(job.uid) {
            self.memory.reserved.insert(uid, scope);
            let reservation = Reservation::new(index, job, None, Claim::default(), false);
            self.reservations.add(reservation, &mut self.capacity);
        }
    }

    /// Stops the backfilled jobs that are in the way, and need all the time until `start` to be gone.
    fn recall_in_time(
        &mut self,
        turn: QueueEntry,
        start: Timestamp,
        claim: &Claim,
        lacks_quota: bool,
    ) {
        let Input { waiting, admitted, ledger, now, .. } = *self.input;
        let owner = &waiting[turn.index];
        let mut due = self.timeline.recallable_by(owner);
        due.retain(|(_, recall)| recall.is_possible && after(now, recall.grace) >= start);
        if due.is_empty() {
            return;
        }
        // A job that keeps only quota may find no nodes by then.
        let widest = self.capacity.demands[turn.demand].scopes.len() - 1;
        let (capacity, releases) = (&mut self.capacity, self.timeline.releases_for(owner));
        if claim.holding.is_empty()
            && claim::earliest(capacity, turn.demand, widest, start, releases)
                .is_none_or(|(time, _)| time > start)
        {
            return;
        }
        let is_claimed = |site: usize| claim.holding.iter().any(|(claimed, _)| *claimed == site);
        for (victim, _) in due {
            let job = &admitted[victim];
            let is_in_the_way = (lacks_quota && job.queue == Some(turn.queue))
                || ledger.holding(job.attempt).iter().any(|(site, _)| is_claimed(*site));
            if is_in_the_way && self.preemption.evict(victim, &mut self.usage) {
                self.plan.evictions.push((victim, turn.index));
            }
        }
    }
}
