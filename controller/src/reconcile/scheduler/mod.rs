//! Native admission: one scheduling cycle in each pass. Its admissions and preemptions are written
//! and assumed. A job whose writes fail is on `probation`, and those that wait get a `report`.
//! Each queue's `past_use` is stored for the next leader.

mod past_use;
mod probation;
mod report;

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use lattice_common::{api::names, metrics::NO_LABELS, source::document_in, text::listed};

use super::{
    Context,
    candidate::{Candidate, GangDecision, Gangs, QueuePolicy, WaitingGang, snapshot},
    children,
    compiler::Compiler,
    context::event,
    job_status::{self, Assumption},
};
use crate::{
    admission::Queue,
    cache::{JobIndex, JobInfo},
    fleet::Fleet,
    lifecycle,
    scheduler::{Cycle, Repairs, Scheduler, WaitingJob, load_policy},
    workload::resource_quota::Quotas,
    writer::{Change, Priority, Step, Target},
};

#[derive(Default)]
pub(crate) struct SchedulerReconciler {
    /// The policy's text, and what it was read as.
    policy: Option<(Option<Vec<u8>>, QueuePolicy)>,
    scheduler: Scheduler,
    probation: probation::Probation,
    reporter: report::Reporter,
    past_use: past_use::Store,
    /// By a node's name: the thousandths of a GPU that the last cycle reserved on it.
    pub(crate) reserved: HashMap<String, i64>,
}

/// All that waits, and all that is admitted.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub(crate) jobs: &'a JobIndex,
    pub(crate) candidates: &'a [Candidate<'a>],
    pub(crate) gangs: &'a Gangs,
    pub(crate) repairs: &'a Repairs,
}

impl SchedulerReconciler {
    pub(crate) fn policy(&mut self, context: &Context<'_>) -> QueuePolicy {
        let stored = context.own_config_map(names::QUEUES_CONFIG_MAP);
        let text = stored.as_ref().and_then(|map| document_in(map, &[names::QUEUES_KEY]).ok());
        let version = match &self.policy {
            Some((known, policy)) if known.as_deref() == text => return policy.clone(),
            Some((_, policy)) => policy.version + 1,
            None => 0,
        };
        let parsed = load_policy(text, &context.options.namespace).map(Rc::new).map_err(Rc::from);
        let queues = parsed.iter().flat_map(|policy| &policy.queues);
        let warnings = listed(queues.filter_map(Queue::warning), 3);
        if let Some(stored) = stored.as_ref().filter(|_| !warnings.is_empty()) {
            tracing::warn!("{warnings}");
            let write = Target::new("queue policy", "", "").write("warn", Priority::Report);
            context.writes.submit(write, || {
                Change::of([Step::Publish(event(&**stored, true, "TinyAmount", &warnings))])
            });
        }
        self.policy.insert((text.map(<[u8]>::to_vec), QueuePolicy { parsed, version })).1.clone()
    }

    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        compiler: &Compiler,
        Work { jobs, candidates, gangs, repairs }: Work<'_>,
        quotas: &mut Quotas<'_>,
    ) -> (Vec<Assumption>, Vec<GangDecision>) {
        let parsed = self.policy(context).parsed;
        context
            .metrics
            .policy_valid
            .with_label_values(NO_LABELS)
            .set(u8::from(parsed.is_ok()).into());
        let policy = match parsed {
            Ok(policy) => policy,
            Err(problem) => {
                self.reserved.clear();
                report::without_policy(context, candidates, &problem);
                return Default::default();
            }
        };
        let (mut waiting, mut infos) =
            (Vec::with_capacity(candidates.len()), Vec::with_capacity(candidates.len()));
        for &Candidate { info, shape } in self.probation.trusted(context, candidates) {
            match info.queue.as_ref().map(|(_, queue)| queue) {
                Some(Ok(queue)) => {
                    waiting.push(WaitingJob {
                        job: &info.job,
                        arrival: info.job.arrival,
                        shape,
                        queue: *queue,
                        quota_usage: info.quota_usage.as_deref(),
                    });
                    infos.push(info);
                }
                Some(Err(why)) => report::tell(context, info, "UnknownQueue", why),
                None => {}
            }
        }
        // In both lists the gangs come after the jobs.
        waiting.extend(gangs.waiting.iter().map(|gang| WaitingJob {
            job: &gang.job,
            arrival: gang.arrival,
            shape: &gang.shape,
            queue: gang.queue,
            quota_usage: None,
        }));
        let (mut snapshot, admitted) = snapshot(context, fleet, jobs, repairs);
        gangs.add_to(&mut snapshot);
        let mut nominations = jobs.nominations();
        nominations.extend(gangs.nominations.iter().map(String::as_str));
        self.past_use.sync(context, &policy, &mut self.scheduler.past_use);
        let cycle = self.scheduler.cycle(&snapshot, &policy, &waiting, &nominations, quotas);

        let mut assumed = Vec::new();
        for (job, nodes) in cycle.admissions().filter(|(job, _)| *job < infos.len()) {
            assumed.extend(job_status::admit(
                context,
                compiler,
                infos[job],
                Some(cycle.queue_name(job)),
                nodes,
                cycle.backfill(job),
            ));
        }
        for (job, why) in cycle.over_quota() {
            job_status::over_quota(context, infos[job], &why);
        }
        let is_admitting = !assumed.is_empty();
        let mut decisions = gang_decisions(&cycle, gangs, infos.len());
        let unready = unready_preemptors(context, &cycle, &admitted);
        for (victim, by) in cycle.preemptions() {
            if !can_be_admitted(
                context,
                infos.get(by).copied(),
                by.checked_sub(infos.len()).and_then(|gang| gangs.waiting.get(gang)),
            ) || unready.contains(&by)
            {
                continue;
            }
            let message = cycle.preemption_message(snapshot.admitted[victim].job, by);
            let nomination = waiting[by].nomination();
            match admitted.get(victim) {
                Some(info) => {
                    assumed.extend(job_status::update(context, info, Priority::Work, |status| {
                        lifecycle::preempt(status, &message, Some(nomination), context.now);
                    }));
                }
                None => decisions.push(GangDecision::Preempt {
                    admitted: victim - admitted.len(),
                    message,
                    nomination,
                }),
            }
        }
        self.reserved = cycle.reserved_gpus();
        self.reporter.report(context, &cycle, &infos, is_admitting);
        (assumed, decisions)
    }
}

