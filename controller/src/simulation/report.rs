//! What a schedule comes to: waits, utilisation and lost work.

use std::collections::BTreeMap;

use lattice_common::{
    output::{Table, Tabular},
    text::counted,
};
use serde::Serialize;

use super::{Schedule, Setup, Trace, TraceJob, replay::Outcome};

const MOST_STRANDED_SHOWN: usize = 5;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spread {
    name: String,
    jobs: usize,
    mean_hours: f64,
    median_hours: f64,
    p95_hours: f64,
    longest_hours: f64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Loss {
    attempts: usize,
    lost_gpu_hours: f64,
}

#[derive(Debug, Serialize)]
struct Stranded {
    name: String,
    reason: String,
}

/// A job's wait is all its time in the queue, before each of its attempts.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    jobs: usize,
    waits_by_size: Vec<Spread>,
    waits_by_queue: Vec<Spread>,
    /// From the first submission to the last end.
    hours: f64,
    /// The part of the fleet's GPU-hours that attempts held.
    utilisation: f64,
    backfilled: usize,
    preemptions: Loss,
    faults: Loss,
    never_finished: Vec<Stranded>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    estimate_errors: Vec<Spread>,
}

#[allow(clippy::cast_precision_loss, reason = "figures are shown to a few digits")]
fn hours(seconds: i128) -> f64 {
    seconds as f64 / 3600.0
}

impl Spread {
    fn of(name: &str, mut seconds: Vec<i64>) -> Option<Self> {
        seconds.sort_unstable();
        let (jobs, longest) = (seconds.len(), *seconds.last()?);
        let total: i128 = seconds.iter().copied().map(i128::from).sum();
        Some(Self {
            name: name.to_owned(),
            jobs,
            mean_hours: hours(total) / f64::from(u32::try_from(jobs).ok()?),
            median_hours: hours(seconds[jobs / 2].into()),
            p95_hours: hours(seconds[jobs * 95 / 100].into()),
            longest_hours: hours(longest.into()),
        })
    }

    fn table(title: &str, rows: &[Self]) -> Table {
        let mut table = Table::new([title, "JOBS", "MEAN", "MEDIAN", "P95", "LONGEST"]);
        for row in rows {
            let figures = [row.mean_hours, row.median_hours, row.p95_hours, row.longest_hours];
            let figures = figures.map(|hours| format!("{hours:.1}h"));
            table.row([row.name.clone(), row.jobs.to_string()].into_iter().chain(figures));
        }
        table
    }
}

fn waits_by_size(waits: &[(&TraceJob, i64)]) -> Vec<Spread> {
    let of = |name: &str, is_in: &dyn Fn(&TraceJob) -> bool| {
        Spread::of(
            name,
            waits.iter().filter(|(job, _)| is_in(job)).map(|(_, wait)| *wait).collect(),
        )
    };
    let mut rows = vec![of("all jobs", &|_| true), of("gangs", &|job| job.workers > 1)];
    for (name, sizes) in [
        ("1 GPU", 1..=1),
        ("2-4 GPUs", 2..=4),
        ("5-8 GPUs", 5..=8),
        ("9-32 GPUs", 9..=32),
        ("33+ GPUs", 33..=u32::MAX),
    ] {
        rows.push(of(name, &|job| sizes.contains(&(job.workers * job.gpus))));
    }
    rows.into_iter().flatten().collect()
}

fn estimate_errors(schedule: &Schedule) -> Vec<Spread> {
    let mut estimates = schedule.estimates.clone();
    let first = schedule.attempts.iter();
    let errors: Vec<_> =
        first.filter_map(|attempt| Some(estimates[attempt.job].take()? - attempt.start)).collect();
    let (sooner, later): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| *error >= 0);
    let later = later.into_iter().map(i64::abs).collect();
    [Spread::of("started by then", sooner), Spread::of("started later", later)]
        .into_iter()
        .flatten()
        .collect()
}

