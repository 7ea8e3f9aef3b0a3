//! The repairs and checks that the controller makes by itself.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{
        CheckOutcome, NodeRepair, NodeRepairSpec, RepairAction, RepairCheck, RepairMode,
        RepairPhase, names,
    },
    duration::{after, between},
};

use super::{
    Site,
    budget::Budget,
    history::{self, Cause, History},
    overview::Overview,
    settings::every,
    site::remedy,
};
use crate::fleet::suspicion;

/// A node that has been idle for less may be between two jobs.
const IDLE: Duration = Duration::from_secs(10);
/// For a check that could not run.
pub(super) const CHECK_AGAIN: Duration = Duration::from_hours(1);

pub(super) fn is_due(check: &RepairCheck, history: &History<'_>, now: Timestamp) -> bool {
    every(check).is_some_and(|every| {
        history.last_result(&check.name).is_none_or(|last| {
            let period =
                if last.outcome == CheckOutcome::NotRun { every.min(CHECK_AGAIN) } else { every };
            between(last.time.0, now) >= period
        })
    })
}

/// By node: when it last failed a pair whose other node then passed with another.
fn failed_partners<'a>(overview: &Overview<'a>) -> HashMap<&'a str, Timestamp> {
    let mut found = HashMap::new();
    for repair in overview.input.repairs {
        for tries in history::status(repair).checks.windows(2) {
            let (first, second) = (&tries[0], &tries[1]);
            let is_cleared =
                first.outcome == CheckOutcome::Failed && second.outcome == CheckOutcome::Passed;
            if let Some(partner) =
                first.partner.as_deref().filter(|_| is_cleared && first.name == second.name)
            {
                let at = found.entry(partner).or_insert(second.time.0);
                *at = second.time.0.max(*at);
            }
        }
    }
    found
}

/// When the last evidence against a node that passes its agent's checks came up.
fn suspected<'a>(
    overview: &Overview<'a>,
    site: &Site<'a>,
    partners: &HashMap<&str, Timestamp>,
) -> Option<Timestamp> {
    let history = &overview.histories[site.name()];
    // It may have been checked before there were others to compare it with.
    let slow = overview.input.settings.checks.iter().filter_map(|check| {
        let last =
            history.last_result(&check.name).filter(|last| last.outcome == CheckOutcome::Passed)?;
        overview.slowness(&check.name, site, last.bandwidth?)?;
        Some(after(last.time.0, Duration::from_secs(1)))
    });
    let of_jobs = suspicion::condition(&site.node.node)
        .map(|found| history::time(found.last_transition_time.as_ref()));
    slow.chain(of_jobs).chain(partners.get(site.name()).copied()).max()
}

fn repair(
    site: &Site<'_>,
    history: &History<'_>,
    cause: Cause,
    action: RepairAction,
) -> NodeRepair {
    let spec = NodeRepairSpec {
        node_name: site.name().to_owned(),
        action,
        when_idle: cause != Cause::Fault,
    };
    let mut repair = NodeRepair::new(&history.next_name(site.name()), spec);
    repair
        .labels_mut()
        .extend(cause.label().map(|word| (names::CAUSE_LABEL.to_owned(), word.to_owned())));
    repair
}

pub(super) fn repairs<'a>(overview: &Overview<'a>, budget: &mut Budget<'a>) -> Vec<NodeRepair> {
    let (input, settings) = (overview.input, overview.input.settings);
    if settings.mode == RepairMode::Off || overview.is_mass_failure {
        return Vec::new();
    }
    let (mut made, mut checks) = (Vec::new(), Vec::new());
    let partners = failed_partners(overview);
    for (name, site) in input.sites {
        let history = &overview.histories[name];
        // Planned work that waits its turn must not keep a fault waiting.
        let is_planned = |repair: &NodeRepair| {
            repair.phase() == RepairPhase::Pending && Cause::of(repair) != Cause::Fault
        };
        if let Some(fault) = site.faults().first() {
            made.extend(
                history
                    .open()
                    .all(is_planned)
                    .then(|| repair(site, history, Cause::Fault, remedy(fault))),
            );
            continue;
        }
        if settings.checks.is_empty() || history.open().next().is_some() {
            continue;
        }
        if overview.is_new(site) {
            made.push(repair(site, history, Cause::NewNode, RepairAction::Check));
            continue;
        }
        if input.is_work_waiting || !site.is_idle() || !site.is_usable() || site.is_fenced() {
            continue;
        }
        if suspected(overview, site, &partners).is_some_and(|since| !history.has_one_since(since)) {
            checks.push((Cause::Suspect, site, history));
        } else if site.idle_for >= IDLE
            && settings
                .checks
                .iter()
                .any(|check| is_due(check, history, input.now) && overview.applies(check, site))
        {
            checks.push((Cause::Schedule, site, history));
        }
    }
    checks.sort_by_key(|(cause, _, history)| {
        (*cause == Cause::Schedule, history.0.last().map(|last| history::created(last)))
    });
    let allowed = checks.into_iter().take_while(|_| budget.take_for_check());
    made.extend(
        allowed.map(|(cause, site, history)| repair(site, history, cause, RepairAction::Check)),
    );
    made
}
