//! From a fatal Xid to the job running elsewhere, and to its node back in service. The reset is instant.

use std::time::Instant;

use lattice_lab::{Lab, until};
use serde_json::json;

use super::reporting::job;

const ROUNDS: usize = 5;

fn measure(size: usize) {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.turn_on_repair("auto", "maxRepairs: 20");
    let _controller = lab.start_controller("");
    let (hosts, _agents) = lab.add_repairing_fleet(size, "--interval 30s");
    lab.request("POST", "default/latticejobs", Some(&job("j", json!({"gpu": {"count": 8}}))))
        .unwrap();
    let node_of_job =
        || lab.await_running("j", 1)[0]["spec"]["nodeName"].as_str().unwrap().to_owned();
    let (mut moved, mut back) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        let node = node_of_job();
        lab.await_field("default/latticejobs/j", "/status/phase", "Running");
        let started = Instant::now();
        hosts.iter().find(|host| host.name() == node).unwrap().log_xid(0, 48);
        until("the job to move", node_of_job, |other| *other != node);
        moved.push(started.elapsed().as_secs_f64());
        let succeeded = || {
            lab.list("noderepairs")
                .iter()
                .filter(|repair| repair["status"]["phase"] == "Succeeded")
                .count()
        };
        until("the repair", succeeded, |count| *count == round);
        lab.await_fence(&node, false);
        lab.await_label(&node, true);
        back.push(started.elapsed().as_secs_f64());
    }
    for (what, mut seconds) in [("the job runs elsewhere", moved), ("the node is back", back)] {
        seconds.sort_by(f64::total_cmp);
        println!(
            "{size} nodes, {what}: median {:.1} s, longest {:.1} s",
            seconds[ROUNDS / 2],
            seconds[ROUNDS - 1]
        );
    }
}

/// From five nodes on, a fault waits a moment, in case it is fleet-wide.
pub(super) fn run() {
    [2, 8].into_iter().for_each(measure);
}
