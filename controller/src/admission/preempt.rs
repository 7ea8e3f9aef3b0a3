//! Making room for a job by stopping others: tried out first, as few as will do, and none in vain.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{
    Admitted, Input, Waiting,
    fit::{FreeCapacity, fill},
    planner::Usage,
    resources::Resources,
};

/// Beyond those that the gang needs, this many ways to make room are compared.
const MOST_OPTIONS: usize = 64;

pub(super) struct Preemption<'a> {
    input: &'a Input<'a>,
    lowest_priority: Option<i32>,
    reclaimable: &'a [bool],
    has_reclaimable: bool,
    /// Evictable jobs on each site, built when first needed.
    by_site: Vec<Vec<usize>>,
    /// Victims of this pass. Each one's GPUs are promised once.
    evicted: Vec<bool>,
    freed: HashMap<usize, Resources>,
}

#[derive(Default)]
struct RoomMade {
    victims: Vec<usize>,
    allocations: Vec<(usize, Resources)>,
}

/// The fleet as it would be with some victims gone.
struct Trial<'t, 'a> {
    of: &'t Preemption<'a>,
    capacity: &'t FreeCapacity<'a>,
    usage: &'t [Usage],
    job: &'t Waiting<'a>,
    demand: usize,
    workers: u32,
    allowed: &'t [bool],
    victims: Vec<usize>,
    taken_from_queue: HashMap<usize, i64>,
    freed: HashMap<usize, Resources>,
    /// Workers that fit on each site that takes any.
    fits: BTreeMap<usize, u32>,
    room_for: u32,
}

impl<'a> Preemption<'a> {
    pub(super) fn new(input: &'a Input<'a>, reclaimable: &'a [bool]) -> Self {
        let lowest_priority = input
            .admitted
            .iter()
            .filter(|job| job.evictable && !job.stopping)
            .map(|job| job.priority)
            .min();
        Self {
            input,
            lowest_priority,
            reclaimable,
            has_reclaimable: reclaimable.contains(&true),
            by_site: Vec::new(),
            evicted: vec![false; input.admitted.len()],
            freed: HashMap::new(),
        }
    }

    fn is_within_guarantee(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        usage[job.queue].held + job.shape.milli()
            <= i64::from(self.input.policy.queues[job.queue].guarantee)
    }

    fn reclaims(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        self.input.policy.queues[job.queue].reclaim && self.is_within_guarantee(job, usage)
    }

    fn is_reclaimable(&self, victim: usize) -> bool {
        self.reclaimable.get(victim) == Some(&true)
    }

    pub(super) fn has_candidates(&self, job: &Waiting<'_>, usage: &[Usage]) -> bool {
        self.lowest_priority
            .is_some_and(|lowest| lowest < job.priority || self.reclaims(job, usage))
            || (self.has_reclaimable && self.is_within_guarantee(job, usage))
    }

    fn index(&mut self) {
        let Input { ledger, admitted, .. } = self.input;
        self.by_site = vec![Vec::new(); ledger.sites.len()];
        for (index, job) in admitted.iter().enumerate() {
            if job.stopping || !(job.evictable || self.is_reclaimable(index)) {
                continue;
            }
            for (site, _) in ledger.holding(job.attempt) {
                if self.by_site[*site].last() != Some(&index) {
                    self.by_site[*site].push(index);
                }
            }
        }
    }

    /// The jobs to stop, which is none if enough are stopping already. Their room is kept for `job`.
    pub(super) fn make_room(
        &mut self,
        job: &Waiting<'a>,
        demand: usize,
        capacity: &mut FreeCapacity<'a>,
        usage: &mut [Usage],
    ) -> Option<Vec<usize>> {
        if self.by_site.is_empty() {
            self.index();
        }
        let mut plan = RoomMade::default();
        // With one pod set, a failure changes nothing.
        let has_others = capacity.pod_sets(demand).nth(1).is_some();
        let before = has_others.then(|| (self.freed.clone(), usage.to_vec()));
        for pod_set in capacity.pod_sets(demand) {
            if self.make_room_for_pod_set(job, pod_set, capacity, usage, &mut plan).is_none() {
                capacity.give_back(&plan.allocations);
                plan.victims.iter().for_each(|victim| self.evicted[*victim] = false);
                if let Some((freed, used)) = before {
                    self.freed = freed;
                    usage.copy_from_slice(&used);
                }
                return None;
            }
        }
        Some(plan.victims)
    }

