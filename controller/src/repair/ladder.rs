//! One repair's next status. It takes one step in a pass, and nothing follows from a step until it is stored.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{
        NodeRepair, NodeRepairStatus, OrderState, RepairAction, RepairMode, RepairPhase,
        RepairReason, RepairStep, stored_time,
    },
    duration::{between, brief},
    verdict::Check,
};

use super::{
    Settings, Site,
    budget::Budget,
    drain::{Drain, Terms},
    history::{self, Cause, History},
    marks,
    overview::Overview,
    site::remedy,
    ticket,
};

/// Time for other nodes' reports to show that a fault is fleet-wide.
const SETTLING: Duration = Duration::from_secs(5);
/// The fewest nodes that make a mass failure.
const LEAST_FLEET: usize = 5;
/// Time for the rest of a rollout to be made, so that its idle nodes go first.
const GATHERING: Duration = Duration::from_secs(10);
/// For the fence to be set, and for the GPUs' other clients to stop.
const PREPARING: Duration = Duration::from_mins(5);
const RESETTING: Duration = Duration::from_mins(10);
pub(super) const CHECK_AGAIN: Duration = Duration::from_hours(1);
const MOST_FINDINGS: usize = 16;

const PAUSED: &str = "paused, since much of the fleet has failed at once";
const NO_ROOM: &str = "waiting its turn: as many nodes are out as maxUnavailable allows";

pub(super) struct Ladder<'a, 'o> {
    pub(super) overview: &'o Overview<'a>,
    pub(super) settings: &'a Settings,
    pub(super) repair: &'a NodeRepair,
    pub(super) site: &'a Site<'a>,
    pub(super) history: &'o History<'a>,
    pub(super) cause: Cause,
    /// The gravest comes first.
    pub(super) faults: Vec<&'a Check>,
    pub(super) now: Timestamp,
    pub(super) status: NodeRepairStatus,
    /// Of a drain that is under way.
    pub(super) drain: Option<Drain<'a>>,
}

impl<'a, 'o> Ladder<'a, 'o> {
    pub(super) fn new(
        overview: &'o Overview<'a>,
        repair: &'a NodeRepair,
        site: &'a Site<'a>,
    ) -> Self {
        Self {
            settings: overview.input.settings,
            history: &overview.histories[site.name()],
            cause: Cause::of(repair),
            faults: site.faults(),
            now: overview.input.now,
            status: history::status(repair).clone(),
            drain: None,
            overview,
            repair,
            site,
        }
    }

    /// Whether it is a check of our own that is to be dropped, since its node has better to do.
    pub(super) fn gives_way(&self) -> bool {
        let may = match self.cause {
            Cause::Schedule => self.status.phase != RepairPhase::NeedsPerson,
            Cause::Suspect => self.status.phase == RepairPhase::Pending,
            _ => false,
        };
        let is_wanted = !self.site.is_idle() || self.overview.input.is_work_waiting;
        may && (is_wanted
            || !self.site.is_usable()
            || !self.settings.is_auto()
            || self.history.open().count() > 1)
    }

    /// `checking` holds the nodes that a check has.
    pub(super) fn advance(&mut self, budget: &mut Budget<'a>, checking: &mut BTreeSet<&'a str>) {
        self.note_findings();
        match self.status.phase {
            RepairPhase::Pending => self.start(budget),
            RepairPhase::Draining => self.drain(budget),
            RepairPhase::Repairing => self.act(),
            RepairPhase::Verifying => self.verify(checking),
            RepairPhase::NeedsPerson => self.resume(budget),
            RepairPhase::Succeeded => self.status.completion_time = Some(stored_time(self.now)),
        }
    }

    fn note_findings(&mut self) {
        let known = &mut self.status.findings;
        for fault in &self.faults {
            let is_it = |known: &Check| known.name == fault.name && known.device == fault.device;
            if known.len() < MOST_FINDINGS && !known.iter().any(is_it) {
                known.push(Check { held_by: None, ..(*fault).clone() });
            }
        }
    }

    pub(super) fn say(&mut self, message: impl Into<String>) {
        self.status.message = message.into();
    }

    pub(super) fn restart_clock(&mut self) {
        self.status.since = Some(stored_time(self.now));
    }

