//! Ordering a reset or a reboot, and hearing how it went.

use std::{collections::BTreeSet, time::Duration};

use lattice_common::{
    api::{OrderState, RepairAction, RepairReason, RepairStep, stored_time},
    duration::brief,
};

use super::{Ladder, PREPARING};
use crate::repair::{marks, site::remedy};

const RESETTING: Duration = Duration::from_mins(10);

impl Ladder<'_, '_> {
    pub(super) fn order(&mut self, action: RepairAction, gpus: Vec<String>) {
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
        if !self.settings.is_auto() {
            return self.stand_back(RepairAction::Reset);
        }
        let busy = (!self.site.is_idle()).then(|| "a pod has come to hold its GPUs".to_owned());
        if let Some(obstacle) = busy.or(self.forbidden(RepairAction::Reset)) {
            return self.drain_for(RepairAction::Reset, &obstacle);
        }
        match marks::running_client(self.site) {
            None => {
                let gpus = self.gpus_to_reset();
                self.say(format!("resetting {}", gpus.join(", ")));
                self.order(RepairAction::Reset, gpus);
            }
            Some(client) if self.waited() > PREPARING => {
                self.order(RepairAction::Reset, Vec::new());
                self.fail_step(&format!("not tried: {client}"));
            }
            Some(client) => self.say(format!("waiting to reset: {client}")),
        }
    }

    pub(super) fn act(&mut self) {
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
}