impl Report {
    pub fn of(trace: &Trace, setup: &Setup<'_>, schedule: &Schedule) -> Self {
        let jobs = &trace.jobs;
        let mut waited: Vec<Option<i64>> = vec![None; jobs.len()];
        let mut queued_since: Vec<_> = jobs.iter().map(|job| job.submit).collect();
        for attempt in &schedule.attempts {
            let since = std::mem::replace(&mut queued_since[attempt.job], attempt.end);
            *waited[attempt.job].get_or_insert(0) += attempt.start - since;
        }
        let mut by_queue: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (queue, wait) in schedule.queues.iter().zip(&waited) {
            by_queue.entry(&setup.policy.queues[*queue].name).or_default().extend(*wait);
        }
        let with_outcome = |outcome| {
            let attempts = schedule.attempts.iter().filter(|attempt| attempt.outcome == outcome);
            let seconds = attempts.clone().map(|attempt| {
                let job = &jobs[attempt.job];
                i128::from(attempt.end - attempt.start) * i128::from(job.workers * job.gpus)
            });
            Loss { attempts: attempts.count(), lost_gpu_hours: hours(seconds.sum()) }
        };
        let [ended, preemptions, faults] =
            [Outcome::Ended, Outcome::Preempted, Outcome::Faulted].map(with_outcome);
        let held = ended.lost_gpu_hours + preemptions.lost_gpu_hours + faults.lost_gpu_hours;
        let first = jobs.iter().map(|job| job.submit).min().unwrap_or(0);
        let last = schedule.attempts.iter().map(|attempt| attempt.end).max().unwrap_or(first);
        let span = hours((last - first).into());
        let fleet = span * f64::from(setup.nodes) * f64::from(setup.gpus_per_node);
        let waits: Vec<_> =
            jobs.iter().zip(waited).filter_map(|(job, wait)| Some((job, wait?))).collect();
        let stranded = |(job, why): &(usize, String)| Stranded {
            name: jobs[*job].name.clone(),
            reason: why.clone(),
        };
        Self {
            jobs: jobs.len(),
            waits_by_size: waits_by_size(&waits),
            waits_by_queue: by_queue
                .into_iter()
                .filter_map(|(name, waits)| Spread::of(name, waits))
                .collect(),
            hours: span,
            utilisation: if fleet > 0.0 { held / fleet } else { 0.0 },
            backfilled: schedule.attempts.iter().filter(|attempt| attempt.is_backfill).count(),
            preemptions,
            faults,
            never_finished: schedule.stranded.iter().map(stranded).collect(),
            estimate_errors: estimate_errors(schedule),
        }
    }
}

impl Tabular for Report {
    fn table(&self) -> String {
        let loss = |loss: &Loss, noun| {
            format!(
                "{}, which lost {:.1} GPU-hours",
                counted(loss.attempts, noun),
                loss.lost_gpu_hours
            )
        };
        let mut parts = vec![
            format!(
                "{} in {:.1} hours: utilisation {:.1}%, {} backfilled\n{}\n{}",
                counted(self.jobs, "job"),
                self.hours,
                self.utilisation * 100.0,
                self.backfilled,
                loss(&self.preemptions, "preemption"),
                loss(&self.faults, "faulted attempt")
            ),
            Spread::table("WAIT BY SIZE", &self.waits_by_size).to_string(),
            Spread::table("WAIT BY QUEUE", &self.waits_by_queue).to_string(),
        ];
        if !self.estimate_errors.is_empty() {
            parts.push(Spread::table("ERROR OF ESTIMATES", &self.estimate_errors).to_string());
        }
        if !self.never_finished.is_empty() {
            let shown = self.never_finished.iter().take(MOST_STRANDED_SHOWN);
            let lines: Vec<_> =
                shown.map(|job| format!("  {}: {}", job.name, job.reason)).collect();
            parts.push(format!(
                "{} never finished:\n{}",
                counted(self.never_finished.len(), "job"),
                lines.join("\n")
            ));
        }
        parts.join("\n\n")
    }
}
