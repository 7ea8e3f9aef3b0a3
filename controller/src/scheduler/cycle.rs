//! One run of the planner, and what its plan means for each job.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
};

use jiff::Timestamp;
use lattice_common::api::{self, LatticeJob, stored_time};

use super::{AdmittedJob, Snapshot, limits::JobLimits, timing, usage::Holder};
use crate::{
    admission::{
        self, Admitted, Backfill, Decision, Details, Estimate, Input, Ledger, Loan, PastUse, Plan,
        PlannerState, Policy, Queue, QueueState, Reserved, Shape, Summary, Tenure, Terms, Wait,
        Waiting,
    },
    lifecycle,
    workload::resource_quota::{GangUsage, Quotas},
};

pub(crate) struct WaitingJob<'a> {
    pub(crate) job: &'a LatticeJob,
    /// Orders jobs that were created in the same second.
    pub(crate) arrival: u64,
    pub(crate) shape: &'a Shape,
    /// Its place in the policy.
    pub(crate) queue: usize,
    /// Absent in a namespace with no ResourceQuota.
    pub(crate) quota_usage: Option<&'a GangUsage>,
}

/// Equal for jobs that have the same explanation, which takes a look at every node.
type Cause = (u64, Wait, Option<usize>);

/// Waiting jobs are named by their index among those given, and admitted ones by theirs in the snapshot.
pub(crate) struct Cycle<'a> {
    policy: &'a Policy,
    ledger: Ledger<'a>,
    jobs: &'a [WaitingJob<'a>],
    holders: Vec<Option<usize>>,
    planned: Planned<'a>,
    plan: Plan,
    reserved: Reserved,
    over_quota: Vec<(usize, String)>,
    /// By shape: why it can never fit.
    hopeless: RefCell<HashMap<u64, Option<String>>>,
    explained: RefCell<HashMap<Cause, String>>,
    pub(crate) queues: Vec<QueueState>,
}

/// What the planner is given, besides the ledger and the policy.
struct Planned<'a> {
    waiting: Vec<Waiting<'a>>,
    terms: Vec<Terms>,
    admitted: Vec<Admitted<'a>>,
    tenures: Vec<Tenure<'a>>,
    past_use: Vec<f64>,
    now: Timestamp,
}

impl<'a> Planned<'a> {
    /// A loan ends with the wait that it was made during. Returns the attempts that still have one.
    fn keep_open_loans(&mut self) -> HashSet<&'a str> {
        let owners: HashSet<_> =
            self.tenures.iter().filter_map(|tenure| Some(tenure.loan?.owner)).collect();
        let waiting = self.waiting.iter().filter(|job| owners.contains(job.uid));
        let waits_since: HashMap<_, _> = waiting.map(|job| (job.uid, job.since)).collect();
        let mut borrowers = HashSet::new();
        for (tenure, job) in self.tenures.iter_mut().zip(&self.admitted) {
            let is_open = |loan: &Loan<'_>| {
                waits_since.get(loan.owner).is_some_and(|since| *since <= job.since)
            };
            tenure.loan = tenure.loan.filter(is_open);
            borrowers.extend(tenure.loan.map(|_| job.attempt));
        }
        borrowers
    }

    fn input<'p>(&'p self, ledger: &'p Ledger<'p>, policy: &'p Policy) -> (Input<'p>, Details<'p>) {
        let Self { waiting, terms, admitted, tenures, past_use, now } = self;
        (
            Input { ledger, policy, waiting, admitted, now: *now },
            Details { terms, tenures, past_use },
        )
    }
}

impl<'a> WaitingJob<'a> {
    pub(crate) fn uid(&self) -> &'a str {
        self.job.metadata.uid.as_deref().unwrap_or_default()
    }

    /// What its victims' GPUs are held under.
    pub(crate) fn nomination(&self) -> String {
        lifecycle::nomination(self.uid(), self.job.status.as_ref())
    }
}

