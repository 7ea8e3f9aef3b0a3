//! Keeping nodes for a job that has been passed for too long, so that a large gang cannot starve.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::{
    fit::{FreeCapacity, fill},
    resources::Resources,
};

/// Reserved GPUs stand idle, so few jobs at a time get any, and one of each queue.
const MOST_RESERVATIONS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Reservations {
    /// The jobs that had one after the pass before.
    pub(super) held_before: HashSet<String>,
    queues: HashSet<usize>,
    /// How many of them keep nodes, and not only quota.
    with_nodes: usize,
    promised: HashMap<usize, Resources>,
}

impl Reservations {
    pub(super) fn is_open_to(&self, queue: usize) -> bool {
        self.with_nodes < MOST_RESERVATIONS && !self.queues.contains(&queue)
    }

    /// Fails if the job would not fit even once every other job has ended. A job that waits for
    /// its own queue's quota keeps only that, and takes no nodes from other queues.
    pub(super) fn reserve(
        &mut self,
        queue: usize,
        demand: usize,
        take_nodes: bool,
        capacity: &mut FreeCapacity<'_>,
    ) -> bool {
        let mut allocations = Vec::new();
        for pod_set in capacity.pod_sets(demand) {
            let Some(more) = self.claims_once_drained(pod_set, &allocations, capacity) else {
                return false;
            };
            allocations.extend(more);
        }
        if take_nodes {
            for (site, allocation) in allocations {
                capacity.take(site, &allocation);
                *self.promised.entry(site).or_default() += &allocation;
            }
            self.with_nodes += 1;
        }
        self.queues.insert(queue);
        true
    }

    /// What a pod set would hold, beside the `earlier` ones of its gang.
    fn claims_once_drained(
        &self,
        demand: usize,
        earlier: &[(usize, Resources)],
        capacity: &mut FreeCapacity<'_>,
    ) -> Option<Vec<(usize, Resources)>> {
        let sites = &capacity.ledger.sites;
        let drained = |site: usize| {
            let mut room = sites[site].total.clone();
            room -= &sites[site].lasting;
            let own = earlier
                .iter()
                .filter(|(found, _)| *found == site)
                .map(|(_, allocation)| allocation);
            for allocation in own.chain(self.promised.get(&site)) {
                room -= allocation;
            }
            room
        };
        let mut allowed: Vec<_> =
            (0..sites.len()).filter(|site| capacity.allows(demand, *site)).collect();
        // The emptiest drain soonest, and stay the emptiest from pass to pass.
        allowed.sort_by_cached_key(|site| Reverse(capacity.free_amount(demand, *site)));
        let wanted = &capacity.demands[demand];
        let workers = wanted.shape.workers;
        let fits = |site: usize| (site, wanted.fits(&drained(site), workers, &sites[site].total));
        let placement = fill(allowed.into_iter().map(fits), workers)?;
        let allocation = |(site, pods): (usize, u32)| {
            (site, drained(site).allocation(&wanted.need, pods, &sites[site].total))
        };
        Some(placement.into_iter().map(allocation).collect())
    }
}
