//! Kueue's baseline scenario as LatticeJobs: 15,000 jobs in 30 queues on 600 GPUs. The compiled
//! Jobs get no pods; we complete each after its running time.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{Config, Event},
};
use lattice_common::{api::stored_time, cluster};
use lattice_lab::{Cluster, Lab, Process, RUNTIME};
use serde_json::json;

use super::{
    reporting::{ReportingNodes, job},
    requests::Requests,
};

const QUEUES: u32 = 30;
const JOBS: f64 = 15_000.0;

struct Class {
    name: &'static str,
    jobs: u32,
    workers: u32,
    gpus: u32,
    runs: Duration,
    priority: i32,
    every: Duration,
}

const fn class(
    name: &'static str,
    jobs: u32,
    (workers, gpus): (u32, u32),
    runs: u64,
    priority: i32,
    every: u64,
) -> Class {
    Class {
        name,
        jobs,
        workers,
        gpus,
        runs: Duration::from_millis(runs),
        priority,
        every: Duration::from_millis(every),
    }
}

/// A node has eight GPUs, so a large job's twenty are five workers of four.
static CLASSES: [Class; 3] = [
    class("small", 350, (1, 1), 200, 50, 100),
    class("medium", 100, (1, 5), 500, 100, 500),
    class("large", 50, (5, 4), 1000, 200, 1200),
];

async fn submit(cluster: Cluster, queue: u32, class: &Class) {
    let mut tick = tokio::time::interval(class.every);
    for index in 0..class.jobs {
        tick.tick().await;
        let spec = json!({"queueName": format!("q{queue}"), "priority": class.priority, "preemptible": true, "workers": class.workers, "gpu": {"count": class.gpus}});
        cluster
            .send(
                "POST",
                "default/latticejobs",
                Some(&job(&format!("{}-{queue}-{index}", class.name), spec)),
            )
            .await
            .unwrap();
    }
}

async fn complete(cluster: Cluster, name: String, uid: String) {
    let class = CLASSES.iter().find(|class| name.starts_with(class.name)).unwrap();
    tokio::time::sleep(class.runs).await;
    let (now, conditions) = (
        stored_time(jiff::Timestamp::now()),
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"})),
    );
    let indexes =
        if class.workers == 1 { "0".to_owned() } else { format!("0-{}", class.workers - 1) };
    let status = json!({"startTime": now, "completionTime": now, "succeeded": class.workers, "completedIndexes": indexes, "conditions": conditions});
    // It fails if the job has been preempted meanwhile.
    drop(
        cluster
            .send(
                "PATCH",
                &format!("default/jobs/{name}/status"),
                Some(&json!({"metadata": {"uid": uid}, "status": status})),
            )
            .await,
    );
}

pub(super) async fn run_jobs(cluster: Cluster) {
    let mut seen = std::collections::HashSet::new();
    let mut events = std::pin::pin!(cluster::watch(
        Api::<PartialObjectMeta<Job>>::all(cluster.client.clone()),
        Config::default()
    ));
    while let Some(event) = events.next().await {
        if let Ok(Event::Apply(job) | Event::InitApply(job)) = event
            && seen.insert(job.uid())
        {
            tokio::spawn(complete(cluster.clone(), job.name_any(), job.uid().unwrap()));
        }
    }
}

/// With the controller in the folder `programs`.
pub(super) fn run(programs: &std::path::Path) {
    let mut lab = Lab::start();
    lab.open_for_jobs();
    let queues: Vec<_> = (0..QUEUES).map(|queue| json!({"name": format!("q{queue}"), "guaranteeGPU": 20_000, "borrow": true, "reclaim": true})).collect();
    lab.set_policy(&json!({"queues": queues}).to_string());
    lab.stop_controllers();
    let mut nodes = ReportingNodes::add(&lab, 75);
    nodes.start_renewing();
    let mut command = lab.program_from(programs, "lattice-controller");
    command.args(["--metrics-port", "0", "--metrics-address", "127.0.0.1"]);
    let controller = Process::start(command, &lab.file("controller.log", ""));
    let (before, server_before) = (Requests::so_far(&lab), lab.api_server().cpu_seconds());
    let (started, runner) = (Instant::now(), RUNTIME.spawn(run_jobs(lab.clone())));
    for (queue, class) in
        (0..QUEUES).flat_map(|queue| CLASSES.iter().map(move |class| (queue, class)))
    {
        RUNTIME.spawn(submit(lab.clone(), queue, class));
    }
    for second in 1_u32.. {
        let done = controller.metric("lattice_jobs{phase=\"Succeeded\"}").unwrap_or(0.0);
        if done >= JOBS {
            break;
        } else if second.is_multiple_of(30) {
            eprintln!("{:.0?}: {done} have succeeded", started.elapsed());
        }
        sleep(Duration::from_secs(1));
    }
    runner.abort();
    println!(
        "Kueue's baseline: {:.0?}; controller {:.0} CPU-s in {} passes, peak {:.0} MiB; API server {:.0} CPU-s",
        started.elapsed(),
        controller.cpu_seconds(),
        controller.metric("lattice_controller_pass_duration_seconds_count").unwrap(),
        controller.memory("VmHWM"),
        lab.api_server().cpu_seconds() - server_before
    );
    before.print_for_each_job(&lab, JOBS);
}