/// Those with several victims, of which some may turn out not to be stoppable. Each of those is probed.
fn unready_preemptors(
    context: &Context<'_>,
    cycle: &Cycle<'_>,
    admitted: &[&JobInfo],
) -> HashSet<usize> {
    let mut victims: HashMap<_, Vec<_>> = HashMap::new();
    for (victim, by) in cycle.preemptions() {
        victims.entry(by).or_default().push(victim);
    }
    let mut unready = HashSet::new();
    for (by, victims) in victims.iter().filter(|(_, victims)| victims.len() > 1) {
        let jobs = victims.iter().filter_map(|victim| admitted.get(*victim));
        for info in jobs.filter(|info| probation::last_passed(context, info).is_none()) {
            job_status::probe(context, info, Priority::Work);
            unready.insert(*by);
        }
    }
    unready
}

/// Nobody is stopped for a job until it has been shown that its admission can be stored, and its objects created.
fn can_be_admitted(
    context: &Context<'_>,
    job: Option<&JobInfo>,
    gang: Option<&WaitingGang>,
) -> bool {
    let Some(info) = job else { return gang.is_some_and(|gang| gang.is_stored) };
    let has_passed = probation::last_passed(context, info).is_some();
    if !has_passed {
        job_status::probe(context, info, Priority::Work);
    }
    let dry_run = context.writes.queue.outcome(&children::of_job(&info.key), children::LAUNCH);
    let can_launch = dry_run.is_some_and(|outcome| outcome.error.is_none());
    info.awaits_dry_run.set(!can_launch);
    // A dry run passes for a status that is too large to store.
    has_passed && can_launch && !job_status::has_failed(context, info)
}

/// The first gang has the place `first` among all that wait. One that waits as before is left out.
fn gang_decisions(cycle: &Cycle<'_>, gangs: &Gangs, first: usize) -> Vec<GangDecision> {
    let queue = |job| cycle.queue_name(job).to_owned();
    let admissions = cycle.assignments().filter_map(|(job, nodes)| {
        Some(GangDecision::Admit {
            waiting: job.checked_sub(first)?,
            queue: queue(job),
            nodes,
            backfill: cycle.backfill(job),
        })
    });
    let waits = cycle.waits().filter_map(|(job, wait)| {
        let (waiting, reason) = (job.checked_sub(first)?, Cycle::reason(wait));
        let is_told = gangs.waiting[waiting]
            .job
            .status
            .as_ref()
            .is_some_and(|status| status.reason == reason);
        (!is_told).then(|| GangDecision::Wait {
            waiting,
            queue: queue(job),
            reason,
            message: cycle.explain(job, wait),
        })
    });
    admissions.chain(waits).collect()
}
