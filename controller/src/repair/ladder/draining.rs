//! From the fence to a node that is empty enough for its next step.

use std::time::Duration;

use lattice_common::{
    api::{RepairAction, RepairPhase, RepairReason, stored_time},
    duration::between,
};

use super::{FAULT_ENDED, Ladder, NO_ROOM, PAUSED, PREPARING};
use crate::{
    fleet::fence,
    repair::{
        budget::Budget,
        drain::{Drain, Terms},
        history::{self, Cause},
    },
};

impl<'a> Ladder<'a, '_> {
    pub(super) fn drain_now(&self) -> Drain<'a> {
        let is_asked = self.cause == Cause::Person;
        let is_patient = (self.repair.spec.when_idle
            && self.status.steps.is_empty()
            && self.status.findings.is_empty())
            || (self.action() == RepairAction::Check && !is_asked);
        let terms = Terms {
            is_whole: match self.action() {
                RepairAction::Reboot => true,
                RepairAction::Drain | RepairAction::Replace => is_asked,
                RepairAction::Check | RepairAction::Reset => false,
            },
            fenced: history::time(self.status.start_time.as_ref()),
            since: history::time(self.status.since.as_ref()),
            limit: if is_patient {
                self.settings.idle_timeout
            } else {
                self.settings.drain_timeout
            },
            now: self.now,
            is_patient,
        };
        Drain::of(&self.site.work, terms)
    }

    pub(super) fn drain(&mut self, budget: &mut Budget<'a>) {
        let follows_faults = self.cause != Cause::Person && self.status.steps.is_empty();
        if follows_faults {
            let has_ended = self.site.is_proven().then_some(RepairAction::Check);
            self.status.action =
                self.unforgotten().or(self.needed()).or(has_ended).or(self.status.action);
        }
        let action = self.action();
        if action == RepairAction::Check && self.settings.checks.is_empty() {
            return self.begin_verifying();
        }
        // Its work goes on, and must not keep other repairs waiting.
        if action == RepairAction::Check
            && follows_faults
            && self.cause == Cause::Fault
            && !self.site.is_idle()
        {
            return self.succeed(FAULT_ENDED);
        }
        if !self.settings.is_auto() {
            return self.stand_back(action);
        }
        if let Some(why) = self.stopped_rollout().filter(|_| self.status.findings.is_empty()) {
            return self.enter(RepairPhase::Pending, why);
        }
        if self.is_paused() {
            return self.pause();
        }
        self.status.since.get_or_insert(stored_time(self.now));
        if !self.site.is_fenced() {
            if self.waited() > PREPARING && !fence::is_marked(&self.site.node.node) {
                let why = "The node cannot be tainted; see the controller's log, and the chart's repair.mode";
                self.call_a_person(RepairReason::RepairFailed, why);
            }
            return;
        }
        let drain = self.drain_now();
        if drain.is_done() {
            let is_unconfirmed = follows_faults && self.faults.is_empty();
            return self.after_draining(budget, is_unconfirmed);
        }
        let moving_for = if drain.awaits_work() { None } else { Some(self.moving_for()) };
        if drain.is_overdue(moving_for) {
            self.call_a_person(
                RepairReason::DrainBlocked,
                &format!("Pods stay on it; it was {}", drain.describe()),
            );
        } else {
            self.say(drain.describe());
            self.drain = Some(drain);
        }
    }

    fn moving_for(&mut self) -> Duration {
        between(self.status.moving_since.get_or_insert(stored_time(self.now)).0, self.now)
    }

    fn pause(&mut self) {
        // It gives up its turn, so that a person's repair can have it. Its fault keeps work off.
        if self.cause == Cause::Fault && self.status.steps.is_empty() && !self.faults.is_empty() {
            return self.enter(RepairPhase::Pending, PAUSED);
        }
        (self.status.since, self.status.moving_since) = (None, None);
        self.say(PAUSED);
    }

    /// The mode has changed since it began.
    pub(super) fn stand_back(&mut self, action: RepairAction) {
        let obstacle = self.forbidden(action).unwrap_or_default();
        if self.cause == Cause::Person && self.status.steps.is_empty() {
            self.enter(RepairPhase::Pending, format!("it cannot start, since {obstacle}"));
        } else {
            self.advise(action, &obstacle);
        }
    }

    fn after_draining(&mut self, budget: &mut Budget<'a>, is_unconfirmed: bool) {
        let action = self.action();
        if action == RepairAction::Check {
            return self.begin_verifying();
        }
        if matches!(action, RepairAction::Drain | RepairAction::Replace) {
            return self.hand_over(action);
        }
        let unconfirmed =
            is_unconfirmed.then(|| "its agent no longer confirms the fault".to_owned());
        if let Some(obstacle) = self.forbidden(action).or(unconfirmed) {
            if self.moving_for() > self.settings.reboot_timeout {
                return self.advise(action, &obstacle);
            }
            return self.say(format!("drained, but {obstacle}"));
        }
        if !budget.take_to_act(self.site.name()) {
            self.status.moving_since = None;
            return self.say(NO_ROOM);
        }
        self.enter(RepairPhase::Repairing, "stopping the GPUs' other clients");
        if action == RepairAction::Reboot {
            self.order(action, Vec::new());
            self.say("rebooting; waiting for a new boot id");
        }
    }
}