    fn make_room_for_pod_set(
        &mut self,
        job: &Waiting<'a>,
        demand: usize,
        capacity: &mut FreeCapacity<'a>,
        usage: &mut [Usage],
        plan: &mut RoomMade,
    ) -> Option<()> {
        let workers = capacity.demands[demand].shape.workers;
        let allowed: Vec<_> =
            (0..self.by_site.len()).map(|site| capacity.allows(demand, site)).collect();
        let mut trial = Trial {
            of: self,
            capacity,
            usage,
            job,
            demand,
            workers,
            allowed: &allowed,
            victims: Vec::new(),
            taken_from_queue: HashMap::new(),
            freed: HashMap::new(),
            fits: BTreeMap::new(),
            room_for: 0,
        };
        (0..allowed.len()).for_each(|site| trial.refit(site));
        if !trial.search() {
            return None;
        }
        // The victims' own sites first: what is free elsewhere stays open to others.
        let (near, far): (Vec<_>, Vec<_>) = trial
            .fits
            .iter()
            .map(|(site, fits)| (*site, *fits))
            .partition(|(site, _)| trial.freed.contains_key(site));
        let placement = fill(near.into_iter().chain(far), workers)?;
        let allocation = |(site, workers): (usize, u32)| {
            (
                site,
                trial.room(site).allocation(
                    &capacity.demands[demand].need,
                    workers,
                    &capacity.ledger.sites[site].total,
                ),
            )
        };
        let allocations: Vec<_> = placement.into_iter().map(allocation).collect();
        let Trial { victims, freed, .. } = trial;
        for (site, allocation) in allocations {
            capacity.take(site, &allocation);
            plan.allocations.push((site, allocation));
        }
        for (site, room) in freed {
            *self.freed.entry(site).or_default() += &room;
        }
        for &victim in &victims {
            self.evicted[victim] = true;
            let Admitted { queue, milli, .. } = self.input.admitted[victim];
            queue.inspect(|queue| usage[*queue].leaving += milli);
        }
        plan.victims.extend(victims);
        Some(())
    }
}

impl Trial<'_, '_> {
    fn room(&self, site: usize) -> Resources {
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

    fn refit(&mut self, site: usize) {
        if self.allowed[site] {
            let fits = self.capacity.demands[self.demand].fits(
                &self.room(site),
                self.workers,
                &self.capacity.ledger.sites[site].total,
            );
            let before =
                if fits > 0 { self.fits.insert(site, fits) } else { self.fits.remove(&site) };
            self.room_for = self.room_for + fits - before.unwrap_or(0);
        }
    }

    fn may_evict(&self, index: usize) -> bool {
        let (input, job) = (self.of.input, self.job);
        let victim = &input.admitted[index];
        let lower = victim.priority < job.priority;
        let permitted = match victim.queue {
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
                let must_return = self.of.is_reclaimable(index)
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
            self.refit(*site);
        }
    }

    fn has_quota(&self) -> bool {
        let (queue, usage) = (self.job.queue, self.usage[self.job.queue]);
        let held = usage.held - usage.leaving - self.taken_from_queue.get(&queue).unwrap_or(&0);
        self.of.input.policy.queues[queue]
            .limit()
            .is_none_or(|limit| held + self.job.shape.milli() <= limit)
    }

    fn suffices(&self) -> bool {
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
        for site in (0..self.allowed.len()).filter(|site| self.allowed[*site]) {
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

    fn search(&mut self) -> bool {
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
            let own = admitted.filter(|(_, job)| {
                job.queue == Some(self.job.queue) && job.evictable && !job.stopping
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
