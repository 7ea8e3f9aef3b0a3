//! What the controller costs at rest, with no job and with many finished ones.

use std::{thread::sleep, time::Duration};

use lattice_lab::{Lab, Process, eventually};
use serde_json::json;

use super::reporting::{ReportingNodes, for_each_at_once, job};

const JOBS: u32 = 2_500;
const SETTLING: Duration = Duration::from_secs(15);
const MEASURED: Duration = Duration::from_secs(45);

fn at_rest(controller: &Process) -> String {
    sleep(SETTLING);
    let before = controller.cpu_seconds();
    sleep(MEASURED);
    let cores = (controller.cpu_seconds() - before) / MEASURED.as_secs_f64();
    format!("{cores:.4} cores, {:.0} MiB", controller.memory("VmRSS"))
}

pub(super) fn run() {
    let mut lab = Lab::start();
    lab.open_for_jobs();
    lab.stop_controllers();
    let mut nodes = ReportingNodes::add(&lab, 4);
    nodes.start_renewing();
    let controller = lab.start_controller("");
    println!("at rest with no job: {}", at_rest(&controller));

    let runner = lattice_lab::RUNTIME.spawn(super::kueue::run_jobs(lab.clone()));
    for_each_at_once(JOBS, async |index| {
        let wanted = job(&format!("small-{index}"), json!({}));
        lab.send("POST", "default/latticejobs", Some(&wanted)).await.unwrap();
    });
    let succeeded = || controller.metric("lattice_jobs{phase=\"Succeeded\"}").unwrap_or(0.0);
    for step in (0..=JOBS).step_by(500) {
        eventually("jobs to succeed", || succeeded() >= step.into());
    }
    runner.abort();
    println!("at rest with {JOBS} finished jobs: {}", at_rest(&controller));
}
