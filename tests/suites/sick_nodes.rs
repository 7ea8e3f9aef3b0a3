//! Work leaves the nodes that fail it.

use lattice_lab::until;
use serde_json::json;

use crate::support::{
    assert_mentions, await_controller_passes, nodes_of, resource, submit, text, working_lab,
};

#[test]
fn a_node_that_turns_pods_away_costs_no_retry_and_is_suspect_for_a_while() {
    let (lab, controller, _fleet) = working_lab(3, "");
    lab.reject_pods("gpu-1", "TopologyAffinityError");
    let run = |name: &str| {
        let job = submit(&lab, name, "gpu: {count: 8}, backoffLimit: 0");
        let pod = lab.await_running(name, 1).remove(0);
        let running = lab.await_field(&job, "/status/phase", "Running");
        lab.end_pod(&pod, 0);
        lab.await_field(&job, "/status/phase", "Succeeded");
        running["status"]["attempts"].as_u64().unwrap()
    };
    assert_eq!(["a", "b", "c"].map(run), [2; 3]);
    assert_mentions(lab.await_event("gpu-1", "Suspect"), &["default/a, default/b, default/c"]);
    assert_mentions(
        lab.lattice("get nodes gpu-1").success(),
        &["compliant,suspect", "3 jobs failed on it"],
    );
    until(
        "the metric",
        || controller.metric("lattice_node_suspect{node=\"gpu-1\"}"),
        Option::is_some,
    );
    assert_eq!(run("spared"), 1);
    submit(&lab, "filler", "workers: 2, gpu: {count: 8}");
    lab.await_running("filler", 2);
    lab.await_message(&submit(&lab, "waiting", "workers: 2, gpu: {count: 8}"), "gpu-1 is suspect");

    lab.set_policy("{suspectFor: 1s, queues: [{name: default, borrow: true}]}");
    lab.await_event("gpu-1", "NoLongerSuspect");
}

#[test]
fn a_retry_avoids_the_node_of_the_failure_and_broken_jobs_accuse_nobody() {
    let (lab, controller, _fleet) = working_lab(2, "");
    for name in ["a", "b", "c"] {
        let job = submit(&lab, name, "gpu: {count: 8}, backoffLimit: 1");
        let first = lab.await_running(name, 1);
        lab.end_pod(&first[0], 1);
        lab.await_field(&job, "/status/attempts", 2);
        let second = lab.await_running(name, 1);
        assert_ne!(nodes_of(&first), nodes_of(&second));
        lab.end_pod(&second[0], 1);
        lab.await_field(&job, "/status/phase", "Failed");
    }
    await_controller_passes(&controller, 3);
    assert!(!lab.lattice("get nodes").success().contains("suspect"));
}

#[test]
fn after_a_mass_failures_hold_jobs_move_a_few_at_a_time() {
    let (lab, controller, (hosts, _agents)) = working_lab(5, "--mass-failure-hold 1h");
    let jobs = ["a", "b", "c", "d", "e"].map(|name| submit(&lab, name, "gpu: {count: 8}"));
    for job in &jobs {
        lab.await_field(job, "/status/phase", "Running");
    }
    for host in &hosts {
        host.log_xid(0, 79);
    }
    lab.await_message(&jobs[0], "mass-failure hold of 1h");
    assert_mentions(lab.lattice("why a").success(), &["Running", "Xid 79", "hold"]);

    assert!(controller.terminate().success());
    let _controller = lab.start_controller("--mass-failure-hold 1s");
    let mut times = jobs.each_ref().map(|job| {
        let requeued = lab.await_field(job, "/status/lastEnding/reason", "NodeFault");
        assert_eq!(requeued["status"]["retries"], 0);
        text(&requeued["status"]["lastEnding"]["time"])
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    });
    times.sort_unstable();
    assert!(times[3] - times[0] >= 9, "{times:?}");
}

#[test]
fn a_replica_leaves_a_gpu_with_a_fatal_fault_whatever_its_budget() {
    let (lab, _controller, (hosts, _agents)) = working_lab(2, "");
    lab.apply(&resource("LatticeService", "s", "gpu: {count: 8}, containers: {c: {image: i}}"));
    lab.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: s}, spec: {minAvailable: 1, selector: {}}}");
    let replicas = || lab.list("default/pods?fieldSelector=status.phase=Running");
    let first = until("a replica", replicas, |pods| pods.len() == 1);
    let host = hosts.iter().find(|host| nodes_of(&first) == [host.name()]).unwrap();
    host.log_xid(0, 79);
    until("another", replicas, |pods| pods.len() == 1 && nodes_of(pods) != [host.name()]);
    lab.await_message("default/latticeservices/s", "1 of 1 replicas ready");
    until(
        "the cause",
        || lab.lattice("why s").stdout,
        |why| why.contains("was evicted") && why.contains("Xid 79"),
    );

    lab.patch(&format!("nodes/{}", host.name()), &json!({"spec": {"unschedulable": true}}));
    assert_mentions(lab.lattice("get nodes").success(), &["non-compliant,cordoned"]);
}

#[test]
fn where_the_scheduler_chooses_pods_prefer_other_nodes_than_a_suspect() {
    let (lab, _controller, _fleet) = working_lab(3, "--admission off");
    lab.reject_pods("gpu-1", "TopologyAffinityError");
    let tempting = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: \
                    [{weight: 30, preference: {matchFields: [{key: metadata.name, operator: In, values: [gpu-1]}]}}]}}";
    let run = |name: &str| {
        let job = submit(&lab, name, &format!("gpu: {{count: 8}}, {tempting}"));
        let pod = lab.await_running(name, 1).remove(0);
        lab.await_field(&job, "/status/phase", "Running");
        lab.end_pod(&pod, 0);
        lab.await_field(&job, "/status/phase", "Succeeded")["status"]["attempts"].take()
    };
    assert_eq!(["a", "b", "c"].map(run), [2; 3]);
    lab.await_event("gpu-1", "Suspect");
    assert_eq!(run("spared"), 1);
}

#[test]
fn a_worker_that_its_kubelet_evicts_spends_no_retry_and_avoids_that_node() {
    let (lab, _controller, _fleet) = working_lab(2, "");
    let job = submit(&lab, "j", "gpu: {count: 8}, backoffLimit: 0");
    let first = lab.await_running("j", 1);
    lab.await_field(&job, "/status/phase", "Running");
    let target =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"});
    let evicted = json!({"phase": "Failed", "reason": "Evicted", "conditions": [target]});
    let path = format!("default/pods/{}/status", text(&first[0]["metadata"]["name"]));
    lab.patch(&path, &json!({"status": evicted}));
    assert_eq!(lab.await_field(&job, "/status/attempts", 2)["status"]["retries"], 0);
    assert_ne!(nodes_of(&lab.await_running("j", 1)), nodes_of(&first));
}