impl<'a> Cycle<'a> {
    pub(super) fn run(
        snapshot: &'a Snapshot<'a>,
        policy: &'a Policy,
        jobs: &'a [WaitingJob<'a>],
        holders: &[Holder<'a>],
        nominations: &HashSet<&str>,
        quotas: &mut Quotas<'_>,
        (memory, past_use): (&mut PlannerState, &mut PastUse),
    ) -> Self {
        let now = snapshot.now;
        let nominees: HashSet<_> =
            nominations.iter().filter_map(|claim| claim.split('/').next()).collect();
        let planned = |found: &WaitingJob<'a>| {
            let created = found.job.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
            let (priority, since) = found.rank(policy, now);
            Waiting {
                uid: found.uid(),
                queue: found.queue,
                priority,
                arrival: (created.as_second(), found.arrival),
                since,
                shape: found.shape,
                has_claim: nominees.contains(found.uid())
                    && nominations.contains(found.nomination().as_str()),
            }
        };
        let admitted: Vec<_> = holders.iter().map(|holder| holder.admitted.clone()).collect();
        let mut planned = Planned {
            waiting: jobs.iter().map(planned).collect(),
            terms: jobs.iter().map(|found| timing::terms(found.job)).collect(),
            tenures: holders.iter().map(|holder| holder.tenure).collect(),
            past_use: past_use.advance(policy, &admitted, now),
            admitted,
            now,
        };
        let borrowers = planned.keep_open_loans();
        let holders = holders.iter().map(|holder| holder.index).collect();
        let mut ledger = if jobs.is_empty() { Ledger::default() } else { snapshot.ledger() };
        let lasting = snapshot.admitted.iter().filter(|found| found.is_lasting(policy, now));
        for attempt in lasting.map(AdmittedJob::attempt).filter(|found| !borrowers.contains(found))
        {
            ledger.count_as_lasting(attempt);
        }
        let (input, details) = planned.input(&ledger, policy);
        let mut limits =
            JobLimits { jobs, waiting: input.waiting, policy, quotas, now, over_quota: Vec::new() };
        let (plan, reserved) = admission::plan_within(&input, details, memory, &mut limits);
        let over_quota = limits.over_quota;
        let mut queues = queue_states(policy, &planned.admitted, jobs, &plan);
        for job in over_quota.iter().map(|(job, _)| &jobs[*job]) {
            queues[job.queue].waiting += 1;
            queues[job.queue].wanted += job.shape.milli();
        }
        let (explained, hopeless) = Default::default();
        Self {
            policy,
            ledger,
            jobs,
            holders,
            planned,
            plan,
            reserved,
            over_quota,
            hopeless,
            explained,
            queues,
        }
    }

    /// Each job that a ResourceQuota keeps out, with why.
    pub(crate) fn over_quota(&self) -> impl Iterator<Item = (usize, String)> {
        self.over_quota.iter().map(|(job, why)| {
            let shape = self.jobs[*job].shape;
            let mut hopeless = self.hopeless.borrow_mut();
            let never = hopeless
                .entry(shape.key)
                .or_insert_with(|| admission::never_fits(shape, &self.ledger));
            (
                *job,
                never
                    .as_ref()
                    .map_or_else(|| why.clone(), |never| format!("{never}; it also {why}")),
            )
        })
    }

    pub(crate) fn job(&self, job: usize) -> &WaitingJob<'a> {
        &self.jobs[job]
    }

    pub(crate) fn queue_name(&self, job: usize) -> &'a str {
        &self.policy.queues[self.jobs[job].queue].name
    }

    /// Each job that starts, with its workers on each node.
    pub(crate) fn admissions(&self) -> impl Iterator<Item = (usize, BTreeMap<String, u32>)> {
        self.plan.decisions.iter().filter_map(|(job, decision)| {
            let Decision::Admit(placement) = decision else { return None };
            let mut nodes = BTreeMap::new();
            for (site, workers) in placement {
                *nodes.entry(self.ledger.sites[*site].name.to_owned()).or_default() += workers;
            }
            Some((*job, nodes))
        })
    }

    /// Each job that starts, with the nodes of each of its pod sets in turn.
    pub(crate) fn assignments(&self) -> impl Iterator<Item = (usize, Vec<(String, u32)>)> {
        self.plan.decisions.iter().filter_map(|(job, decision)| {
            let Decision::Admit(sites) = decision else { return None };
            Some((
                *job,
                sites
                    .iter()
                    .map(|(site, pods)| (self.ledger.sites[*site].name.to_owned(), *pods))
                    .collect(),
            ))
        })
    }

    /// By a node's name: the thousandths of a GPU that are reserved on it.
    pub(crate) fn reserved_gpus(&self) -> HashMap<String, i64> {
        let named =
            |(site, milli): &(usize, i64)| (self.ledger.sites[*site].name.to_owned(), *milli);
        self.reserved.sites.iter().map(named).collect()
    }

    /// For a job that starts on reserved room.
    pub(crate) fn backfill(&self, job: usize) -> Option<api::Backfill> {
        let Backfill { owner, until, .. } =
            self.reserved.backfills.iter().find(|found| found.job == job)?;
        let reserved_for = self.jobs[*owner].uid().to_owned();
        Some(api::Backfill { reserved_for, until: until.map(stored_time) })
    }

    /// For the first of [`Self::waits`], in the same order.
    pub(crate) fn forecast(&self) -> Vec<(usize, Estimate)> {
        if self.waits().next().is_none() {
            return Vec::new();
        }
        let (input, details) = self.planned.input(&self.ledger, self.policy);
        admission::forecast(&input, details, &self.plan)
    }

    /// Each victim, with the job that it makes room for.
    pub(crate) fn preemptions(&self) -> impl Iterator<Item = (usize, usize)> {
        self.plan.evictions.iter().filter_map(|(victim, by)| Some((self.holders[*victim]?, *by)))
    }

    pub(crate) fn preemption_message(&self, victim: &LatticeJob, by: usize) -> String {
        let preemptor = self.jobs[by].job;
        // Another namespace's jobs are not this tenant's to know by name.
        let who = match &preemptor.metadata.name {
            Some(name) if victim.metadata.namespace == preemptor.metadata.namespace => {
                format!("job {name}")
            }
            _ => "a job".to_owned(),
        };
        let backfill = victim.admission().and_then(|admission| admission.backfill.as_ref());
        if backfill.is_some_and(|backfill| backfill.reserved_for == self.jobs[by].uid()) {
            return format!(
                "preempted for {who} in queue {}, whose reserved room it had borrowed",
                self.queue_name(by)
            );
        }
        format!(
            "preempted for {who} of priority {} in queue {}",
            preemptor.spec.priority,
            self.queue_name(by)
        )
    }

    /// In the order of their turns.
    pub(crate) fn waits(&self) -> impl Iterator<Item = (usize, Wait)> {
        self.plan.decisions.iter().filter_map(|(job, decision)| match decision {
            Decision::Wait(wait) => Some((*job, *wait)),
            Decision::Admit(_) => None,
        })
    }

    pub(crate) fn reason(wait: Wait) -> &'static str {
        match wait {
            Wait::TooLargeForQueue => "TooLargeForQueue",
            Wait::QueueFull | Wait::Capacity => "Waiting",
            Wait::Reserved | Wait::QuotaReserved => "Reserved",
            Wait::Victims => "Preempting",
        }
    }

    fn cause(&self, job: usize, wait: Wait) -> Cause {
        let job = &self.jobs[job];
        let is_about_queue =
            matches!(wait, Wait::QueueFull | Wait::QuotaReserved | Wait::TooLargeForQueue);
        (job.shape.key, wait, is_about_queue.then_some(job.queue))
    }

    pub(crate) fn explain(&self, job: usize, wait: Wait) -> String {
        let WaitingJob { shape, queue, .. } = self.jobs[job];
        let explain = || {
            admission::explain(
                wait,
                shape,
                &self.policy.queues[queue],
                self.queues[queue].used,
                &self.ledger,
            )
        };
        self.explained.borrow_mut().entry(self.cause(job, wait)).or_insert_with(explain).clone()
    }

    pub(crate) fn summary(&self) -> Summary {
        let mut examples = HashMap::new();
        let jobs = self.waits().map(|(job, wait)| {
            let example = examples.entry(self.cause(job, wait)).or_insert((job, wait));
            (self.jobs[job].uid(), *example)
        });
        Summary::new(self.queues.clone(), jobs, |(job, wait)| self.explain(job, wait))
    }
}

fn queue_states(
    policy: &Policy,
    admitted: &[Admitted<'_>],
    jobs: &[WaitingJob<'_>],
    plan: &Plan,
) -> Vec<QueueState> {
    let empty = |queue: &Queue| {
        let Queue { guarantee, cap, weight, borrow, .. } = *queue;
        QueueState {
            name: queue.name.clone(),
            guarantee,
            cap,
            weight,
            borrow,
            ..QueueState::default()
        }
    };
    let mut states: Vec<_> = policy.queues.iter().map(empty).collect();
    for holder in admitted {
        let Some(queue) = holder.queue else { continue };
        states[queue].used += holder.milli;
        states[queue].admitted += 1;
    }
    for (job, decision) in &plan.decisions {
        let state = &mut states[jobs[*job].queue];
        let milli = jobs[*job].shape.milli();
        if matches!(decision, Decision::Admit(_)) {
            state.used += milli;
            state.admitted += 1;
        } else {
            state.wanted += milli;
            state.waiting += 1;
        }
    }
    states
}
