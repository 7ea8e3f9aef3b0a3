//! When a repair may begin.

use std::{collections::BTreeSet, time::Duration};

use lattice_common::{
    api::{RepairAction, RepairMode},
    duration::between,
};

use super::{FAULT_ENDED, IS_PARTNER, Ladder, NO_ROOM, PAUSED};
use crate::repair::{
    budget::Budget,
    history::{self, Cause},
};

/// Time for other nodes' reports to show that a fault is fleet-wide.
const SETTLING: Duration = Duration::from_secs(5);
/// The fewest nodes that make a mass failure.
const LEAST_FLEET: usize = 5;
/// Time for the rest of a rollout to be made, so that its idle nodes go first.
const GATHERING: Duration = Duration::from_secs(10);

impl<'a> Ladder<'a, '_> {
    pub(super) fn start(&mut self, budget: &mut Budget<'a>, checking: &BTreeSet<&str>) {
        let age = between(history::created(self.repair), self.now);
        match self.cause {
            Cause::Fault if self.site.is_proven() => match self.unforgotten() {
                Some(action) => self.hand_over(action),
                None => self.succeed(FAULT_ENDED),
            },
            _ if self.is_paused() => self.say(PAUSED),
            Cause::Fault if age < SETTLING && self.overview.input.sites.len() >= LEAST_FLEET => {}
            Cause::Fault => self.start_for_fault(budget),
            _ if checking.contains(self.site.name()) => self.say(IS_PARTNER),
            Cause::Schedule => self.begin_verifying(),
            Cause::NewNode => self.drain_for(RepairAction::Check, "the node is new"),
            Cause::Person | Cause::Suspect => self.start_as_planned(budget, age),
        }
    }

    fn start_for_fault(&mut self, budget: &mut Budget<'a>) {
        let Some((action, fault)) = self.needed().zip(self.faults.first().copied()) else {
            return self.say("waiting for its agent to confirm the fault, or its end");
        };
        let takes_a_person = matches!(action, RepairAction::Drain | RepairAction::Replace);
        if self.settings.mode == RepairMode::Off {
            self.say("repair.mode is off in the LatticeCluster");
        } else if takes_a_person && (self.site.is_idle() || !self.settings.is_auto()) {
            self.hand_over(action);
        } else if let Some(obstacle) = self.forbidden(action) {
            self.advise(action, &obstacle);
        } else if budget.take_sick(self.site.name()) {
            self.drain_for(action, &fault.problem());
        } else {
            self.say(NO_ROOM);
        }
    }

    fn start_as_planned(&mut self, budget: &mut Budget<'a>, age: Duration) {
        let (spec, node) = (&self.repair.spec, self.site.name());
        if let Some(obstacle) = self.forbidden(spec.action) {
            return self.say(format!("it cannot start, since {obstacle}"));
        }
        if let Some(why) = self.stopped_rollout() {
            return self.say(why);
        }
        if spec.when_idle && !self.site.is_idle() && age < GATHERING {
            return self.say("waiting for the node to be idle");
        }
        let is_out = !self.faults.is_empty() || self.history.needing_a_person().is_some();
        let has_room = if is_out { budget.take_sick(node) } else { budget.take_healthy(node) };
        if has_room {
            let why = if self.cause == Cause::Person {
                "it was asked for"
            } else {
                "the node is suspect"
            };
            self.drain_for(spec.action, why);
        } else {
            self.say(NO_ROOM);
        }
    }
}
