//! Telling those that wait why: in their statuses, in the summary and in metrics.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{api::names, duration::between, metrics::sample};

use crate::{
    admission::{Summary, Wait},
    cache::JobInfo,
    lifecycle,
    reconcile::{Context, candidate::Candidate, context::named, job_status},
    scheduler::Cycle,
    writer::Priority,
};

const SUMMARY_PERIOD: Duration = Duration::from_millis(900);
/// So many jobs at the front have their message kept current. The others' would be a storm of writes.
const KEPT_CURRENT: usize = 3;

/// For this long after an admission, jobs count as starting.
const STARTING: Duration = Duration::from_secs(4);
/// While jobs are starting, a long queue's statuses must not take the API server from them. So after
/// a burst, one more is written in each interval.
const BURST: u32 = 128;
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Reporter {
    summarised: Option<Timestamp>,
    last_admission: Timestamp,
    /// Moves on by [`INTERVAL`] for each status, and never passes the present.
    written_until: Timestamp,
}

pub(super) fn tell(context: &Context<'_>, info: &JobInfo, reason: &str, message: &str) {
    job_status::update(context, info, Priority::Report, |status| {
        lifecycle::queue(status, reason, message, context.now);
    });
}

pub(super) fn without_policy(context: &Context<'_>, candidates: &[Candidate<'_>], problem: &str) {
    for candidate in candidates {
        tell(context, candidate.info, "InvalidPolicy", problem);
    }
    publish(context, Summary::of_problem(problem.to_owned()));
}

fn publish(context: &Context<'_>, summary: Summary) {
    context.publish(named(names::SUMMARY_CONFIG_MAP), names::SUMMARY_KEY, summary.into_text());
}

impl Reporter {
    pub(super) fn report(
        &mut self,
        context: &Context<'_>,
        cycle: &Cycle<'_>,
        infos: &[&JobInfo],
        is_admitting: bool,
    ) {
        let now = context.now;
        if is_admitting {
            self.last_admission = now;
        }
        // The summary of a long queue is a large write.
        let period = SUMMARY_PERIOD * u32::try_from(1 + infos.len() / 2500).unwrap_or(1).min(5);
        let is_summary_due = self.summarised.is_none_or(|last| between(last, now) >= period);
        self.write_statuses(context, cycle, infos, is_summary_due);
        if is_summary_due {
            self.summarised = Some(now);
            export(context, cycle);
            publish(context, cycle.summary());
        }
    }

    /// A job is written when it first waits, or for another kind of reason. Details change too often.
    fn write_statuses(
        &mut self,
        context: &Context<'_>,
        cycle: &Cycle<'_>,
        infos: &[&JobInfo],
        refreshes_front: bool,
    ) {
        let now = context.now;
        let mut saved = INTERVAL * BURST;
        if between(self.last_admission, now) < STARTING {
            saved = saved.min(between(self.written_until, now));
        }
        for (place, (job, wait)) in
            cycle.waits().enumerate().filter(|(_, (job, _))| *job < infos.len())
        {
            if saved < INTERVAL {
                break;
            }
            let (info, queue, reason) = (infos[job], cycle.queue_name(job), Cycle::reason(wait));
            let is_current = info.job.status.as_ref().is_some_and(|status| {
                status.reason == reason
                    && status.queue.as_deref() == Some(queue)
                    && status.observed_generation == info.job.metadata.generation
            });
            let is_in_front = place < KEPT_CURRENT;
            if (is_current && !(refreshes_front && is_in_front))
                || !job_status::accepts(context, info, Priority::Report)
            {
                continue;
            }
            let mut why = cycle.explain(job, wait);
            if !is_in_front {
                why = format!("{why} (as it was queued; `lattice why {}` is current)", info.name());
            }
            let written = job_status::update(context, info, Priority::Report, |status| {
                lifecycle::queue(status, reason, &why, now);
                status.queue = Some(queue.to_owned());
            });
            if written.is_some() {
                saved -= INTERVAL;
            }
        }
        self.written_until = now - saved;
    }
}

fn export(context: &Context<'_>, cycle: &Cycle<'_>) {
    let metrics = context.metrics;
    let gpus = |milli: i64| f64::from(u32::try_from(milli).unwrap_or(u32::MAX)) / 1000.0;
    for gauge in [&metrics.queue_gpus, &metrics.queue_jobs, &metrics.unmet_gpus] {
        gauge.reset();
    }
    for queue in &cycle.queues {
        let amounts = [
            ("used", queue.used),
            ("waiting", queue.wanted),
            ("guarantee", queue.guarantee.into()),
            ("cap", queue.cap.into()),
        ];
        for (state, milli) in amounts {
            metrics.queue_gpus.with_label_values(&[&queue.name, state]).set(gpus(milli));
        }
        for (state, jobs) in [("admitted", queue.admitted), ("waiting", queue.waiting)] {
            metrics.queue_jobs.with_label_values(&[&queue.name, state]).set(sample(jobs));
        }
    }
    for (job, _) in
        cycle.waits().filter(|(_, wait)| matches!(wait, Wait::Capacity | Wait::Reserved))
    {
        let waiting = cycle.job(job);
        let model =
            waiting.job.spec.gpu.as_ref().and_then(|gpu| gpu.model.as_deref()).unwrap_or("any");
        let milli = waiting.shape.milli();
        metrics.unmet_gpus.with_label_values(&[cycle.queue_name(job), model]).add(gpus(milli));
    }
}
