//! When admitted jobs give their room back at the latest. A job with no timeout never does.

use std::{cell::OnceCell, collections::HashMap};

use jiff::Timestamp;
use lattice_common::duration::after;

use super::{Details, Input, Recall, Waiting, ledger::Holding, resources::Resources};

/// From when on which room is free.
pub(super) type Release<'t> = (Timestamp, &'t [(usize, Resources)]);

/// A job that starts in this pass, or is forecast to.
struct Newcomer {
    end: Timestamp,
    queue: usize,
    milli: i64,
    holding: Holding,
}

/// Admitted jobs that are not stopping, by their index.
#[derive(Default)]
struct Running<'a> {
    /// Those that end, soonest first.
    ending: Vec<(Timestamp, usize)>,
    ending_by_queue: HashMap<usize, Vec<(Timestamp, usize)>>,
    /// By the UID of the job whose reservation they use.
    backfilled: HashMap<&'a str, Vec<usize>>,
}

pub(super) struct Timeline<'a> {
    input: &'a Input<'a>,
    details: Details<'a>,
    /// Most passes reserve nothing, and never need it.
    running: OnceCell<Running<'a>>,
    newcomers: Vec<Newcomer>,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(input: &'a Input<'a>, details: Details<'a>) -> Self {
        Self { input, details, running: OnceCell::new(), newcomers: Vec::new() }
    }

    fn running(&self) -> &Running<'a> {
        self.running.get_or_init(|| {
            let mut running = Running::default();
            let jobs = self.details.tenures.iter().zip(self.input.admitted).enumerate();
            for (index, (tenure, _)) in jobs.filter(|(_, (_, job))| !job.stopping) {
                running.ending.extend(tenure.end.map(|end| (end, index)));
                if let Some(loan) = tenure.loan {
                    running.backfilled.entry(loan.owner).or_default().push(index);
                }
            }
            running.ending.sort_unstable();
            for &(end, index) in &running.ending {
                if let Some(queue) = self.input.admitted[index].queue {
                    running.ending_by_queue.entry(queue).or_default().push((end, index));
                }
            }
            running
        })
    }

    pub(super) fn add_admission(&mut self, waiting: usize, start: Timestamp, holding: Holding) {
        if let Some(longest) = self.details.terms(waiting).longest {
            let job = &self.input.waiting[waiting];
            let (end, queue, milli) = (after(start, longest), job.queue, job.shape.milli());
            self.newcomers.push(Newcomer { end, queue, milli, holding });
        }
    }

    fn backfilled_for(&self, owner: &Waiting<'_>) -> &[usize] {
        self.running().backfilled.get(owner.uid).map_or(&[], Vec::as_slice)
    }

    /// What the jobs on its reservation hold of its own queue's quota.
    pub(super) fn lent_by(&self, owner: &Waiting<'_>) -> i64 {
        let jobs = self.backfilled_for(owner).iter().map(|index| &self.input.admitted[*index]);
        jobs.filter(|job| job.queue == Some(owner.queue)).map(|job| job.milli).sum()
    }

    /// The jobs that it may stop.
    pub(super) fn recallable_by(&self, owner: &Waiting<'_>) -> Vec<(usize, Recall)> {
        let recall = |index: &usize| Some((*index, self.details.tenure(*index).loan?.recall?));
        self.backfilled_for(owner).iter().filter_map(recall).collect()
    }

    /// `ending`, with the jobs that `owner` may stop moved up to when they could be gone.
    fn ends_for(
        &self,
        owner: &Waiting<'_>,
        ending: &[(Timestamp, usize)],
    ) -> Vec<(Timestamp, usize)> {
        let recallable: HashMap<_, _> = self.recallable_by(owner).into_iter().collect();
        let mut ends = ending.to_vec();
        if !recallable.is_empty() {
            ends.retain(|(_, index)| !recallable.contains_key(index));
        }
        ends.extend(recallable.into_iter().map(|(index, recall)| {
            let gone = after(recall.from.max(self.input.now), recall.grace);
            (self.details.tenure(index).end.map_or(gone, |end| end.min(gone)), index)
        }));
        ends
    }

    /// Soonest first.
    pub(super) fn releases_for(&self, job: &Waiting<'_>) -> impl Iterator<Item = Release<'_>> {
        let Input { ledger, admitted, .. } = *self.input;
        let mut ends = self.ends_for(job, &self.running().ending);
        ends.extend((admitted.len()..).zip(&self.newcomers).map(|(index, job)| (job.end, index)));
        ends.sort();
        ends.into_iter().map(move |(end, index)| match admitted.get(index) {
            Some(job) => (end, ledger.holding(job.attempt)),
            None => (end, &self.newcomers[index - admitted.len()].holding[..]),
        })
    }

    /// When the job's queue has given back `milli`, besides what its stopping jobs hold.
    pub(super) fn when_queue_frees(&self, job: &Waiting<'_>, mut milli: i64) -> Option<Timestamp> {
        if milli <= 0 {
            return Some(self.input.now);
        }
        let ending = self.running().ending_by_queue.get(&job.queue).map_or(&[][..], Vec::as_slice);
        let running = self.ends_for(job, ending).into_iter().filter_map(|(end, index)| {
            let other = &self.input.admitted[index];
            (other.queue == Some(job.queue)).then_some((end, other.milli))
        });
        let newcomers = self.newcomers.iter().filter(|other| other.queue == job.queue);
        let mut ends: Vec<_> = running.chain(newcomers.map(|job| (job.end, job.milli))).collect();
        ends.sort_unstable();
        let enough = ends.into_iter().find(|(_, freed)| {
            milli -= freed;
            milli <= 0
        });
        enough.map(|(end, _)| end.max(self.input.now))
    }
}
