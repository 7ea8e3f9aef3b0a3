//! Native admission: one scheduling cycle in each pass. Its admissions and preemptions are written
//! and assumed. A job whose writes fail is on `probation`, and those that wait get a `report`.

mod probation;
mod report;

use std::rc::Rc;

use lattice_common::{api::names, metrics::NO_LABELS, source::document_in, text::listed};

use super::{
    Context,
    candidate::{Candidate, QueuePolicy, snapshot},
    compiler::Compiler,
    context::event,
    job_status::{self, Assumption},
};
use crate::{
    admission::Queue,
    cache::{JobIndex, JobInfo},
    fleet::Fleet,
    lifecycle,
    scheduler::{Cycle, Scheduler, WaitingJob, load_policy},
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
        jobs: &JobIndex,
        candidates: &[Candidate<'_>],
        quotas: &mut Quotas<'_>,
    ) -> Vec<Assumption> {
        let parsed = self.policy(context).parsed;
        context
            .metrics
            .policy_valid
            .with_label_values(NO_LABELS)
            .set(u8::from(parsed.is_ok()).into());
        let policy = match parsed {
            Ok(policy) => policy,
            Err(problem) => {
                report::without_policy(context, candidates, &problem);
                return Vec::new();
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
        let (snapshot, admitted) = snapshot(context, fleet, jobs);
        let cycle = self.scheduler.cycle(&snapshot, &policy, &waiting, &jobs.nominations(), quotas);

        let mut assumed = Vec::new();
        for (job, nodes) in cycle.admissions() {
            assumed.extend(job_status::admit(
                context,
                compiler,
                infos[job],
                Some(cycle.queue_name(job)),
                nodes,
            ));
        }
        for (job, why) in cycle.over_quota() {
            job_status::over_quota(context, infos[job], &why);
        }
        let is_admitting = !assumed.is_empty();
        assumed.extend(preempt(context, &cycle, &waiting, &infos, &admitted));
        self.reporter.report(context, &cycle, &infos, is_admitting);
        assumed
    }
}

/// Nobody is stopped for a job until a dry run has shown that its own admission can be stored.
fn preempt(
    context: &Context<'_>,
    cycle: &Cycle<'_>,
    waiting: &[WaitingJob<'_>],
    infos: &[&JobInfo],
    admitted: &[&JobInfo],
) -> Vec<Assumption> {
    let mut assumed = Vec::new();
    for (victim, by) in cycle.preemptions() {
        if probation::last_passed(context, infos[by]).is_none() {
            job_status::probe(context, infos[by], Priority::Work);
            continue;
        }
        let victim = admitted[victim];
        let message = cycle.preemption_message(&victim.job, by);
        let nomination = Some(waiting[by].nomination());
        assumed.extend(job_status::update(context, victim, Priority::Work, |status| {
            lifecycle::preempt(status, &message, nomination, context.now);
        }));
    }
    assumed
}