    pub(super) fn waited(&self) -> Duration {
        self.status.since.as_ref().map_or(Duration::ZERO, |since| between(since.0, self.now))
    }

    fn action(&self) -> RepairAction {
        self.status.action.unwrap_or(self.repair.spec.action)
    }

    fn enter(&mut self, phase: RepairPhase, message: impl Into<String>) {
        if self.status.start_time.is_none() {
            self.status.start_time = Some(stored_time(self.now));
            self.status.follows =
                self.history.needing_a_person().map(|other| history::name(other).to_owned());
        }
        if let Some(report) = self.site.report().filter(|_| self.status.gpus.is_empty()) {
            self.status.gpus = report.gpus.iter().map(|gpu| gpu.id.clone()).collect();
        }
        (self.status.phase, self.status.reason, self.status.running) = (phase, None, None);
        self.restart_clock();
        self.say(message);
    }

    pub(super) fn drain_for(&mut self, action: RepairAction, why: &str) {
        self.status.action = Some(action);
        self.enter(RepairPhase::Draining, format!("draining for {action}: {why}"));
    }

    fn begin_verifying(&mut self) {
        self.status.checks.clear();
        self.enter(RepairPhase::Verifying, "waiting for the node to be compliant");
    }

    pub(super) fn succeed(&mut self, message: impl Into<String>) {
        (self.status.phase, self.status.running) = (RepairPhase::Succeeded, None);
        self.status.completion_time = Some(stored_time(self.now));
        self.say(message);
    }

    pub(super) fn call_a_person(&mut self, reason: RepairReason, why: &str) {
        self.enter(RepairPhase::NeedsPerson, "");
        self.status.reason = Some(reason);
        self.say(ticket::text(self.site.name(), why, &self.status, self.settings.is_auto()));
    }

    fn has_had_too_many(&self) -> bool {
        let recent =
            self.history.recent(history::name(self.repair), self.settings.window, self.now);
        recent >= self.settings.max_repairs
    }

    /// The first step for the faults that the node has now.
    pub(super) fn needed(&self) -> Option<RepairAction> {
        let action = remedy(self.faults.first()?);
        Some(if action != RepairAction::Replace && self.has_had_too_many() {
            RepairAction::Drain
        } else {
            action
        })
    }

    /// For the steps that only a person can take.
    pub(super) fn hand_over(&mut self, action: RepairAction) {
        self.status.action = Some(action);
        if action == RepairAction::Replace {
            self.call_a_person(RepairReason::NeedsReplacement, "A part must be replaced");
        } else if self.cause == Cause::Person && self.repair.spec.action == RepairAction::Drain {
            self.call_a_person(RepairReason::Drained, "It is drained, as asked");
        } else if self.cause != Cause::Person && self.has_had_too_many() {
            let (most, window) = (self.settings.max_repairs, brief(self.settings.window));
            let why = format!(
                "It has a fault again, after the {most} repairs in {window} that maxRepairs allows"
            );
            self.call_a_person(RepairReason::TooManyRepairs, &why);
        } else {
            self.call_a_person(RepairReason::NeedsInspection, "No reset or reboot mends this");
        }
    }

    /// Why the action cannot be taken without a person, however long we wait for other repairs.
    fn forbidden(&self, action: RepairAction) -> Option<String> {
        if !self.settings.is_auto() {
            return Some(format!("repair.mode is {} in the LatticeCluster", self.settings.mode));
        }
        self.site
            .agents_obstacle()
            .filter(|_| matches!(action, RepairAction::Reset | RepairAction::Reboot))
    }

    fn advise(&mut self, action: RepairAction, obstacle: &str) {
        self.status.action = Some(action);
        // With no fault to end, a node is compliant although its reboot was never done.
        let reason = if self.status.findings.is_empty() {
            RepairReason::RepairFailed
        } else {
            RepairReason::NotAllowed
        };
        self.call_a_person(reason, &format!("Its {action} is left to you, since {obstacle}"));
    }

    /// A person may repair the very nodes that failed together, which is how such a failure ends.
    fn is_paused(&self) -> bool {
        let is_meant = self.cause == Cause::Person && !self.site.is_proven();
        self.overview.is_mass_failure && !is_meant
    }

