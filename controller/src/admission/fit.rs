//! Placing a gang on what is free now.
//!
//! For each selection of nodes, those with a free GPU are kept sorted by how much is free. So a
//! placement looks at few nodes, and takes the fullest, which leaves whole nodes for large gangs.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use super::{
    Ledger, Policy, Shape,
    ledger::Holding,
    resources::{CPU, MEMORY, PODS, Requests, Resources},
    topology::{Assignment, Topology},
};

/// A ranking by load looks no further than this.
const MOST_RANKED: usize = 256;

/// So many selections are matched with every node in one go, and the others as they are needed.
const JUDGED_AT_ONCE: usize = 4;

/// No limit on how far a gang may spread, beyond its own.
pub(super) const ANY_SCOPE: usize = usize::MAX;

#[derive(Default)]
pub(super) struct Placed {
    pub(super) sites: Assignment,
    pub(super) holding: Holding,
}

/// A shape, in the ledger's terms.
pub(super) struct PodSetRequest<'a> {
    pub(super) shape: &'a Shape,
    pub(super) need: Requests,
    selection: usize,
    /// The demands of its gang's other pod sets.
    others: Range<usize>,
    /// The levels within which it may be placed, narrowest first.
    pub(super) scopes: Vec<Option<usize>>,
    /// So many of those have no room. Nothing is freed during a pass, so that stays true.
    full_scopes: usize,
}

struct Selection<'a> {
    shape: &'a Shape,
    resource: usize,
    by_cards: bool,
    /// By site, filled as needed.
    allows: Vec<Option<bool>>,
    /// Free amount, rank in the topology, and site.
    open: Option<BTreeSet<(i64, usize, usize)>>,
}

pub(super) struct FreeCapacity<'a> {
    pub(super) ledger: &'a Ledger<'a>,
    pub(super) demands: Vec<PodSetRequest<'a>>,
    free: Vec<Resources>,
    pub(super) topology: Topology<'a>,
    selections: Vec<Selection<'a>>,
    /// Where each site is in the selections' sets.
    entries: Vec<Vec<(usize, i64)>>,
    /// The least that any demand needs. A site with less is of no use to anyone.
    least: [(usize, i64); 3],
}

impl Selection<'_> {
    fn allows(&mut self, ledger: &Ledger<'_>, index: usize) -> bool {
        if self.allows.is_empty() {
            self.allows.resize(ledger.sites.len(), None);
        }
        let site = &ledger.sites[index];
        *self.allows[index].get_or_insert_with(|| {
            site.unfit_for(self.shape).is_none() && self.shape.mismatch(site).is_none()
        })
    }

    fn amount(&self, room: &Resources) -> i64 {
        if self.by_cards {
            room.cards
                .iter()
                .filter(|card| card.slots > 0 && card.cores > 0)
                .map(|card| card.memory.max(0))
                .sum()
        } else {
            room.get(self.resource)
        }
    }
}

impl PodSetRequest<'_> {
    /// How many of `wanted` workers a room takes. A volume can require that it take all or none.
    pub(super) fn fits(&self, room: &Resources, wanted: u32, total: &Resources) -> u32 {
        let fits = room.fits(&self.need, wanted, total);
        if self.shape.one_node && fits < self.shape.workers { 0 } else { fits }
    }
}

