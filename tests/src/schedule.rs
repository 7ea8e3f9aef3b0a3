//! Traces and schedules of `lattice simulate`, read and judged with none of the planner's code.

use std::{collections::HashMap, fs, path::Path};

use serde_json::Value;

use crate::{program, run, scratch_folder};

pub const GPUS_PER_NODE: u64 = 8;

#[derive(Debug, Clone)]
pub struct Job {
    pub name: String,
    pub submit: u64,
    pub duration: u64,
    pub workers: u64,
    pub gpus: u64,
    pub timeout: u64,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub job: usize,
    pub start: u64,
    pub end: u64,
    /// For each worker.
    pub nodes: Vec<usize>,
}

fn rows(path: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

/// Of a plain file, with its columns in the documented order.
pub fn read_trace(path: &Path) -> Vec<Job> {
    let job = |cells: Vec<String>| {
        let [submit, duration, workers, gpus, timeout] =
            [1, 2, 3, 4, 5].map(|column| cells[column].parse().unwrap());
        Job { name: cells[0].clone(), submit, duration, workers, gpus, timeout }
    };
    rows(path).into_iter().map(job).collect()
}

/// The report, and the schedule.
pub fn simulate(trace: &Path, nodes: usize, policy: &str, flags: &[&str]) -> (Value, Vec<Attempt>) {
    let folder = scratch_folder();
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    let arguments =
        format!("simulate -o json --nodes {nodes} --policy policy.yaml --schedule out.csv --trace");
    let mut command = program("lattice");
    command.current_dir(folder.path()).args(arguments.split(' ')).arg(trace).args(flags);
    let report = run(&mut command).json();
    let numbers: HashMap<_, _> =
        read_trace(trace).into_iter().map(|job| job.name).zip(0..).collect();
    let attempt = |cells: Vec<String>| Attempt {
        job: numbers[&cells[0]],
        start: cells[1].parse().unwrap(),
        end: cells[2].parse().unwrap(),
        nodes: cells[3].split(' ').map(|node| node.parse().unwrap()).collect(),
    };
    (report, rows(&folder.path().join("out.csv")).into_iter().map(attempt).collect())
}

/// Every job runs whole and to its end, one attempt after another, and no node is overcommitted.
pub fn assert_valid(jobs: &[Job], nodes: usize, attempts: &[Attempt]) {
    let (mut latest, mut changes) = (vec![None::<&Attempt>; jobs.len()], Vec::new());
    for attempt in attempts {
        let job = &jobs[attempt.job];
        let earliest = latest[attempt.job].replace(attempt).map_or(job.submit, |last| last.end);
        assert!(attempt.start >= earliest, "{attempt:?} of {job:?} starts too early");
        assert_eq!(attempt.nodes.len() as u64, job.workers, "{attempt:?} of {job:?} is partial");
        for node in attempt.nodes.iter().filter(|_| attempt.end > attempt.start) {
            changes.extend([
                (attempt.start, true, *node, job.gpus),
                (attempt.end, false, *node, job.gpus),
            ]);
        }
    }
    for (job, last) in jobs.iter().zip(latest) {
        let ran = last.map(|attempt| attempt.end - attempt.start);
        assert_eq!(ran, Some(job.duration.min(job.timeout)), "{job:?} did not run to its end");
    }
    changes.sort_unstable();
    let mut used = vec![0; nodes];
    for (time, takes, node, gpus) in changes {
        used[node] = if takes { used[node] + gpus } else { used[node] - gpus };
        assert!(used[node] <= GPUS_PER_NODE, "node {node} is overcommitted at {time}");
    }
}

/// When there is room for `job` at the latest, given the `running` attempts.
fn shadow(jobs: &[Job], nodes: usize, running: &[&Attempt], job: &Job) -> u64 {
    let mut free = vec![GPUS_PER_NODE; nodes];
    let mut ends = Vec::new();
    for attempt in running {
        let Job { gpus, timeout, .. } = jobs[attempt.job];
        for node in &attempt.nodes {
            free[*node] -= gpus;
            ends.push((attempt.start + timeout, *node, gpus));
        }
    }
    ends.sort_unstable();
    let mut time = 0;
    for together in ends.chunk_by(|one, other| one.0 == other.0) {
        if free.iter().map(|gpus| gpus / job.gpus).sum::<u64>() >= job.workers {
            break;
        }
        time = together[0].0;
        for (_, node, gpus) in together {
            free[*node] += gpus;
        }
    }
    time
}

/// For `order: age` with one attempt each: once a job is the oldest that waits, and has waited a
/// second, it starts no later than the timeouts of the jobs that ran then allowed.
pub fn assert_no_delay(jobs: &[Job], nodes: usize, attempts: &[Attempt]) {
    let mut by_arrival: Vec<_> = attempts.iter().collect();
    by_arrival.sort_by_key(|attempt| (jobs[attempt.job].submit, attempt.job));
    let mut all_older_started = 0;
    for attempt in by_arrival {
        let job = &jobs[attempt.job];
        let reserved = all_older_started.max(job.submit + 1);
        all_older_started = all_older_started.max(attempt.start);
        if attempt.start > reserved {
            let is_in_the_way = |other: &&Attempt| {
                let is_older = (jobs[other.job].submit, other.job) < (job.submit, attempt.job);
                other.end > reserved && (other.start < reserved || is_older)
            };
            let running: Vec<_> = attempts.iter().filter(is_in_the_way).collect();
            let latest = shadow(jobs, nodes, &running, job);
            assert!(
                attempt.start <= latest,
                "{job:?} could start at {latest}, and did at {}",
                attempt.start
            );
        }
    }
}

/// In hours: the mean of all jobs, the mean of gangs, and the longest of gangs.
#[allow(clippy::cast_precision_loss, reason = "figures are shown to a few digits")]
pub fn waits(jobs: &[Job], attempts: &[Attempt]) -> [f64; 3] {
    let of = |least_workers: u64| -> Vec<_> {
        let chosen = attempts.iter().filter(|attempt| jobs[attempt.job].workers >= least_workers);
        chosen.map(|attempt| (attempt.start - jobs[attempt.job].submit) as f64 / 3600.0).collect()
    };
    let mean = |hours: &[f64]| hours.iter().sum::<f64>() / hours.len() as f64;
    let gangs = of(2);
    [mean(&of(1)), mean(&gangs), gangs.iter().copied().fold(0.0, f64::max)]
}
