//! One pass over every node and its repairs.

use std::collections::{BTreeMap, BTreeSet};

use lattice_common::{
    api::{NodeRepair, NodeRepairStatus, RepairMark, RepairPhase, stored_time},
    duration::between,
};

use super::{
    Input, Removal, Site,
    budget::Budget,
    check_pod::Wanted,
    due,
    history::{self, Cause, History},
    ladder::Ladder,
    overview::Overview,
};
use crate::fleet::PodInfo;

/// What is to be written. All but its first three fields follow from statuses that are stored already.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    pub(crate) creations: Vec<NodeRepair>,
    pub(crate) updates: Vec<(&'a NodeRepair, NodeRepairStatus)>,
    /// Each with why.
    pub(crate) deletions: Vec<(&'a NodeRepair, &'static str)>,
    /// The nodes that are to be fenced.
    pub(crate) marks: BTreeMap<&'a str, RepairMark>,
    /// Each with the repair that it is for.
    pub(crate) removals: Vec<(&'a PodInfo, Removal, &'a NodeRepair)>,
    pub(crate) check_pods: Vec<Wanted<'a>>,
    /// Nodes with no fence that are to take no work, and why.
    pub(crate) withheld: BTreeMap<String, &'static str>,
    pub(crate) is_paused: bool,
}

pub(crate) fn plan<'a>(input: &'a Input<'a>) -> Plan<'a> {
    let overview = Overview::new(input);
    let mut plan = Plan { is_paused: overview.is_mass_failure, ..Plan::default() };
    let mut budget = Budget::of(&overview);
    let mut turns = Vec::new();
    for (node, history) in &overview.histories {
        let Some(site) = input.sites.get(node) else {
            plan.tidy_for_missing_node(input, history);
            continue;
        };
        let surplus = history.surplus(input.settings, input.now);
        plan.deletions
            .extend(surplus.into_iter().map(|repair| (repair, "its node has newer records")));
        turns.extend(plan.choose(input, site, history).map(|repair| (repair, site)));
    }
    turns.sort_by_cached_key(|(repair, site)| {
        let waits = repair.phase() == RepairPhase::Pending;
        (waits, site.faults().is_empty(), !site.is_idle(), history::created(repair))
    });

    let mut checking = BTreeSet::new();
    for (repair, site) in &turns {
        if let Some(run) = &history::status(repair).running {
            checking.extend(run.partner.as_deref().into_iter().chain([site.name()]));
        }
    }
    for (repair, site) in turns {
        let mut ladder = Ladder::new(&overview, repair, site);
        if ladder.gives_way() {
            plan.deletions.push((repair, "the check gives way"));
            continue;
        }
        ladder.advance(&mut budget, &mut checking);
        plan.carry_out(input, ladder);
    }
    plan.creations = due::repairs(&overview, &mut budget);
    for site in input.sites.values().filter(|site| overview.is_new(site)) {
        plan.withheld.insert(site.name().to_owned(), "is new, and awaits its checks");
    }
    plan
}

fn mark(repair: &NodeRepair, site: &Site<'_>) -> RepairMark {
    let status = history::status(repair);
    let is_for_fault = Cause::of(repair) == Cause::Fault;
    let earlier = RepairMark::on(&site.node.node).and_then(|mark| mark.fault_since);
    let reported = site.node.member().report.and_then(|report| report.fault_since.clone());
    RepairMark {
        name: history::name(repair).to_owned(),
        action: status.action.unwrap_or(repair.spec.action),
        phase: status.phase,
        order: repair.order().map(|(order, _)| order),
        fault_since: earlier.or(reported).filter(|_| is_for_fault),
        takes_short_jobs: false,
    }
}

impl<'a> Plan<'a> {
    fn update(&mut self, repair: &'a NodeRepair, status: NodeRepairStatus) {
        if repair.status.as_ref() != Some(&status) {
            self.updates.push((repair, status));
        }
    }

    fn say(&mut self, repair: &'a NodeRepair, message: String) {
        self.update(repair, NodeRepairStatus { message, ..history::status(repair).clone() });
    }

