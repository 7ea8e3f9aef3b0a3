//! Keeping room for a job that has been passed for too long, so that a large gang cannot starve,
//! and lending that room to jobs that will be gone in time.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::after;

use super::{
    Terms, Waiting,
    claim::Claim,
    fit::{FreeCapacity, Placed},
    resources::{MILLI_GPU, Resources},
};

/// Reserved GPUs may stand idle, so few jobs at a time get any, and one of each queue.
const MOST_RESERVATIONS: usize = 4;

/// Lending takes a look at each reserved node. Up to so many, they compete with all others for the tightest fit.
const MOST_NODES_TRIED_FIRST: usize = 64;

/// Why a job may use reserved room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ground {
    EndsInTime,
    /// It takes only what the owner will not need.
    LeavesRoom,
    CanBeStopped,
}

pub(super) struct Reservation {
    /// Among the waiting jobs.
    pub(super) owner: usize,
    pub(super) queue: usize,
    pub(super) milli: i64,
    /// Absent if it waits for work that has no timeout.
    pub(super) start: Option<Timestamp>,
    /// Its holding is empty if it keeps only quota.
    claim: Claim,
    may_recall: bool,
    /// By demand: whether it did not fit in all of the room, and in what is spare. Nothing is freed during a pass.
    turned_away: Vec<[bool; 2]>,
}

#[derive(Default)]
pub(super) struct Reservations {
    pub(super) all: Vec<Reservation>,
    /// By queue: its reservation's place in `all`.
    of_queues: Vec<Option<usize>>,
    with_nodes: Vec<usize>,
    pub(super) promised: HashMap<usize, Resources>,
}

impl Reservation {
    pub(super) fn new(
        owner: usize,
        job: &Waiting<'_>,
        start: Option<Timestamp>,
        claim: Claim,
        may_recall: bool,
    ) -> Self {
        let (queue, milli) = (job.queue, job.shape.milli());
        Self { owner, queue, milli, start, claim, may_recall, turned_away: Vec::new() }
    }

    pub(super) fn is_tried_first(&self) -> bool {
        self.claim.holding.len() <= MOST_NODES_TRIED_FIRST
    }

    /// Whether the ground holds for a job that starts now.
    pub(super) fn allows(
        &self,
        ground: Ground,
        terms: Terms,
        least_run: Duration,
        now: Timestamp,
    ) -> bool {
        let notice = terms.notice.filter(|_| self.may_recall);
        match (ground, self.start) {
            (Ground::LeavesRoom, _) => !self.claim.released.is_empty(),
            (Ground::EndsInTime, start) => terms
                .longest
                .zip(start)
                .is_some_and(|(longest, start)| after(now, longest) <= start),
            (Ground::CanBeStopped, Some(start)) => {
                notice.is_some_and(|notice| after(now, least_run + notice) < start)
            }
            (Ground::CanBeStopped, None) => notice.is_some() && least_run.is_zero(),
        }
    }

    pub(super) fn has_any_of(&self, placed: &Placed) -> bool {
        self.claim.holding.iter().any(|(site, _)| placed.sites.iter().any(|(own, _)| own == site))
    }

    pub(super) fn lend(
        &mut self,
        ground: Ground,
        demand: usize,
        widest: usize,
        capacity: &mut FreeCapacity<'_>,
    ) -> Option<Placed> {
        let Claim { holding, released, .. } = &mut self.claim;
        if holding.is_empty() {
            return capacity.place(demand, widest);
        }
        self.turned_away.resize(capacity.demands.len(), [false; 2]);
        let is_turned_away =
            &mut self.turned_away[demand][usize::from(ground == Ground::LeavesRoom)];
        if *is_turned_away {
            return None;
        }
        let placed = if ground == Ground::LeavesRoom {
            // The part of its holding that will be released is not needed out of what is free now.
            let spare = holding
                .iter()
                .filter_map(|(site, own)| Some((*site, own.capped(released.get(site)?))));
            capacity.place_on_loan(demand, widest, &spare.collect())
        } else {
            let placed = capacity.place_on_loan(demand, widest, holding);
            for (site, allocation) in placed.iter().flat_map(|placed| &placed.holding) {
                released.entry(*site).and_modify(|room| *room += allocation);
            }
            placed
        };
        *is_turned_away = placed.is_none() && widest >= capacity.demands[demand].scopes.len() - 1;
        placed
    }
}

impl Reservations {
    fn of_queue(&self, queue: usize) -> Option<usize> {
        self.of_queues.get(queue).copied().flatten()
    }

    pub(super) fn is_open_to(&self, queue: usize) -> bool {
        self.with_nodes.len() < MOST_RESERVATIONS && self.of_queue(queue).is_none()
    }

    /// Those that keep nodes, and the one that keeps this queue's quota.
    pub(super) fn lenders_to(&self, queue: usize) -> [Option<usize>; MOST_RESERVATIONS + 1] {
        let own = self.of_queue(queue).filter(|own| self.all[*own].claim.holding.is_empty());
        let mut lenders = self.with_nodes.iter().copied().chain(own);
        std::array::from_fn(|_| lenders.next())
    }

    pub(super) fn gpus_by_site(&self) -> Vec<(usize, i64)> {
        self.promised.iter().map(|(site, room)| (*site, room.get(MILLI_GPU))).collect()
    }

    pub(super) fn add(&mut self, reservation: Reservation, capacity: &mut FreeCapacity<'_>) {
        for (site, allocation) in &reservation.claim.holding {
            capacity.take(*site, allocation);
            *self.promised.entry(*site).or_default() += allocation;
        }
        if !reservation.claim.holding.is_empty() {
            self.with_nodes.push(self.all.len());
        }
        self.of_queues.resize(self.of_queues.len().max(reservation.queue + 1), None);
        self.of_queues[reservation.queue] = Some(self.all.len());
        self.all.push(reservation);
    }
}