impl<'a> FreeCapacity<'a> {
    pub(super) fn new(ledger: &'a Ledger<'a>, shapes: &[&'a Shape], policy: &'a Policy) -> Self {
        let mut topology = Topology::new(ledger, policy);
        let (mut selections, mut numbers) = (Vec::new(), HashMap::new());
        let mut demand = |shape: &'a Shape| {
            let need = ledger.need(shape);
            let selection = *numbers.entry(shape.selection_key).or_insert_with(|| {
                let resource = ledger.known_resource(&shape.scarce_resource());
                selections.push(Selection {
                    shape,
                    resource,
                    by_cards: need.cards.is_some(),
                    allows: Vec::new(),
                    open: None,
                });
                selections.len() - 1
            });
            PodSetRequest {
                shape,
                need,
                selection,
                others: 0..0,
                scopes: topology.scopes(ledger, shape),
                full_scopes: 0,
            }
        };
        let mut demands: Vec<_> = shapes.iter().copied().map(&mut demand).collect();
        for (number, shape) in shapes.iter().enumerate() {
            let first = demands.len();
            demands.extend(shape.pod_sets().skip(1).map(&mut demand));
            demands[number].others = first..demands.len();
        }
        let needed = |demand: &PodSetRequest<'_>, resource| {
            demand
                .need
                .amounts
                .iter()
                .find(|(found, _)| *found == resource)
                .map_or(i64::MIN, |(_, amount)| *amount)
        };
        let least = [CPU, MEMORY, PODS].map(|resource| {
            (resource, demands.iter().map(|demand| needed(demand, resource)).min().unwrap_or(0))
        });
        for index in 0..ledger.sites.len() {
            // While its labels are in the processor's cache, which a large fleet's do not all fit.
            for selection in selections.iter_mut().take(JUDGED_AT_ONCE) {
                selection.allows(ledger, index);
            }
        }
        Self {
            topology,
            free: ledger.sites.iter().map(|site| site.free.clone()).collect(),
            entries: vec![Vec::new(); ledger.sites.len()],
            ledger,
            demands,
            selections,
            least,
        }
    }

    pub(super) fn free(&self, site: usize) -> &Resources {
        &self.free[site]
    }

    /// How much a room has of what nodes are ranked by for this demand.
    pub(super) fn amount(&self, demand: usize, room: &Resources) -> i64 {
        self.selections[self.demands[demand].selection].amount(room)
    }

    pub(super) fn allows(&mut self, demand: usize, site: usize) -> bool {
        self.selections[self.demands[demand].selection].allows(self.ledger, site)
    }

    fn is_usable(&self, site: usize) -> bool {
        self.least.iter().all(|(resource, least)| self.free[site].get(*resource) >= *least)
    }

    /// What is taken may be more than is free: that keeps it for whoever is waiting for the rest.
    pub(super) fn take(&mut self, site: usize, allocation: &Resources) {
        self.free[site] -= allocation;
        let (usable, rank) = (self.is_usable(site), self.topology.ranks[site]);
        self.entries[site].retain_mut(|(selection, amount)| {
            let selection = &mut self.selections[*selection];
            let left = selection.amount(&self.free[site]);
            let open = selection.open.get_or_insert_default();
            open.remove(&(std::mem::replace(amount, left), rank, site));
            usable && left > 0 && open.insert((left, rank, site))
        });
    }

    /// The site's place in a selection's set, if it belongs there.
    fn enter(&mut self, number: usize, site: usize) -> Option<(i64, usize, usize)> {
        let amount = self.selections[number].amount(&self.free[site]);
        let belongs =
            amount > 0 && self.is_usable(site) && self.selections[number].allows(self.ledger, site);
        belongs.then(|| {
            self.entries[site].push((number, amount));
            (amount, self.topology.ranks[site], site)
        })
    }

    fn index(&mut self, number: usize) {
        let open = (0..self.free.len()).filter_map(|site| self.enter(number, site)).collect();
        self.selections[number].open = Some(open);
    }

    /// The demands of all the pod sets of a gang.
    pub(super) fn pod_sets(&self, demand: usize) -> impl Iterator<Item = usize> + use<> {
        std::iter::once(demand).chain(self.demands[demand].others.clone())
    }

    /// Undoes [`Self::take`].
    pub(super) fn give_back(&mut self, allocations: &[(usize, Resources)]) {
        for &(site, ref allocation) in allocations {
            self.free[site] += allocation;
            for (number, amount) in std::mem::take(&mut self.entries[site]) {
                let open = self.selections[number].open.get_or_insert_default();
                open.remove(&(amount, self.topology.ranks[site], site));
            }
            for number in 0..self.selections.len() {
                if self.selections[number].open.is_some() {
                    let entry = self.enter(number, site);
                    self.selections[number].open.get_or_insert_default().extend(entry);
                }
            }
        }
    }

    /// Places every pod and takes their room, or places none. The first pod set spreads no further
    /// than its scope number `widest`.
    pub(super) fn place(&mut self, demand: usize, widest: usize) -> Option<Placed> {
        let mut placed = Placed::default();
        for number in self.pod_sets(demand) {
            let Some(sites) =
                self.find_sites(number, if number == demand { widest } else { ANY_SCOPE })
            else {
                if number != demand {
                    self.demands[demand].full_scopes = self.demands[demand].scopes.len();
                    self.give_back(&placed.holding);
                }
                return None;
            };
            for &(site, workers) in &sites {
                let total = &self.ledger.sites[site].total;
                let allocation =
                    self.free[site].allocation(&self.demands[number].need, workers, total);
                self.take(site, &allocation);
                placed.holding.push((site, allocation));
            }
            placed.sites.extend(sites);
        }
        Some(placed)
    }

    /// As [`Self::place`], but what was taken as `reserved` may be used too.
    pub(super) fn place_on_loan(
        &mut self,
        demand: usize,
        widest: usize,
        reserved: &Holding,
    ) -> Option<Placed> {
        let known: Vec<_> = self
            .pod_sets(demand)
            .map(|number| (number, std::mem::take(&mut self.demands[number].full_scopes)))
            .collect();
        self.give_back(reserved);
        let placed = self.place(demand, widest);
        for (site, allocation) in reserved {
            self.take(*site, allocation);
        }
        for (number, full_scopes) in known {
            self.demands[number].full_scopes = full_scopes;
        }
        placed
    }

    fn find_sites(&mut self, number: usize, widest: usize) -> Option<Assignment> {
        let PodSetRequest { selection, full_scopes, ref scopes, .. } = self.demands[number];
        for scope in full_scopes..scopes.len().min(widest.saturating_add(1)) {
            if self.selections[selection].open.is_none() {
                self.index(selection);
            }
            if let Some(sites) = self.within(number, scope) {
                return Some(sites);
            }
            self.demands[number].full_scopes = scope + 1;
        }
        None
    }

    /// Zero for a site that is as good as any. Then come those that it avoids, the latest failure last, and then those used last.
    pub(super) fn reluctance(&self, number: usize, site: usize) -> usize {
        let (avoided, node) = (&self.demands[number].shape.avoided, &self.ledger.sites[site]);
        let own = avoided.iter().position(|name| name == node.name).map_or(0, |place| place + 1);
        own + usize::from(node.is_used_last()) * (avoided.len() + 1)
    }

    /// Each site that takes a worker, with how many, fullest first: those that it `avoids`, or the others.
    fn candidates(&self, number: usize, avoids: bool) -> impl Iterator<Item = (usize, u32)> {
        let demand = &self.demands[number];
        let selection = &self.selections[demand.selection];
        let least = if selection.by_cards { 1 } else { demand.shape.gpu.count };
        let open = selection.open.iter().flat_map(move |open| open.range((least, 0, 0)..));
        let fits = |site: usize| {
            demand.fits(&self.free[site], demand.shape.workers, &self.ledger.sites[site].total)
        };
        open.filter(move |(_, _, site)| (self.reluctance(number, *site) > 0) == avoids)
            .map(move |(_, _, site)| (*site, fits(*site)))
            .filter(|(_, workers)| *workers > 0)
    }

    fn within(&self, number: usize, scope: usize) -> Option<Assignment> {
        let PodSetRequest { shape, ref scopes, .. } = self.demands[number];
        let mut candidates = self.candidates(number, false);
        let mut ranked: Vec<_> =
            candidates.by_ref().take(if shape.by_load { MOST_RANKED } else { 0 }).collect();
        // A node with no recent reading is neither preferred nor avoided: it keeps its place.
        let load = |(site, _): &(usize, u32)| self.ledger.sites[*site].load;
        let mut measured: Vec<_> =
            ranked.iter().copied().filter(|candidate| load(candidate).is_some()).collect();
        measured.sort_by_key(|candidate| load(candidate).map(|percent| percent / 10));
        ranked
            .iter_mut()
            .filter(|candidate| load(candidate).is_some())
            .zip(measured)
            .for_each(|(place, candidate)| *place = candidate);
        // Most gangs are placed before this, and need no second look at every site.
        let last_resort = std::iter::once_with(|| {
            let mut sites: Vec<_> = self.candidates(number, true).collect();
            sites.sort_by_key(|(site, _)| self.reluctance(number, *site));
            sites
        });
        // It spreads out before it goes where it would rather not.
        let last_resort = last_resort.take(usize::from(scope + 1 == scopes.len())).flatten();
        let all = ranked.into_iter().chain(candidates).chain(last_resort);
        self.topology.fill(scopes[scope], all, shape.workers)
    }
}
