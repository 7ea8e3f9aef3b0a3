//! Which intent goes next. It does no I/O, and is given the time.
//!
//! Each kind of target in each namespace has a lane with a few writes in flight, so that a webhook
//! that hangs fills that lane and no other. Namespaces take turns.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use lattice_common::cluster::Retry;

use super::{Intent, Priority, Target, Write, WriteError};
use crate::cache::Key;

const MOST_IN_A_LANE: usize = 12;
const MOST_IN_A_NAMESPACE: usize = 36;
/// Beyond this, only a namespace with nothing in flight starts a write.
const MOST_IN_FLIGHT: usize = 128;
/// Of each priority in a lane. A later pass offers the rest again, but an Event comes only once.
const MOST_QUEUED: usize = 256;
const MOST_QUEUED_EVENTS: usize = 4096;
pub(super) const EVENT: &str = "Event";

/// A write that takes this long is taken to hang.
const SLOW: Duration = Duration::from_secs(5);
/// With no write started for this long, those in flight are stragglers.
const LULL: Duration = Duration::from_millis(250);
/// Time for the watch to show what a deletion did.
const REST: Duration = Duration::from_secs(1);
/// An outcome that nobody has acted on for this long is of an object that has gone or moved on.
const REMEMBERED: Duration = Duration::from_mins(1);

/// How the last write for one purpose went. A success is kept only if the cache cannot show it.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) error: Option<WriteError>,
    pub(crate) at: Instant,
    /// In a row.
    pub(crate) failures: u32,
    /// When the first of those that hung began to.
    pub(crate) hanging_since: Option<Instant>,
    purpose: &'static str,
    basis: u64,
    retry: Retry,
    next_try: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    Queued(Priority),
    InFlight(Instant),
}

#[derive(Debug, Default)]
struct Tracked {
    /// With the write's purpose.
    current: Option<(&'static str, Progress)>,
    outcomes: Vec<Outcome>,
}

#[derive(Debug, Default)]
struct Lane {
    /// By priority.
    queued: [VecDeque<Intent>; 3],
    in_flight: usize,
}

#[derive(Debug, Default)]
struct Namespace {
    lanes: Vec<(&'static str, Lane)>,
    in_flight: usize,
    last_turn: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    namespaces: HashMap<String, Namespace>,
    targets: HashMap<Target, Tracked>,
    in_flight: usize,
    turns: u64,
    last_start: Option<Instant>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Backlog {
    pub(crate) queued: usize,
    pub(crate) in_flight: usize,
    pub(crate) failing: usize,
}

impl Namespace {
    fn lane(&mut self, kind: &'static str) -> &mut Lane {
        let index = self.lanes.iter().position(|(found, _)| *found == kind).unwrap_or_else(|| {
            self.lanes.push((kind, Lane::default()));
            self.lanes.len() - 1
        });
        &mut self.lanes[index].1
    }

    /// The most urgent lane that may start a write, and of equals the least busy.
    fn best_lane(&self, is_crowded: bool) -> Option<(Priority, usize, &'static str)> {
        let has_room = self.in_flight < if is_crowded { 1 } else { MOST_IN_A_NAMESPACE };
        let head = |(kind, lane): &(&'static str, Lane)| {
            let priority = lane.queued.iter().find_map(VecDeque::front)?.write.priority;
            let may_start = match priority {
                Priority::NodeSafety => lane.in_flight < 2 * MOST_IN_A_LANE,
                _ => has_room && lane.in_flight < MOST_IN_A_LANE,
            };
            may_start.then_some((priority, lane.in_flight, *kind))
        };
        self.lanes.iter().filter_map(head).min()
    }
}

impl Queue {
    pub(crate) fn outcome(&self, target: &Target, purpose: &str) -> Option<&Outcome> {
        self.targets.get(target)?.outcomes.iter().find(|outcome| outcome.purpose == purpose)
    }

    /// Of a write that was worked out from the same.
    pub(crate) fn outcome_of(&self, write: &Write) -> Option<&Outcome> {
        self.outcome(&write.target, write.purpose).filter(|outcome| outcome.basis == write.basis)
    }

    /// The purpose of the target's write that is queued or in flight.
    pub(crate) fn current(&self, target: &Target) -> Option<&'static str> {
        Some(self.targets.get(target)?.current?.0)
    }

    pub(crate) fn is_backing_off(&self, write: &Write, now: Instant) -> bool {
        self.outcome_of(write).is_some_and(|outcome| now < outcome.next_try)
    }

    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.in_flight > 0 && self.last_start.is_some_and(|started| now < started + LULL)
    }

