//! The controller and the console with 5,000 reporting nodes and 10,000 jobs. No pod is created.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use lattice_lab::{Console, Lab, eventually};
use serde_json::json;

use super::reporting::{ReportingNodes, for_each_at_once, job};

const NODES: u32 = 5_000;
const JOBS: u32 = 10_000;
const WORKERS: u32 = 4;

pub(super) fn run() {
    let mut lab = Lab::start();
    lab.open_for_jobs();
    lab.set_policy("{bindTimeout: 1h, queues: [{name: default, borrow: true}]}");
    lab.stop_controllers();
    let mut nodes = ReportingNodes::add(&lab, NODES);
    for_each_at_once(JOBS, async |index| {
        let wanted = job(&format!("job-{index}"), json!({"workers": WORKERS, "gpu": {"count": 8}}));
        lab.send("POST", "default/latticejobs", Some(&wanted)).await.unwrap();
    });
    let controller = lab.start_controller("");
    let is_settled = || {
        controller.metric("lattice_jobs{phase=\"Queued\"}") == Some((JOBS - NODES / WORKERS).into())
            && lab.get("nodes/node-999").to_string().contains("LatticeCompliant")
    };
    while !is_settled() {
        sleep(Duration::from_secs(1));
    }
    nodes.start_renewing();
    let before = controller.cpu_seconds();
    sleep(Duration::from_secs(20));
    let (cores, first_peak) =
        ((controller.cpu_seconds() - before) / 20.0, controller.memory("VmHWM"));

    drop(controller);
    let admitted = lab.list("default/jobs?limit=1").remove(0);
    lab.delete(&format!("default/latticejobs/{}", admitted["metadata"]["name"].as_str().unwrap()));
    let (started, controller) = (Instant::now(), lab.start_controller(""));
    eventually("an admission", || {
        controller.metric("lattice_job_events_total{reason=\"NativeAdmitted\"}").is_some()
    });
    let restart = started.elapsed();
    sleep(Duration::from_secs(10));
    println!(
        "controller, {NODES} nodes and {JOBS} jobs: peak {:.0} MiB, {cores:.2} cores at rest; after a kill, the next admits in {restart:.1?}",
        first_peak.max(controller.memory("VmHWM"))
    );

    drop(controller);
    let console = Console::start(&lab);
    for (path, text) in
        [("/fleet", "node-4999"), ("/nodes/node-7", "Serial"), ("/jobs", "more. Filter")]
    {
        eventually(path, || console.get(path).contains(text));
        let once = |_| {
            let started = Instant::now();
            console.get(path);
            started.elapsed()
        };
        let mut times: Vec<_> = (0..11).map(once).collect();
        times.sort();
        println!("console {path}: median {:.0?}", times[5]);
    }
}
