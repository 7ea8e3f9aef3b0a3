//! Making room for a job by stopping others, in the narrowest domain that will do.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{
    Admitted, Details, Input, Tenure, Waiting,
    fit::{ANY_SCOPE, FreeCapacity},
    ledger::Holding,
    quota::Usage,
    resources::Resources,
    trial::{Candidates, Setting, Trial},
};

/// So many domains in which room can be made are compared.
const MOST_DOMAINS: usize = 8;

pub(super) struct Preemption<'a> {
    candidates: Candidates<'a>,
    lowest_priority: Option<i32>,
    has_reclaimable: bool,
    /// The UIDs of the jobs that others were backfilled for, and must yield to.
    lenders: HashSet<&'a str>,
}

#[derive(Default)]
struct RoomMade {
    victims: Vec<usize>,
    holding: Holding,
    freed: HashMap<usize, Resources>,
}

impl<'a> Preemption<'a> {
    pub(super) fn new(input: &'a Input<'a>, details: Details<'a>) -> Self {
        let evictable = input.admitted.iter().filter(|job| job.evictable && !job.stopping);
        Self {
            lowest_priority: evictable.map(|job| job.priority).min(),
            has_reclaimable: details.tenures.iter().any(|tenure| tenure.is_reclaimable),
            lenders: details.tenures.iter().filter_map(Tenure::yields_to).collect(),
            candidates: Candidates {
                input,
                details,
                by_site: Vec::new(),
                evicted: vec![false; input.admitted.len()],
                freed: HashMap::new(),
            },
        }
    }

    pub(super) fn can_recall(&self, job: &Waiting<'_>) -> bool {
        self.lenders.contains(job.uid)
    }

    pub(super) fn has_candidates(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        self.lowest_priority
            .is_some_and(|lowest| lowest < job.priority || self.candidates.reclaims(job, usage))
            || (self.has_reclaimable && self.candidates.is_within_guarantee(job, usage))
    }

    fn index(&mut self) {
        let Input { ledger, admitted, .. } = self.candidates.input;
        let mut by_site = vec![Vec::new(); ledger.sites.len()];
        for index in (0..admitted.len()).filter(|index| self.candidates.may_stop(*index)) {
            for (site, _) in ledger.holding(admitted[index].attempt) {
                if by_site[*site].last() != Some(&index) {
                    by_site[*site].push(index);
                }
            }
        }
        self.candidates.by_site = by_site;
    }

    /// Returns false if it is a victim already.
    pub(super) fn evict(&mut self, victim: usize, usage: &mut [Usage]) -> bool {
        let is_new = !std::mem::replace(&mut self.candidates.evicted[victim], true);
        let Admitted { queue, milli, .. } = self.candidates.input.admitted[victim];
        queue.filter(|_| is_new).inspect(|queue| usage[*queue].leaving += milli);
        is_new
    }

    /// The jobs to stop, which is none if enough are stopping already. Their room is kept for `job`.
    pub(super) fn make_room(
        &mut self,
        job: &Waiting<'a>,
        demand: usize,
        mut widest: usize,
        capacity: &mut FreeCapacity<'a>,
        usage: &mut [Usage],
    ) -> Option<Vec<usize>> {
        if self.candidates.by_site.is_empty() {
            self.index();
        }
        let mut all = RoomMade::default();
        // With one pod set, a failure changes nothing.
        let has_others = capacity.pod_sets(demand).nth(1).is_some();
        let before = has_others.then(|| (self.candidates.freed.clone(), usage.to_vec()));
        for demand in capacity.pod_sets(demand) {
            let sites = 0..capacity.ledger.sites.len();
            let allowed: Vec<_> = sites.filter(|site| capacity.allows(demand, *site)).collect();
            let setting = Setting { of: &self.candidates, capacity, usage, job, demand };
            let made = narrowest(setting, &allowed, std::mem::replace(&mut widest, ANY_SCOPE));
            let Some(RoomMade { victims, holding, freed }) = made else {
                capacity.give_back(&all.holding);
                all.victims.iter().for_each(|victim| self.candidates.evicted[*victim] = false);
                if let Some((freed, used)) = before {
                    self.candidates.freed = freed;
                    usage.copy_from_slice(&used);
                }
                return None;
            };
            for (site, allocation) in &holding {
                capacity.take(*site, allocation);
            }
            for (site, room) in freed {
                *self.candidates.freed.entry(site).or_default() += &room;
            }
            for victim in &victims {
                self.evict(*victim, usage);
            }
            all.holding.extend(holding);
            all.victims.extend(victims);
        }
        Some(all.victims)
    }
}

fn narrowest(setting: Setting<'_, '_>, allowed: &[usize], widest: usize) -> Option<RoomMade> {
    let Setting { capacity, demand, .. } = setting;
    let scopes = &capacity.demands[demand].scopes;
    let scopes = &scopes[..=widest.min(scopes.len() - 1)];
    let mut anywhere = Trial::new(setting, allowed);
    // Nobody more is stopped only to keep a gang closer together.
    let as_it_is = anywhere.suffices();
    let within = |level: &Option<usize>| room_made(setting, &anywhere, *level);
    if as_it_is && let Some(made) = scopes.iter().find_map(within) {
        return Some(made);
    }
    if !anywhere.search() {
        return None;
    }
    scopes.iter().find_map(|level| match level {
        Some(_) => in_cheapest_domain(setting, allowed, *level),
        None => room_made(setting, &anywhere, None),
    })
}

fn in_cheapest_domain(
    setting: Setting<'_, '_>,
    allowed: &[usize],
    level: Option<usize>,
) -> Option<RoomMade> {
    let mut domains: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &site in allowed {
        if let Some(domain) = setting.capacity.topology.domain(level, site) {
            domains.entry(domain).or_default().push(site);
        }
    }
    let mut trials: Vec<_> = domains.values().map(|sites| Trial::new(setting, sites)).collect();
    trials.sort_by_key(|trial| Reverse(trial.room_for));
    let cost = |trial: &Trial<'_, '_>| {
        let jobs = || trial.victims.iter().map(|victim| &setting.of.input.admitted[*victim]);
        let milli: i64 = jobs().map(|job| job.milli).sum();
        (trial.victims.len(), jobs().map(|job| job.priority).max(), milli)
    };
    let cleared = trials.into_iter().filter_map(|mut trial| trial.search().then_some(trial));
    room_made(setting, &cleared.take(MOST_DOMAINS).min_by_key(cost)?, level)
}

fn room_made(
    Setting { capacity, demand, .. }: Setting<'_, '_>,
    trial: &Trial<'_, '_>,
    level: Option<usize>,
) -> Option<RoomMade> {
    // The victims' own sites first: what is free elsewhere stays open to others.
    let (near, far): (Vec<_>, Vec<_>) = trial
        .fits
        .iter()
        .map(|(site, fits)| (*site, *fits))
        .partition(|(site, _)| trial.freed.contains_key(site));
    let wanted = &capacity.demands[demand];
    let placement =
        capacity.topology.fill(level, near.into_iter().chain(far), wanted.shape.workers)?;
    let allocation = |(site, workers): (usize, u32)| {
        let total = &capacity.ledger.sites[site].total;
        (site, trial.room(site).allocation(&wanted.need, workers, total))
    };
    Some(RoomMade {
        holding: placement.into_iter().map(allocation).collect(),
        victims: trial.victims.clone(),
        freed: trial.freed.clone(),
    })
}
