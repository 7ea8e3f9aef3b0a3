//! Whose turn it is: by priority, then weighted share, then first come or shortest.
//!
//! While turns change shares, each queue's jobs stand in a queue, and a heap holds the lanes' heads.
//! Once the cluster is full they stop changing, so after enough quiet turns the rest is sorted in
//! one go, which costs the same for each job however many queues there are. If a share then changes
//! after all, the lanes form again.
//!
//! A turn says all that most decisions need, since in a long queue each look at the job itself is
//! a cache miss.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, binary_heap::PeekMut},
    time::Duration,
};

use super::{Details, Input, Shape, Terms, Waiting, policy::JobOrder};

/// Under `order: shortest`, no job is passed by one that came this much later.
const LONGEST_SETBACK: Duration = Duration::from_hours(14 * 24);

#[derive(Debug, Clone, Copy)]
pub(super) struct QueueEntry {
    /// Among the waiting jobs.
    pub(super) index: usize,
    pub(super) queue: usize,
    /// The number of its shape.
    pub(super) demand: usize,
    /// Room was preempted or reserved for it.
    pub(super) is_promised: bool,
}

#[derive(Debug, Clone, Copy)]
struct RankedJob {
    /// Higher goes first: a nomination, then the priority, then a reservation.
    rank: u64,
    /// Its place among all waiting jobs, by arrival.
    number: u32,
    index: u32,
    queue: u32,
    demand: u32,
}

const NOMINATED: u64 = 1 << 33;
const RESERVED: u64 = 1;
/// The end of a queue.
const END: u32 = u32::MAX;

pub(super) struct Order {
    /// Each queue's are in the order of their turns.
    ranked: Vec<RankedJob>,
    /// By queue, as [`comparable`] gives them.
    shares: Vec<u64>,
    /// Absent while the jobs are sorted.
    queue_heads: Option<QueueHeads>,
    /// Sorted jobs that have had their turn.
    served: usize,
    /// Turns since a share last changed.
    quiet: usize,
    /// So many of those, and the rest is sorted. It doubles, so a pass sorts only a few times.
    patience: usize,
}

struct QueueHeads {
    /// By queue, where its first job is.
    first: Vec<u32>,
    /// By job, where the next of its queue is.
    next: Vec<u32>,
    /// The key and the place of each first job.
    heads: BinaryHeap<(u128, u32)>,
}

