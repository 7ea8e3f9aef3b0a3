//! Trying out which jobs to stop for one pod set: as few as will do, and none in vain.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{Details, Input, Waiting, fit::FreeCapacity, quota::Usage, resources::Resources};

/// Beyond those that the gang needs, this many ways to make room are compared.
const MOST_OPTIONS: usize = 64;

/// The admitted jobs, as a pass has left them so far.
pub(super) struct Candidates<'a> {
    pub(super) input: &'a Input<'a>,
    pub(super) details: Details<'a>,
    /// Those on each site that some job may stop, built when first needed.
    pub(super) by_site: Vec<Vec<usize>>,
    /// Victims of this pass. Each one's GPUs are promised once.
    pub(super) evicted: Vec<bool>,
    pub(super) freed: HashMap<usize, Resources>,
}

impl Candidates<'_> {
    pub(super) fn may_stop(&self, index: usize) -> bool {
        let (job, tenure) = (&self.input.admitted[index], self.details.tenure(index));
        !job.stopping && (job.evictable || tenure.is_reclaimable || tenure.yields_to().is_some())
    }

    pub(super) fn is_within_guarantee(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        usage[job.queue].held + job.shape.milli()
            <= i64::from(self.input.policy.queues[job.queue].guarantee)
    }

    pub(super) fn reclaims(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        self.input.policy.queues[job.queue].reclaim && self.is_within_guarantee(job, usage)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Setting<'t, 'a> {
    pub(super) of: &'t Candidates<'a>,
    pub(super) capacity: &'t FreeCapacity<'a>,
    pub(super) usage: &'t [Usage],
    pub(super) job: &'t Waiting<'a>,
    pub(super) demand: usize,
}

/// Some of the fleet as it would be with some victims gone.
pub(super) struct Trial<'t, 'a> {
    of: &'t Candidates<'a>,
    capacity: &'t FreeCapacity<'a>,
    usage: &'t [Usage],
    job: &'t Waiting<'a>,
    demand: usize,
    workers: u32,
    /// Those that it may use, in order.
    sites: &'t [usize],
    pub(super) victims: Vec<usize>,
    taken_from_queue: HashMap<usize, i64>,
    pub(super) freed: HashMap<usize, Resources>,
    /// Workers that fit on each site that takes any.
    pub(super) fits: BTreeMap<usize, u32>,
    pub(super) room_for: u32,
}

impl<'t, 'a> Trial<'t, 'a> {
    pub(super) fn new(setting: Setting<'t, 'a>, sites: &'t [usize]) -> Self {
        let Setting { of, capacity, usage, job, demand } = setting;
        let mut trial = Self {
            of,
            capacity,
            usage,
            job,
            demand,
            workers: capacity.demands[demand].shape.workers,
            sites,
            victims: Vec::new(),
            taken_from_queue: HashMap::new(),
            freed: HashMap::new(),
            fits: BTreeMap::new(),
            room_for: 0,
        };
        for site in sites {
            trial.count(*site);
        }
        trial
    }

    pub(super) fn room(&self, site: usize) -> Resources {
        let mut room = self.capacity.free(site).clone();
        for more in [
            Some(&self.capacity.ledger.sites[site].leaving),
            self.of.freed.get(&site),
            self.freed.get(&site),
        ]
        .into_iter()
        .flatten()
        {
            room += more;
        }
        room
    }

    fn count(&mut self, site: usize) {
        let total = &self.capacity.ledger.sites[site].total;
        let fits = self.capacity.demands[self.demand].fits(&self.room(site), self.workers, total);
        let before = if fits > 0 { self.fits.insert(site, fits) } else { self.fits.remove(&site) };
        self.room_for = self.room_for + fits - before.unwrap_or(0);
    }

    fn may_evict(&self, index: usize) -> bool {
        let (input, job) = (self.of.input, self.job);
        let victim = &input.admitted[index];
        let (lower, tenure) = (victim.priority < job.priority, self.of.details.tenure(index));
        let permitted = match victim.queue {
            _ if tenure.yields_to() == Some(job.uid) => true,
            Some(queue) if queue != job.queue => {
                let Usage { held, leaving, kept, .. } = self.usage[queue];
                let left = held
                    - leaving
                    - kept
                    - self.taken_from_queue.get(&queue).unwrap_or(&0)
                    - victim.milli;
                let guarantee = i64::from(input.policy.queues[queue].guarantee);
                let is_forced =
                    |queue| input.policy.spec(queue).is_some_and(|spec| spec.borrowers_preemptible);
                // A job that is only partly borrowed goes too, or the owner could wait for ever.
                let must_return = tenure.is_reclaimable
                    && (is_forced(queue) || is_forced(job.queue))
                    && left + victim.milli > guarantee
                    && self.of.is_within_guarantee(job, self.usage);
                must_return
                    || (victim.evictable
                        && left >= guarantee
                        && (lower || self.of.reclaims(job, self.usage)))
            }
            _ => victim.evictable && lower,
        };
        permitted && !self.of.evicted[index] && !self.victims.contains(&index)
    }

    fn set(&mut self, index: usize, evicted: bool) {
        let victim = &self.of.input.admitted[index];
        self.victims.retain(|other| *other != index);
        self.victims.extend(evicted.then_some(index));
        if let Some(queue) = victim.queue {
            *self.taken_from_queue.entry(queue).or_default() +=
                if evicted { victim.milli } else { -victim.milli };
        }
        for (site, held) in self.capacity.ledger.holding(victim.attempt) {
            let freed = self.freed.entry(*site).or_default();
            if evicted {
                *freed += held;
            } else {
                *freed -= held;
            }
            if self.sites.binary_search(site).is_ok() {
                self.count(*site);
            }
        }
    }

    fn has_quota(&self) -> bool {
        let (queue, usage) = (self.job.queue, self.usage[self.job.queue]);
        let held = usage.held - usage.leaving - self.taken_from_queue.get(&queue).unwrap_or(&0);
        self.of.input.policy.queues[queue]
            .limit()
            .is_none_or(|limit| held + self.job.shape.milli() <= limit)
    }

    pub(super) fn suffices(&self) -> bool {
        self.room_for >= self.workers && self.has_quota()
    }

    /// Cheapest first: the largest, then the least important, then the one that loses least work.
    fn by_cost(&self, mut candidates: Vec<usize>) -> Vec<usize> {
        let admitted = self.of.input.admitted;
        candidates.sort_by_key(|index| {
            (
                Reverse(admitted[*index].milli),
                admitted[*index].priority,
                Reverse(admitted[*index].since),
            )
        });
        candidates
    }

    /// Evicts on one site until another worker fits there. Returns the victims; none if it cannot.
    fn clear(&mut self, site: usize, candidates: &[usize]) -> Vec<usize> {
        let fits = |trial: &Self| trial.fits.get(&site).copied();
        let (before, mut added) = (fits(self), Vec::new());
        for &index in candidates {
            if self.may_evict(index) {
                self.set(index, true);
                added.push(index);
                if fits(self) > before {
                    return added;
                }
            }
        }
        self.spare(&added);
        Vec::new()
    }

    fn spare(&mut self, victims: &[usize]) {
        for index in victims {
            self.set(*index, false);
        }
    }

    /// Ways to fit another worker, by victims for each worker gained, then priority, then size.
    fn options(&mut self) -> Vec<(usize, Vec<usize>)> {
        let (mut options, missing) = (Vec::new(), self.workers - self.room_for);
        let mut cheap = 0;
        for &site in self.sites {
            let candidates = self.by_cost(
                self.of.by_site[site]
                    .iter()
                    .copied()
                    .filter(|index| self.may_evict(*index))
                    .collect(),
            );
            // Any one alone, or else several.
            for tried in
                candidates.chunks(1).chain(Some(&candidates[..]).filter(|all| all.len() > 1))
            {
                let before = self.room_for;
                let victims = self.clear(site, tried);
                let gained = (self.room_for - before).min(missing) as usize;
                self.spare(&victims);
                let jobs = || victims.iter().map(|index| &self.of.input.admitted[*index]);
                if let Some(each) = (victims.len() * 1000).checked_div(gained) {
                    cheap += usize::from(each <= 1000);
                    let cost = (
                        self.capacity.reluctance(self.demand, site),
                        jobs().any(|job| !job.evictable),
                        each,
                        jobs().map(|job| job.priority).max(),
                        jobs().map(|job| job.milli).sum::<i64>(),
                        Reverse(jobs().map(|job| job.since).min()),
                    );
                    options.push((cost, site, victims));
                }
            }
            if cheap.max(options.len() / 4) >= missing as usize + MOST_OPTIONS {
                break;
            }
        }
        options.sort_unstable();
        options.into_iter().map(|(_, site, victims)| (site, victims)).collect()
    }

    pub(super) fn search(&mut self) -> bool {
        let workers = self.workers;
        while self.room_for < workers {
            let before = self.room_for;
            for (site, victims) in self.options() {
                if self.room_for < workers {
                    self.clear(site, &victims);
                }
            }
            if self.room_for == before {
                return false;
            }
        }
        if !self.has_quota() {
            let admitted = self.of.input.admitted.iter().enumerate();
            let own = admitted.filter(|(index, job)| {
                job.queue == Some(self.job.queue) && self.of.may_stop(*index)
            });
            for index in self.by_cost(own.map(|(index, _)| index).collect()) {
                if !self.has_quota() && self.may_evict(index) {
                    self.set(index, true);
                }
            }
        }
        if !self.suffices() {
            return false;
        }
        // A later victim can make an earlier one needless.
        for index in self.victims.clone() {
            self.set(index, false);
            if !self.suffices() {
                self.set(index, true);
            }
        }
        true
    }
}
