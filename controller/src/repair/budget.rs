//! `maxUnavailable`, counted afresh from what is stored.
//!
//! Repairing a sick node takes nothing out of service, so it waits only for other repairs. Taking
//! a healthy node also waits for those that are sick or need a person.

use std::collections::BTreeSet;

use lattice_common::api::{NodeRepair, RepairPhase};

use super::{
    history::{self, Cause},
    overview::Overview,
};
use crate::fleet::fence;

/// Each set holds the next.
#[derive(Default)]
pub(super) struct Budget<'a> {
    limit: usize,
    /// Fenced, or sick.
    out: BTreeSet<&'a str>,
    /// Being drained, repaired or verified. One that only waits for its work to end is not.
    in_repair: BTreeSet<&'a str>,
    /// Reset or rebooted, and not back yet.
    acted_on: BTreeSet<&'a str>,
    scheduled_checks: usize,
}

fn take<'a>(set: &mut BTreeSet<&'a str>, node: &'a str, limit: usize) -> bool {
    set.contains(node) || (set.len() < limit && set.insert(node))
}

impl<'a> Budget<'a> {
    pub(super) fn of(overview: &Overview<'a>) -> Self {
        let input = overview.input;
        let mut budget = Self { limit: input.settings.max_unavailable, ..Self::default() };
        for (name, site) in input.sites {
            let history = &overview.histories[name];
            history.open().for_each(|repair| budget.count(name, repair, overview));
            let is_wanted =
                history.open().any(|repair| history::fences(repair, history::status(repair)));
            let is_returning = fence::has_our_taint(&site.node.node) && !is_wanted;
            if is_returning {
                budget.in_repair.insert(name);
            }
            if is_returning || !site.faults().is_empty() {
                budget.out.insert(name);
            }
        }
        budget
    }

    fn count(&mut self, node: &'a str, repair: &NodeRepair, overview: &Overview<'_>) {
        let (status, cause) = (history::status(repair), Cause::of(repair));
        let (has_acted, is_starting) =
            (!status.steps.is_empty(), (overview.input.is_starting)(repair));
        let (is_in_repair, is_acted_on) = match status.phase {
            RepairPhase::NeedsPerson => (is_starting, false),
            RepairPhase::Repairing => (true, true),
            _ if cause == Cause::Schedule => {
                self.scheduled_checks += 1;
                return;
            }
            // It was never in service.
            _ if cause == Cause::NewNode && !has_acted => return,
            RepairPhase::Pending | RepairPhase::Succeeded if !is_starting => return,
            RepairPhase::Draining => {
                (!repair.spec.when_idle || has_acted || is_starting, is_starting)
            }
            _ => (true, has_acted),
        };
        self.out.insert(node);
        self.in_repair.extend(is_in_repair.then_some(node));
        self.acted_on.extend(is_acted_on.then_some(node));
    }

    pub(super) fn take_sick(&mut self, node: &'a str) -> bool {
        take(&mut self.in_repair, node, self.limit)
    }

    pub(super) fn take_healthy(&mut self, node: &'a str) -> bool {
        take(&mut self.out, node, self.limit) && self.take_sick(node)
    }

    pub(super) fn take_to_act(&mut self, node: &'a str) -> bool {
        self.take_sick(node) && take(&mut self.acted_on, node, self.limit)
    }

    /// So a check that fails everywhere fences no more than the budget.
    pub(super) fn take_for_check(&mut self) -> bool {
        let has_room = self.out.len() + self.scheduled_checks < self.limit;
        self.scheduled_checks += usize::from(has_room);
        has_room
    }
}