fn narrow(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// A float that is not negative orders as its bits do. Without the last of them, 62 are left.
fn comparable(share: f64) -> u64 {
    share.to_bits() << 1 >> 2
}

fn rank(job: &Waiting<'_>, reserved: &HashMap<String, usize>) -> u64 {
    u64::from(job.priority.abs_diff(i32::MIN)) << 1
        | if job.has_claim { NOMINATED } else { 0 }
        // Otherwise a queue with a smaller share would take what was reserved for it.
        | if reserved.contains_key(job.uid) { RESERVED } else { 0 }
}

/// In seconds: how much later than it did a job counts as having come. A gang needs several nodes
/// at once, which only the front of the queue gets, so it is not set back.
fn setback(job: &Waiting<'_>, terms: Terms) -> i64 {
    let is_gang = job.shape.pod_sets().map(|set| set.workers).sum::<u32>() > 1;
    let length = terms.longest.unwrap_or(LONGEST_SETBACK).min(LONGEST_SETBACK);
    if is_gang { 0 } else { length.as_secs().cast_signed() }
}

impl RankedJob {
    /// The greatest goes first: 34 bits of rank, 62 of the share's smallness, and 32 of earliness.
    fn key(&self, shares: &[u64]) -> u128 {
        let smallness = (u64::MAX >> 2) - shares[self.queue as usize];
        u128::from(self.rank) << 94 | u128::from(smallness) << 32 | u128::from(!self.number)
    }
}

impl QueueHeads {
    fn of(ranked: &[RankedJob], shares: &[u64]) -> Self {
        let (mut first, mut next) = (vec![END; shares.len()], vec![0; ranked.len()]);
        for (place, entry) in ranked.iter().enumerate().rev() {
            next[place] = std::mem::replace(&mut first[entry.queue as usize], narrow(place));
        }
        let head = |place: &u32| Some((ranked.get(*place as usize)?.key(shares), *place));
        Self { heads: first.iter().filter_map(head).collect(), first, next }
    }

    fn advance(&mut self, ranked: &[RankedJob], shares: &[u64]) {
        let Some(mut head) = self.heads.peek_mut() else { return };
        let next = self.next[head.1 as usize];
        self.first[ranked[head.1 as usize].queue as usize] = next;
        match ranked.get(next as usize) {
            Some(entry) => *head = (entry.key(shares), next),
            None => drop(PeekMut::pop(head)),
        }
    }
}

impl Order {
    /// Also returns the distinct shapes, by their numbers.
    pub(super) fn of<'a>(
        input: &Input<'a>,
        details: Details<'_>,
        reserved: &HashMap<String, usize>,
    ) -> (Self, Vec<&'a Shape>) {
        let (mut shapes, mut demands) = (Vec::new(), HashMap::new());
        let (mut is_by_arrival, mut latest) = (true, (i64::MIN, 0));
        let entry = |(index, job): (u32, &Waiting<'a>)| {
            is_by_arrival &= std::mem::replace(&mut latest, job.arrival) <= job.arrival;
            let demand = *demands.entry(job.shape.key).or_insert_with(|| {
                shapes.push(job.shape);
                narrow(shapes.len() - 1)
            });
            let (rank, queue) = (rank(job, reserved), narrow(job.queue));
            RankedJob { rank, number: index, index, queue, demand }
        };
        let mut ranked: Vec<_> = (0..u32::MAX).zip(input.waiting).map(entry).collect();
        let is_shortest_first = input.policy.order == JobOrder::Shortest;
        if is_shortest_first || !is_by_arrival {
            ranked.sort_by_cached_key(|entry| {
                let (job, terms) =
                    (&input.waiting[entry.index as usize], details.terms(entry.index as usize));
                let setback = if is_shortest_first { setback(job, terms) } else { 0 };
                (job.arrival.0 + setback, job.arrival.1)
            });
            (0..).zip(&mut ranked).for_each(|(number, entry)| entry.number = number);
        }
        (Self::new(ranked, input.policy.queues.len()), shapes)
    }

    fn new(mut by_arrival: Vec<RankedJob>, queues: usize) -> Self {
        by_arrival.sort_by_key(|entry| Reverse(entry.rank));
        let (shares, patience) = (vec![0; queues], by_arrival.len() / 64 + 1);
        Self { ranked: by_arrival, shares, queue_heads: None, served: 0, quiet: 0, patience }
    }

    pub(super) fn begin(&mut self, share: impl Fn(usize) -> f64) {
        self.shares = (0..self.shares.len()).map(|queue| comparable(share(queue))).collect();
        self.form_lanes();
    }

    pub(super) fn current(&self) -> Option<QueueEntry> {
        let place = match &self.queue_heads {
            Some(queue_heads) => queue_heads.heads.peek()?.1 as usize,
            None => self.served,
        };
        self.ranked.get(place).map(|entry| QueueEntry {
            index: entry.index as usize,
            queue: entry.queue as usize,
            demand: entry.demand as usize,
            is_promised: entry.rank & (NOMINATED | RESERVED) != 0,
        })
    }

    /// Ends the current turn, which has left its `queue` with `share`.
    pub(super) fn advance(&mut self, queue: usize, share: f64) {
        let share = comparable(share);
        let changed = std::mem::replace(&mut self.shares[queue], share) != share;
        self.quiet = if changed { 0 } else { self.quiet + 1 };
        if let Some(queue_heads) = &mut self.queue_heads {
            queue_heads.advance(&self.ranked, &self.shares);
            if self.quiet == self.patience {
                self.sort_the_rest();
            }
        } else {
            self.served += 1;
            if changed {
                self.form_lanes();
            }
        }
    }

    fn form_lanes(&mut self) {
        self.ranked.drain(..std::mem::take(&mut self.served));
        self.queue_heads = Some(QueueHeads::of(&self.ranked, &self.shares));
    }

    fn sort_the_rest(&mut self) {
        let Some(QueueHeads { first, .. }) = self.queue_heads.take() else { return };
        let mut places = 0..;
        self.ranked.retain(|entry| places.next() >= Some(first[entry.queue as usize]));
        // The first sort has work only if the rest was sorted before. The second has few distinct
        // keys, which a stable sort orders in close to linear time.
        self.ranked.sort_by_key(|entry| (Reverse(entry.rank), entry.number));
        for equals in self.ranked.chunk_by_mut(|one, other| one.rank == other.rank) {
            equals.sort_by_key(|entry| self.shares[entry.queue as usize]);
        }
        self.patience *= 2;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        /// Each job has a queue, a rank, and perhaps adds to its queue's share.
        #[test]
        fn lanes_and_sorting_give_the_order_that_the_rule_does(
            jobs in vec((0..5_u32, 0..3_u64, prop::bool::weighted(0.15)), 0..80),
        ) {
            let entry = |(index, &(queue, rank, _))| RankedJob { rank, number: index, index, queue, demand: 0 };
            let mut left: Vec<_> = (0..).zip(&jobs).map(entry).collect();
            let (mut order, mut shares) = (Order::new(left.clone(), 5), [1_u32, 0, 1, 2, 0]);
            order.begin(|queue| shares[queue].into());
            while let Some(turn) = order.current() {
                left.sort_by_key(|job| (job.rank, Reverse((shares[job.queue as usize], job.number))));
                prop_assert_eq!(left.pop().map(|job| job.index as usize), Some(turn.index));
                shares[turn.queue] += u32::from(jobs[turn.index].2);
                order.advance(turn.queue, shares[turn.queue].into());
            }
            prop_assert!(left.is_empty());
        }
    }
}
