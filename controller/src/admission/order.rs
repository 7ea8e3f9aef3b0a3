//! Whose turn it is: by priority, then weighted share, then first come.
//!
//! Each queue's jobs stand in a lane, and a heap holds the lanes' heads. A turn says all that most
//! decisions need, since in a long queue each look at the job itself is a cache miss.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet, binary_heap::PeekMut},
};

use super::{Input, Shape, Waiting};

#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    /// Among the waiting jobs.
    pub(super) index: usize,
    pub(super) queue: usize,
    /// The number of its shape.
    pub(super) demand: usize,
    /// Room was preempted or reserved for it.
    pub(super) is_promised: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Ticket {
    /// Higher goes first: a claim, then the priority, then a reservation.
    rank: u64,
    /// Its place among all waiting jobs, by arrival.
    number: u32,
    index: u32,
    demand: u32,
}

const CLAIMED: u64 = 1 << 33;
const RESERVED: u64 = 1;
/// Where the rank is in a key, above the share and the number.
const RANK_SHIFT: u32 = 94;

pub(super) struct Order {
    /// Lane after lane.
    tickets: Vec<Ticket>,
    /// What is left of each queue's lane.
    lanes: Vec<std::ops::Range<usize>>,
    heads: BinaryHeap<Head>,
}

/// The first ticket of a lane. No two have the same key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: u128,
    queue: u32,
    index: u32,
    demand: u32,
}

fn narrow(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn rank(job: &Waiting<'_>, reserved: &HashSet<String>) -> u64 {
    u64::from(job.priority.abs_diff(i32::MIN)) << 1
        | if job.has_claim { CLAIMED } else { 0 }
        // Otherwise a queue with a smaller share would take what was reserved for it.
        | if reserved.contains(job.uid) { RESERVED } else { 0 }
}

impl Ticket {
    /// The greatest goes first. A float that is not negative orders as its bits do.
    fn head(self, queue: u32, share: f64) -> Head {
        let Self { rank, number, index, demand } = self;
        let smallness = !(share.to_bits() << 1) >> 2;
        let key =
            u128::from(rank) << RANK_SHIFT | u128::from(smallness) << 32 | u128::from(!number);
        Head { key, queue, index, demand }
    }
}

impl Order {
    /// Also returns the distinct shapes, by their numbers.
    pub(super) fn of<'a>(input: &Input<'a>, reserved: &HashSet<String>) -> (Self, Vec<&'a Shape>) {
        let (mut shapes, mut demands) = (Vec::new(), HashMap::new());
        let mut lanes = vec![0..0; input.policy.queues.len()];
        let mut by_arrival = Vec::with_capacity(input.waiting.len());
        for (index, job) in input.waiting.iter().enumerate() {
            by_arrival.push((job.arrival, narrow(index)));
            lanes[job.queue].end += 1;
        }
        by_arrival.sort_unstable();
        let mut start = 0;
        for lane in &mut lanes {
            start += std::mem::replace(lane, start..start).end;
        }
        let mut tickets = vec![Ticket::default(); input.waiting.len()];
        for (number, (_, index)) in (0..).zip(by_arrival) {
            let job = &input.waiting[index as usize];
            let demand = *demands.entry(job.shape.key).or_insert_with(|| {
                shapes.push(job.shape);
                narrow(shapes.len() - 1)
            });
            let lane = &mut lanes[job.queue];
            tickets[lane.end] = Ticket { rank: rank(job, reserved), number, index, demand };
            lane.end += 1;
        }
        for lane in &lanes {
            tickets[lane.clone()].sort_by_key(|ticket| Reverse(ticket.rank));
        }
        (Self { tickets, lanes, heads: BinaryHeap::new() }, shapes)
    }

    pub(super) fn begin(&mut self, share: impl Fn(usize) -> f64) {
        let lanes = self.lanes.iter().enumerate().filter(|(_, lane)| !lane.is_empty());
        self.heads = lanes
            .map(|(queue, lane)| self.tickets[lane.start].head(narrow(queue), share(queue)))
            .collect();
    }

    pub(super) fn current(&self) -> Option<Turn> {
        let Head { key, queue, index, demand } = *self.heads.peek()?;
        let is_promised = key >> RANK_SHIFT & u128::from(CLAIMED | RESERVED) != 0;
        Some(Turn {
            index: index as usize,
            queue: queue as usize,
            demand: demand as usize,
            is_promised,
        })
    }

    /// Ends the current turn, which has left its queue with `share`.
    pub(super) fn advance(&mut self, share: f64) {
        let Some(mut head) = self.heads.peek_mut() else { return };
        let lane = &mut self.lanes[head.queue as usize];
        lane.start += 1;
        if lane.start == lane.end {
            PeekMut::pop(head);
        } else {
            *head = self.tickets[lane.start].head(head.queue, share);
        }
    }
}