    fn start(&mut self, budget: &mut Budget<'a>) {
        let age = between(history::created(self.repair), self.now);
        match self.cause {
            Cause::Fault if self.site.is_proven() => {
                self.succeed("the fault ended before anything was done");
            }
            _ if self.is_paused() => self.say(PAUSED),
            Cause::Fault if age < SETTLING && self.overview.input.sites.len() >= LEAST_FLEET => {}
            Cause::Fault => self.start_for_fault(budget),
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
        let failed =
            history::rollout(self.repair).and_then(|id| self.overview.stopped_rollouts.get(id));
        if let Some(obstacle) = self.forbidden(spec.action) {
            return self.say(format!("it cannot start, since {obstacle}"));
        }
        if let Some(failed) = failed {
            let (name, node) = (history::name(failed), &failed.spec.node_name);
            return self.say(format!(
                "its rollout has stopped, since {node} needs a person (NodeRepair {name})"
            ));
        }
        if spec.when_idle && !self.site.is_idle() && age < GATHERING {
            return self.say("waiting for the node to be idle");
        }
        let is_out = !self.faults.is_empty() || self.history.needing_a_person().is_some();
        if if is_out { budget.take_sick(node) } else { budget.take_healthy(node) } {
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

    fn drain_now(&self) -> Drain<'a> {
        let is_asked = self.cause == Cause::Person;
        let is_patient =
            (self.repair.spec.when_idle && self.status.steps.is_empty() && self.faults.is_empty())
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

    fn drain(&mut self, budget: &mut Budget<'a>) {
        let follows_faults = self.cause != Cause::Person && self.status.steps.is_empty();
        if follows_faults {
            let has_ended = self.site.is_proven().then_some(RepairAction::Check);
            self.status.action = self.needed().or(has_ended).or(self.status.action);
        }
        let action = self.action();
        if action == RepairAction::Check && self.settings.checks.is_empty() {
            return self.begin_verifying();
        }
        if !self.settings.is_auto() {
            return self.stand_back(action);
        }
        if self.is_paused() {
            self.status.since = None;
            return self.say(PAUSED);
        }
        self.status.since.get_or_insert(stored_time(self.now));
        if !self.site.is_fenced() {
            if self.waited() > PREPARING {
                let why = "The node cannot be tainted; see the controller's log, and the chart's repair.mode";
                self.call_a_person(RepairReason::RepairFailed, why);
            }
            return;
        }
        let drain = self.drain_now();
        if drain.is_done() {
            let is_unconfirmed = follows_faults && self.faults.is_empty();
            self.after_draining(budget, is_unconfirmed);
        } else if drain.is_overdue() {
            self.call_a_person(
                RepairReason::DrainBlocked,
                &format!("Pods stay on it; it was {}", drain.describe()),
            );
        } else {
            self.say(drain.describe());
            self.drain = Some(drain);
        }
    }

    /// The mode has changed since it began.
    fn stand_back(&mut self, action: RepairAction) {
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
            if self.waited() > self.settings.drain_timeout + PREPARING {
                return self.advise(action, &obstacle);
            }
            return self.say(format!("drained, but {obstacle}"));
        }
        if !budget.take_to_act(self.site.name()) {
            return self.say(NO_ROOM);
        }
        self.enter(RepairPhase::Repairing, "stopping the GPUs' other clients");
        if action == RepairAction::Reboot {
            self.order(action, Vec::new());
            self.say("rebooting; waiting for a new boot id");
        }
    }

    fn order(&mut self, action: RepairAction, gpus: Vec<String>) {
        let boot_id =
            self.site.node.member().report.map(|report| report.boot_id.clone()).unwrap_or_default();
        self.status.steps.push(RepairStep {
            action,
            time: stored_time(self.now),
            boot_id,
            gpus,
            outcome: None,
        });
        self.restart_clock();
    }

    /// Those that findings name, or all if one names none.
    fn gpus_to_reset(&self) -> Vec<String> {
        let findings =
            self.status.findings.iter().filter(|finding| remedy(finding) == RepairAction::Reset);
        let named: Option<BTreeSet<_>> =
            findings.map(|finding| Some(&finding.gpu.as_ref()?.address)).collect();
        let all = || self.status.gpus.iter().map(|gpu| &gpu.address).collect();
        named.filter(|named| !named.is_empty()).unwrap_or_else(all).into_iter().cloned().collect()
    }

    fn prepare_reset(&mut self) {
        let busy = (!self.site.is_idle()).then(|| "a pod has come to hold its GPUs".to_owned());
        let obstacle =
            marks::running_client(self.site).or(busy).or(self.forbidden(RepairAction::Reset));
        match obstacle {
            _ if !self.settings.is_auto() => self.stand_back(RepairAction::Reset),
            None => {
                let gpus = self.gpus_to_reset();
                self.say(format!("resetting {}", gpus.join(", ")));
                self.order(RepairAction::Reset, gpus);
            }
            Some(obstacle) if self.waited() > PREPARING => {
                self.order(RepairAction::Reset, Vec::new());
                self.fail_step(&format!("not tried: {obstacle}"));
            }
            Some(obstacle) => self.say(format!("waiting to reset: {obstacle}")),
        }
    }

    fn act(&mut self) {
        let Some((order, step)) = self.repair.order() else { return self.prepare_reset() };
        let report = self.site.report();
        let answer =
            report.and_then(|report| report.repair.as_ref()).filter(|answer| answer.order == order);
        let is_reset = step.action == RepairAction::Reset;
        let limit = if is_reset { RESETTING } else { self.settings.reboot_timeout };
        if report.is_some_and(|report| report.boot_id != step.boot_id) {
            self.end_step("it came back with a new boot id");
            return self.begin_verifying();
        }
        match answer.map(|answer| (answer.state, &answer.message)) {
            Some((OrderState::Failed, why)) => self.fail_step(why),
            Some((OrderState::Done, _)) if is_reset => {
                self.end_step("done");
                self.begin_verifying();
            }
            _ if self.waited() > limit => {
                let awaited = if is_reset { "answer" } else { "new boot id" };
                self.fail_step(&format!("no {awaited} within {}", brief(limit)));
            }
            _ => {}
        }
    }

    fn end_step(&mut self, outcome: &str) {
        if let Some(step) = self.status.steps.last_mut() {
            step.outcome = Some(outcome.to_owned());
        }
    }

    /// A reset becomes a reboot, and a reboot needs a person.
    pub(super) fn fail_step(&mut self, why: &str) {
        self.end_step(why);
        if self.status.steps.iter().any(|step| step.action == RepairAction::Reboot) {
            self.call_a_person(RepairReason::RepairFailed, "A reboot did not mend it");
        } else {
            self.drain_for(RepairAction::Reboot, &format!("the reset did not mend it ({why})"));
        }
    }

    /// Some reasons pass by themselves. A repair that failed, and a part to replace, do not.
    fn resume(&mut self, budget: &mut Budget<'a>) {
        let is_proven = self.site.is_proven();
        let is_edited = || self.status.checks_digest != Some(self.settings.checks_digest());
        let (action, why) = match self.status.reason {
            _ if self.is_paused() => return,
            Some(RepairReason::NotAllowed)
                if !self.faults.is_empty() && self.forbidden(self.action()).is_none() =>
            {
                (self.action(), "it is allowed now")
            }
            Some(
                RepairReason::NotAllowed
                | RepairReason::NeedsInspection
                | RepairReason::NotCompliant,
            ) if is_proven => (RepairAction::Check, "the node is compliant again"),
            Some(RepairReason::NotCompliant)
                if !self.faults.is_empty() && self.settings.is_auto() =>
            {
                (RepairAction::Check, "the node has a fault")
            }
            Some(RepairReason::CheckNotRun)
                if is_proven && (self.waited() > CHECK_AGAIN || is_edited()) =>
            {
                (RepairAction::Check, "its checks are tried again")
            }
            Some(RepairReason::DrainBlocked) if self.drain_now().is_done() => {
                (self.action(), "its pods are gone")
            }
            _ => return,
        };
        if self.cause == Cause::NewNode || budget.take_sick(self.site.name()) {
            self.drain_for(action, why);
        }
    }
}
