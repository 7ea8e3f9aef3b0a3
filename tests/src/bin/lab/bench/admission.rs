//! Create-to-admitted: on an idle lab, and while every write for another namespace hangs.

use std::time::Instant;

use lattice_lab::{Effect, Lab, Obstacle, eventually};
use serde_json::json;

use super::reporting::job;

const JOBS: usize = 41;
const TROUBLED_JOBS: usize = 200;

fn measure(lab: &Lab, prefix: &str) -> String {
    let mut millis = Vec::new();
    for number in 0..JOBS {
        let name = format!("{prefix}-{number}");
        let path = format!("default/latticejobs/{name}");
        let wanted = job(&name, json!({"gpu": {"count": 1}}));
        let started = Instant::now();
        lab.request("POST", "default/latticejobs", Some(&wanted)).unwrap();
        while lab.get(&path)["status"]["admission"].is_null() {}
        millis.push(started.elapsed().as_secs_f64() * 1000.0);
        lab.end_pod(&lab.await_running(&name, 1)[0], 0);
        lab.await_field(&path, "/status/phase", "Succeeded");
        lab.await_field(&format!("default/jobs/{name}"), "/status/succeeded", 1);
    }
    millis.sort_by(f64::total_cmp);
    format!("median {:.1} ms, 90th percentile {:.1} ms", millis[JOBS / 2], millis[JOBS * 9 / 10])
}

pub(super) fn run() {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.set_policy("{defaultQueue: default, queues: [{name: default, borrow: true}]}");
    lab.add_namespace("troubled");
    let (_controller, proxy) = lab.start_controller_behind_proxy("");
    let _fleet = lab.add_fleet(1);
    println!("create to admitted, {JOBS} jobs, idle: {}", measure(&lab, "idle"));

    proxy.obstruct(Obstacle::to_writes("troubled", Effect::Hang));
    for number in 0..TROUBLED_JOBS {
        let wanted = job(&format!("job-{number}"), json!({"gpu": {"count": 1}}));
        lab.request("POST", "troubled/latticejobs", Some(&wanted)).unwrap();
    }
    eventually("a write that hangs", || proxy.obstructed() > 0);
    println!("beside {TROUBLED_JOBS} jobs whose every write hangs: {}", measure(&lab, "beside"));
}
