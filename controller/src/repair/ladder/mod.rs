//! One repair's next status. It takes one step in a pass, and nothing follows from a step until it is stored.
//!
//! Each phase has its file: `pending`, `draining`, `repairing`, `verifying` and `needs_person`.

mod draining;
mod needs_person;
mod pending;
mod repairing;
mod verifying;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{NodeRepair, NodeRepairStatus, RepairAction, RepairPhase, RepairReason, stored_time},
    duration::{between, brief},
    verdict::Check,
};

use super::{
    Settings, Site,
    budget::Budget,
    drain::Drain,
    history::{self, Cause, History},
    overview::Overview,
    site::remedy,
    ticket,
};

/// For the fence to be set, and for the GPUs' other clients to stop.
const PREPARING: Duration = Duration::from_mins(5);
const MOST_FINDINGS: usize = 16;

const PAUSED: &str = "paused, since much of the fleet has failed at once";
const NO_ROOM: &str = "waiting its turn: as many nodes are out as maxUnavailable allows";
const IS_PARTNER: &str = "waiting while it is another node's partner in a check";
const FAULT_ENDED: &str = "the fault ended before anything was done";

pub(super) struct Ladder<'a, 'o> {
    overview: &'o Overview<'a>,
    settings: &'a Settings,
    pub(super) repair: &'a NodeRepair,
    pub(super) site: &'a Site<'a>,
    history: &'o History<'a>,
    pub(super) cause: Cause,
    /// The gravest comes first.
    faults: Vec<&'a Check>,
    now: Timestamp,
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
            Cause::Schedule => {
                self.status.phase != RepairPhase::NeedsPerson
                    && !history::has_failed_a_check(&self.status)
            }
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
            RepairPhase::Pending => self.start(budget, checking),
            RepairPhase::Draining => self.drain(budget),
            RepairPhase::Repairing => self.act(),
            RepairPhase::Verifying => self.verify(checking),
            RepairPhase::NeedsPerson => self.resume(budget),
            RepairPhase::Succeeded => self.status.completion_time = Some(stored_time(self.now)),
        }
    }

    fn note_findings(&mut self) {
        // A drain that was patient starts over, with the shorter limit.
        let is_first = self.status.findings.is_empty() && !self.faults.is_empty();
        if is_first && self.status.phase == RepairPhase::Draining {
            self.restart_clock();
        }
        let known = &mut self.status.findings;
        for fault in &self.faults {
            let is_it = |known: &Check| known.name == fault.name && known.device == fault.device;
            if known.len() < MOST_FINDINGS && !known.iter().any(is_it) {
                known.push(Check { held_by: None, ..(*fault).clone() });
            }
        }
    }

    fn say(&mut self, message: impl Into<String>) {
        self.status.message = message.into();
    }

    fn restart_clock(&mut self) {
        self.status.since = Some(stored_time(self.now));
        self.status.moving_since = None;
    }

    fn waited(&self) -> Duration {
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

    fn drain_for(&mut self, action: RepairAction, why: &str) {
        self.status.action = Some(action);
        self.enter(RepairPhase::Draining, format!("draining for {action}: {why}"));
    }

    fn begin_verifying(&mut self) {
        self.status.checks.clear();
        self.enter(RepairPhase::Verifying, "waiting for the node to be compliant");
    }

    fn succeed(&mut self, message: impl Into<String>) {
        (self.status.phase, self.status.running) = (RepairPhase::Succeeded, None);
        self.status.completion_time = Some(stored_time(self.now));
        self.say(message);
    }

    fn call_a_person(&mut self, reason: RepairReason, why: &str) {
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
    fn needed(&self) -> Option<RepairAction> {
        let action = remedy(self.faults.first()?);
        Some(if action != RepairAction::Replace && self.has_had_too_many() {
            RepairAction::Drain
        } else {
            action
        })
    }

    /// What takes a person although its finding has ended, as a logged one does with any reboot.
    fn unforgotten(&self) -> Option<RepairAction> {
        let is_meant = self.cause == Cause::Person && history::rollout(self.repair).is_none();
        let mut remedies = self.status.findings.iter().map(remedy);
        if !is_meant && remedies.any(|action| action == RepairAction::Replace) {
            return Some(RepairAction::Replace);
        }
        let is_one_too_many =
            self.cause == Cause::Fault && self.status.steps.is_empty() && self.has_had_too_many();
        is_one_too_many.then_some(RepairAction::Drain)
    }

    /// Why a repair that has taken no step is to wait for another node.
    fn stopped_rollout(&self) -> Option<String> {
        let failed = self.overview.stopped_rollouts.get(history::rollout(self.repair)?)?;
        let (name, node) = (history::name(failed), &failed.spec.node_name);
        (self.status.steps.is_empty() && node != self.site.name()).then(|| {
            format!("its rollout has stopped, since {node} needs a person (NodeRepair {name})")
        })
    }

    /// For the steps that only a person can take.
    fn hand_over(&mut self, action: RepairAction) {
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
}