    /// A more urgent write takes the place of one that is still queued.
    pub(super) fn is_free_for(&self, write: &Write) -> bool {
        match self.targets.get(&write.target).and_then(|tracked| tracked.current) {
            Some((_, Progress::Queued(priority))) => write.priority < priority,
            Some((_, Progress::InFlight(_))) => false,
            None => true,
        }
    }

    /// How many more such writes its lane takes.
    pub(super) fn room_for(&self, write: &Write) -> usize {
        let lanes =
            self.namespaces.get(write.target.namespace()).map_or(&[][..], |found| &found.lanes);
        let lane = lanes.iter().find(|(kind, _)| *kind == write.target.kind);
        let queued = lane.map_or(0, |(_, lane)| lane.queued[write.priority as usize].len());
        if write.target.kind == EVENT { MOST_QUEUED_EVENTS } else { MOST_QUEUED }
            .saturating_sub(queued)
    }

    /// By namespace, the latest time at which a target of this kind began to hang.
    pub(crate) fn hangs(&self, kind: &str, now: Instant) -> HashMap<&str, Instant> {
        let mut all = HashMap::new();
        for (target, tracked) in self.targets.iter().filter(|(target, _)| target.kind == kind) {
            let earlier = tracked.outcomes.iter().filter_map(|outcome| outcome.hanging_since).min();
            let current = match tracked.current {
                Some((_, Progress::InFlight(started))) => {
                    Some(started + SLOW).filter(|at| *at <= now)
                }
                _ => None,
            };
            if let Some(since) = earlier.or(current) {
                let latest = all.entry(target.namespace()).or_insert(since);
                *latest = since.max(*latest);
            }
        }
        all
    }

    /// When each target of this kind last failed. Lost races count only after so many in a row.
    pub(crate) fn failures(&self, kind: &str, races: u32) -> HashMap<&Key, Instant> {
        let counts = |outcome: &&Outcome| {
            outcome
                .error
                .as_ref()
                .is_some_and(|error| !error.is_race() || outcome.failures >= races)
        };
        let of_kind = self.targets.iter().filter(|(target, _)| target.kind == kind);
        let latest = |tracked: &Tracked| {
            tracked.outcomes.iter().filter(counts).map(|outcome| outcome.at).max()
        };
        of_kind.filter_map(|(target, tracked)| Some((&target.key, latest(tracked)?))).collect()
    }

    pub(crate) fn push(&mut self, intent: Intent) {
        let Write { target, purpose, priority, .. } = &intent.write;
        let lane =
            self.namespaces.entry(target.namespace().to_owned()).or_default().lane(target.kind);
        let current = &mut self.targets.entry(target.clone()).or_default().current;
        if let Some((_, Progress::Queued(earlier))) =
            current.replace((purpose, Progress::Queued(*priority)))
        {
            lane.queued[earlier as usize].retain(|queued| queued.write.target != *target);
        }
        lane.queued[*priority as usize].push_back(intent);
    }

    /// The next intent, which is in flight from now.
    pub(crate) fn start(&mut self, now: Instant) -> Option<Intent> {
        let is_crowded = self.in_flight >= MOST_IN_FLIGHT;
        let ready = self
            .namespaces
            .values_mut()
            .filter_map(|found| Some((found.best_lane(is_crowded)?, found)));
        let ((priority, _, kind), namespace) = ready.min_by_key(|((priority, ..), found)| {
            (*priority != Priority::NodeSafety, found.last_turn)
        })?;
        self.turns += 1;
        self.last_start = Some(now);
        self.in_flight += 1;
        namespace.last_turn = self.turns;
        namespace.in_flight += 1;
        let lane = namespace.lane(kind);
        lane.in_flight += 1;
        let intent = lane.queued[priority as usize].pop_front()?;
        let tracked = self.targets.entry(intent.write.target.clone()).or_default();
        tracked.current = Some((intent.write.purpose, Progress::InFlight(now)));
        Some(intent)
    }