    /// Ends it where it stands, with no claim that it succeeded.
    fn close(&mut self, input: &Input<'_>, repair: &'a NodeRepair, why: &str) {
        let mut status = history::status(repair).clone();
        status.message = format!("Closed, since {why}. {}", status.message);
        (status.phase, status.running) = (RepairPhase::NeedsPerson, None);
        status.completion_time = Some(stored_time(input.now));
        self.update(repair, status);
    }

    fn tidy_for_missing_node(&mut self, input: &Input<'_>, history: &History<'a>) {
        for repair in history.0.iter().copied() {
            let is_asked =
                repair.phase() == RepairPhase::Pending && Cause::of(repair) == Cause::Person;
            let last = history::status(repair)
                .completion_time
                .as_ref()
                .map_or(history::created(repair), |time| time.0);
            if (is_asked || !repair.is_open()) && between(last, input.now) > input.settings.window {
                self.deletions.push((repair, "its node is gone"));
            } else if is_asked {
                self.say(
                    repair,
                    format!("{} is not a GPU node of this cluster", repair.spec.node_name),
                );
            } else if repair.is_open() {
                self.close(input, repair, "its Node is gone");
            }
        }
    }

    /// Returns the repair whose turn it is, and deals with the node's others.
    fn choose(
        &mut self,
        input: &Input<'_>,
        site: &'a Site<'a>,
        history: &History<'a>,
    ) -> Option<&'a NodeRepair> {
        let current = history.current();
        if let Some(stopped) = history.needing_a_person() {
            self.marks.insert(site.name(), mark(stopped, site));
        }
        let is_current =
            |repair: &NodeRepair| current.is_some_and(|current| std::ptr::eq(current, repair));
        for repair in history.open().filter(|repair| !is_current(repair)) {
            if let Some(successor) = history.successor(repair) {
                self.close(
                    input,
                    repair,
                    &format!("NodeRepair {} took over", history::name(successor)),
                );
            } else if let Some(first) = current.filter(|_| repair.phase() == RepairPhase::Pending) {
                self.say(
                    repair,
                    format!(
                        "waiting for NodeRepair {}, which is {}",
                        history::name(first),
                        first.phase()
                    ),
                );
            }
        }
        current
    }

    fn carry_out(&mut self, input: &'a Input<'a>, ladder: Ladder<'a, '_>) {
        let Ladder { repair, site, status, drain, cause, .. } = ladder;
        let stored = history::status(repair);
        if history::fences(repair, stored) {
            let takes_short_jobs = site.is_proven()
                && drain.as_ref().is_some_and(super::drain::Drain::is_worth_filling);
            self.marks.insert(site.name(), RepairMark { takes_short_jobs, ..mark(repair, site) });
        }
        if history::fences(repair, &status) && !site.is_fenced() {
            self.withheld.insert(site.name().to_owned(), "is being fenced for a repair");
        }
        let removals = drain.iter().flat_map(super::drain::Drain::removals);
        self.removals.extend(removals.map(|(pod, removal)| (pod, removal, repair)));

        let is_in_doubt = cause == Cause::Schedule && history::has_failed_a_check(&status);
        if is_in_doubt && status.completion_time.is_none() {
            self.withheld.insert(site.name().to_owned(), "has failed a check");
        }
        let gives_way = cause == Cause::Schedule && !is_in_doubt;
        if let Some(partner) =
            status.running.as_ref().and_then(|run| run.partner.clone()).filter(|_| !gives_way)
        {
            self.withheld.insert(partner, "is another node's partner in a check");
        }
        if let Some((run, check)) =
            stored.running.as_ref().and_then(|run| Some((run, input.settings.check(&run.name)?)))
        {
            let partner = run.partner.as_deref().and_then(|partner| input.sites.get(partner));
            for (rank, site) in [site].into_iter().chain(partner).enumerate() {
                self.check_pods.push(Wanted { repair, check, node: site.node, rank, gives_way });
            }
        }
        self.update(repair, status);
    }
}
