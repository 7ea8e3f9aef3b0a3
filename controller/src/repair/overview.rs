//! All that a plan is made from, and what it says of the fleet as a whole.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use jiff::Timestamp;
use lattice_common::api::{CheckOutcome, NodeRepair, RepairCheck, RepairPhase, RepairReason};

use super::{
    Settings, Site,
    check_pod::PodState,
    history::{self, History},
};

/// A node is slow below this share of the median of its like.
const SLOW: f64 = 0.8;
const LEAST_COMPARED: usize = 3;

pub(crate) struct Input<'a> {
    pub(crate) settings: &'a Settings,
    /// Every GPU node.
    pub(crate) sites: &'a BTreeMap<&'a str, Site<'a>>,
    pub(crate) repairs: &'a [Rc<NodeRepair>],
    /// Of the check's pod of this name.
    pub(crate) pod: &'a dyn Fn(&str) -> PodState,
    /// Whether a write that starts it may be on its way.
    pub(crate) is_starting: &'a dyn Fn(&NodeRepair) -> bool,
    /// Nodes that have joined since then are new.
    pub(crate) checks_since: Option<Timestamp>,
    /// A GPU pod that our planner does not place has found no node.
    pub(crate) is_work_waiting: bool,
    pub(crate) now: Timestamp,
}

/// A check's name, and a class of nodes.
type Comparison<'a> = (&'a str, (Option<&'a str>, u32));

pub(super) struct Overview<'a> {
    pub(super) input: &'a Input<'a>,
    /// Every GPU node has one, and so has any other name that a repair gives.
    pub(super) histories: BTreeMap<&'a str, History<'a>>,
    pub(super) is_mass_failure: bool,
    /// By rollout: a repair of it that needs a person.
    pub(super) stopped_rollouts: HashMap<&'a str, &'a NodeRepair>,
    /// Each node's last that passed, from the lowest.
    bandwidths: HashMap<Comparison<'a>, Vec<f64>>,
}

impl<'a> Overview<'a> {
    pub(super) fn new(input: &'a Input<'a>) -> Self {
        let mut histories: BTreeMap<_, History<'_>> =
            input.sites.keys().map(|name| (*name, History::default())).collect();
        for repair in input.repairs {
            histories.entry(repair.spec.node_name.as_str()).or_default().0.push(&**repair);
        }
        histories.values_mut().for_each(History::sort);

        // It may have been taken over by one that failed too.
        let failure = |repair: &'a Rc<NodeRepair>| {
            let id =
                history::rollout(repair).filter(|_| repair.phase() == RepairPhase::NeedsPerson)?;
            let stopped = histories[repair.spec.node_name.as_str()].needing_a_person()?;
            (history::status(repair).reason != Some(RepairReason::Drained)).then_some((id, stopped))
        };
        let stopped_rollouts = input.repairs.iter().filter_map(failure).collect();

        let mut bandwidths: HashMap<_, Vec<_>> = HashMap::new();
        for check in &input.settings.checks {
            for (name, site) in input.sites {
                let last = histories[name].last_result(&check.name);
                let passed = last.filter(|result| result.outcome == CheckOutcome::Passed);
                if let Some(bandwidth) = passed.and_then(|result| result.bandwidth) {
                    bandwidths
                        .entry((check.name.as_str(), site.class()))
                        .or_default()
                        .push(bandwidth);
                }
            }
        }
        for all in bandwidths.values_mut() {
            all.sort_by(f64::total_cmp);
        }
        let is_mass_failure = input.sites.values().any(|site| site.node.is_in_mass_failure);
        Self { input, histories, is_mass_failure, stopped_rollouts, bandwidths }
    }

    /// Says so, if this is clearly below what nodes like it reach.
    pub(super) fn slowness(
        &self,
        check: &'a str,
        site: &Site<'a>,
        bandwidth: f64,
    ) -> Option<String> {
        let all = self
            .bandwidths
            .get(&(check, site.class()))
            .filter(|all| all.len() >= LEAST_COMPARED)?;
        let median = all[all.len() / 2];
        (bandwidth < SLOW * median).then(|| {
            format!("{bandwidth} GB/s is slower than the {median} GB/s that nodes like it reach")
        })
    }

    pub(super) fn like_nodes(
        &self,
        site: &Site<'a>,
    ) -> impl Iterator<Item = &'a Site<'a>> + use<'a> {
        let (name, class) = (site.name(), site.class());
        self.input
            .sites
            .values()
            .filter(move |other| other.name() != name && other.class() == class)
    }

    /// A node with no like can be in no pair.
    pub(super) fn applies(&self, check: &RepairCheck, site: &Site<'a>) -> bool {
        !check.pair || self.like_nodes(site).next().is_some()
    }

    /// It has joined since checks were set, and no repair has taken it in hand.
    pub(super) fn is_new(&self, site: &Site<'_>) -> bool {
        let has_begun = |repair: &&NodeRepair| {
            history::created(repair) >= site.created()
                && history::status(repair).start_time.is_some()
        };
        !self.input.settings.checks.is_empty()
            && self.input.checks_since.is_some_and(|since| site.created() >= since)
            && !self.histories[site.name()].0.iter().any(has_begun)
    }

    pub(super) fn has_passed(&self, node: &str, check: &str) -> bool {
        let last = self.histories.get(node).and_then(|history| history.last_result(check));
        last.is_some_and(|result| result.outcome == CheckOutcome::Passed)
    }
}
