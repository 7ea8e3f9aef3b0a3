//! Controllers that are replaced, killed or frozen while they admit jobs.

use std::collections::BTreeMap;

use lattice_lab::{Lab, eventually, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{await_controller_passes, submit};

#[test]
fn a_new_controller_keeps_to_the_policys_bind_timeout_from_its_first_pass() {
    let mut lab = Lab::start();
    lab.open_for_jobs();
    lab.set_policy("{bindTimeout: 1h, queues: [{name: default, borrow: true}]}");
    lab.stop_controllers();
    let (controller, _fleet) = (lab.start_controller(""), lab.add_fleet(1));
    let job = submit(&lab, "unbound", "gpu: {}");
    lab.await_field("default/jobs/unbound", "/metadata/name", "unbound");
    controller.terminate();
    let long_ago = jiff::Timestamp::now() - std::time::Duration::from_mins(10);
    let time = lattice_common::api::stored_time(long_ago);
    lab.patch(&format!("{job}/status"), &json!({"status": {"admission": {"time": time}}}));
    await_controller_passes(&lab.start_controller(""), 3);
    assert_eq!(lab.get(&job)["status"]["reason"], "NativeAdmitted");
}

#[test]
fn controllers_killed_between_their_writes_admit_nothing_twice_and_lose_no_job() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let _fleet = lab.add_fleet(2);
    let start = || lab.start_controller("--leader-timeout 2s");
    let mut replicas = vec![start(), start()];
    let leader = |replicas: &[lattice_lab::Process]| {
        until(
            "a leader",
            || {
                replicas
                    .iter()
                    .position(|replica| replica.metric("lattice_controller_leader") == Some(1.0))
            },
            Option::is_some,
        )
        .unwrap()
    };
    let assert_within_capacity = || {
        let mut planned: BTreeMap<String, u64> = BTreeMap::new();
        for job in lab.list("default/latticejobs") {
            for (node, workers) in
                job["status"]["admission"]["nodes"].as_object().into_iter().flatten()
            {
                *planned.entry(node.clone()).or_default() += 8 * workers.as_u64().unwrap();
            }
        }
        assert!(planned.values().all(|gpus| *gpus <= 8), "{planned:?}");
    };
    // The leader dies as soon as each of its writes for a new job shows.
    let writes = [
        "latticejobs/NAME",
        "networkpolicies/job-NAME",
        "serviceaccounts/NAME",
        "services/NAME",
        "jobs/NAME",
    ];
    let mut running: Option<(String, Vec<Value>)> = None;
    for (index, write) in writes.into_iter().enumerate() {
        let (name, dying) = (format!("j{index}"), leader(&replicas));
        let job = submit(&lab, &name, "workers: 2, gpu: {count: 8}");
        if let Some((_, pods)) = &running {
            lab.await_field(&job, "/status/phase", "Queued");
            for pod in pods {
                lab.end_pod(pod, 0);
            }
        }
        let (written, started) =
            (format!("default/{}", write.replace("NAME", &name)), std::time::Instant::now());
        let shows = |found: Value| {
            if index == 0 { found["status"]["admission"].is_object() } else { found.is_object() }
        };
        while !shows(lab.get(&written)) {
            assert!(started.elapsed().as_secs() < 90, "{written} never came");
        }
        replicas[dying] = {
            replicas[dying].signal(Signal::SIGKILL);
            start()
        };
        assert_within_capacity();
        let pods = lab.await_running(&name, 2);
        assert_eq!(lab.await_field(&job, "/status/phase", "Running")["status"]["attempts"], 1);
        if let Some((earlier, _)) = running.replace((job, pods)) {
            assert_eq!(lab.get(&earlier)["status"]["phase"], "Succeeded");
        }
    }

    let frozen = leader(&replicas);
    replicas[frozen].signal(Signal::SIGSTOP);
    lab.await_field(&submit(&lab, "late", "gpu: {count: 8}"), "/status/phase", "Queued");
    replicas[frozen].signal(Signal::SIGCONT);
    eventually("the frozen leader to step down", || {
        replicas[frozen].metric("lattice_controller_leader") == Some(0.0)
    });
    assert_within_capacity();
}
