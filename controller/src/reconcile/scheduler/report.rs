//! Telling those that wait why: in their statuses, in the summary and in metrics.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{names, stored_time},
    duration::between,
    metrics::sample,
};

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
/// With each summary, so many of the others have their estimate mended.
const MOST_REESTIMATED: usize = 2;
/// An estimate is mended once it is off by this, and by a tenth of the wait.
const LEAST_CORRECTION: Duration = Duration::from_secs(30);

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
    /// By a job's UID, as of the last summary.
    starts: HashMap<String, Timestamp>,
}

fn is_near(stored: Option<Timestamp>, start: Option<Timestamp>, now: Timestamp) -> bool {
    let (Some(stored), Some(start)) = (stored, start) else { return stored == start };
    let error = between(stored.min(start), stored.max(start));
    error < LEAST_CORRECTION.max(between(now, start) / 10)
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
        if is_summary_due {
            self.summarised = Some(now);
            let forecast = cycle.forecast();
            let known = forecast.iter().filter_map(|(job, estimate)| {
                Some((cycle.job(*job).uid().to_owned(), estimate.time()?))
            });
            self.starts = known.collect();
            export(context, cycle);
            let starts = forecast.into_iter().map(|(_, estimate)| estimate).collect();
            publish(context, cycle.summary().with_starts(starts));
        }
        self.write_statuses(context, cycle, infos, is_summary_due);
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
        let mut corrections = if refreshes_front { MOST_REESTIMATED } else { 0 };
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
            let is_due = !is_current || (refreshes_front && is_in_front);
            if !is_due && corrections == 0 {
                continue;
            }
            let stored =
                info.job.status.as_ref().and_then(|status| status.estimated_start.as_ref());
            let (stored, start) = (stored.map(|time| time.0), self.starts.get(info.uid()).copied());
            let stands = is_near(stored, start, now);
            if (stands && !is_due) || !job_status::accepts(context, info, Priority::Report) {
                continue;
            }
            corrections -= usize::from(!is_due);
            let mut why = cycle.explain(job, wait);
            if !is_in_front {
                why = format!("{why} (as it was queued; `lattice why {}` is current)", info.name());
            }
            let written = job_status::update(context, info, Priority::Report, |status| {
                lifecycle::queue(status, reason, &why, now);
                status.queue = Some(queue.to_owned());
                status.estimated_start = if stands { stored } else { start }.map(stored_time);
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
