//! When a repair that waits for a person goes on without one.

use lattice_common::api::{RepairAction, RepairReason};

use super::Ladder;
use crate::repair::{budget::Budget, due::CHECK_AGAIN, history::Cause};

impl<'a> Ladder<'a, '_> {
    /// Some reasons pass by themselves. A repair that failed, and a part to replace, do not.
    pub(super) fn resume(&mut self, budget: &mut Budget<'a>) {
        let (is_proven, is_auto) = (self.site.is_proven(), self.settings.is_auto());
        let can_be_mended = self.needed().is_some_and(|action| {
            matches!(action, RepairAction::Reset | RepairAction::Reboot)
                && self.forbidden(action).is_none()
        });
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
            Some(RepairReason::NotCompliant) if !self.faults.is_empty() && is_auto => {
                (RepairAction::Check, "the node has a fault")
            }
            Some(RepairReason::NeedsInspection | RepairReason::CheckNotRun) if can_be_mended => {
                (RepairAction::Check, "the node has another fault")
            }
            Some(RepairReason::CheckNotRun)
                if is_auto && is_proven && (self.waited() > CHECK_AGAIN || is_edited()) =>
            {
                (RepairAction::Check, "its checks are tried again")
            }
            Some(RepairReason::DrainBlocked) if is_auto && self.drain_now().is_done() => {
                (self.action(), "its pods are gone")
            }
            _ => return,
        };
        let is_free = self.cause == Cause::NewNode && self.status.steps.is_empty();
        if is_free || budget.take_sick(self.site.name()) {
            self.drain_for(action, why);
        }
    }
}