    /// `Ok(true)` is a success that the cache may not show.
    pub(crate) fn finish(&mut self, write: &Write, result: Result<bool, WriteError>, now: Instant) {
        self.free_slot(&write.target);
        self.record(write, result, now);
    }

    fn record(&mut self, write: &Write, result: Result<bool, WriteError>, now: Instant) {
        let Some(tracked) = self.targets.get_mut(&write.target) else { return };
        let hung = match tracked.current.take() {
            Some((_, Progress::InFlight(started))) => Some(started + SLOW).filter(|at| *at <= now),
            _ => None,
        };
        let earlier =
            tracked.outcomes.extract_if(.., |outcome| outcome.purpose == write.purpose).next();
        let mut outcome = earlier.unwrap_or_else(|| Outcome {
            error: None,
            at: now,
            failures: 0,
            hanging_since: None,
            purpose: write.purpose,
            basis: 0,
            retry: Retry::default(),
            next_try: now,
        });
        outcome.at = now;
        outcome.basis = write.basis;
        match result {
            Ok(false) => {}
            Err(_) if write.target.kind == EVENT => {}
            Ok(true) => {
                outcome.error = None;
                outcome.hanging_since = None;
                outcome.next_try = now + REST;
                tracked.outcomes.push(outcome);
            }
            Err(error) => {
                // After a race, the cache is as a rule right again within moments.
                let wait = outcome.retry.wait() / if error.is_race() { 10 } else { 1 };
                outcome.next_try = now + wait;
                outcome.failures += 1;
                outcome.hanging_since = outcome.hanging_since.or(hung);
                outcome.error = Some(error);
                tracked.outcomes.push(outcome);
            }
        }
        if tracked.outcomes.is_empty() {
            self.targets.remove(&write.target);
        }
    }

    fn free_slot(&mut self, target: &Target) {
        let Some(namespace) = self.namespaces.get_mut(target.namespace()) else { return };
        self.in_flight -= 1;
        namespace.in_flight -= 1;
        namespace.lane(target.kind).in_flight -= 1;
        let is_idle =
            |lane: &Lane| lane.in_flight == 0 && lane.queued.iter().all(VecDeque::is_empty);
        if namespace.lanes.iter().all(|(_, lane)| is_idle(lane)) {
            self.namespaces.remove(target.namespace());
        }
    }

    fn fail_the_stalled(&mut self, now: Instant) {
        let is_slow = |tracked: &Tracked| matches!(tracked.current, Some((_, Progress::InFlight(started))) if started + SLOW <= now);
        let mut stalled = Vec::new();
        for (target, _) in self.targets.iter().filter(|(_, tracked)| is_slow(tracked)) {
            let Some(namespace) = self.namespaces.get_mut(target.namespace()) else { continue };
            let lane = namespace.lane(target.kind);
            if lane.in_flight < MOST_IN_A_LANE {
                continue;
            }
            let queued = &mut lane.queued[Priority::Work as usize];
            stalled.extend(
                queued
                    .iter()
                    .filter(|intent| intent.write.holds_gpus)
                    .map(|intent| intent.write.clone()),
            );
            queued.retain(|intent| !intent.write.holds_gpus);
        }
        for write in stalled {
            self.record(&write, Err(WriteError::Stalled), now);
        }
    }

    /// Forgets old outcomes. Returns when the next backoff ends.
    pub(crate) fn tidy(&mut self, now: Instant) -> Option<Instant> {
        self.fail_the_stalled(now);
        self.targets.retain(|_, tracked| {
            if tracked.current.is_none() {
                tracked.outcomes.retain(|outcome| now < outcome.next_try + REMEMBERED);
            }
            tracked.current.is_some() || !tracked.outcomes.is_empty()
        });
        let outcomes = self.targets.values().flat_map(|tracked| &tracked.outcomes);
        outcomes
            .filter(|outcome| outcome.error.is_some())
            .map(|outcome| outcome.next_try)
            .filter(|at| *at > now)
            .min()
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let is_failure =
            |outcome: &Outcome| outcome.error.as_ref().is_some_and(|error| !error.is_race());
        let tracked = || self.targets.values();
        Backlog {
            queued: tracked()
                .filter(|found| matches!(found.current, Some((_, Progress::Queued(_)))))
                .count(),
            in_flight: self.in_flight,
            failing: tracked().filter(|found| found.outcomes.iter().any(is_failure)).count(),
        }
    }
}
