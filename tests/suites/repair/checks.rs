//! Checks that run as pods.

use lattice_lab::{Effect, Lab, Obstacle, eventually, until};
use serde_json::{Value, json};

use super::{FIRST_GPU, ask, await_person, await_phase, own, repairing_lab};
use crate::support::{assert_mentions, nodes_of, submit, text};

fn set_checks(lab: &Lab, checks: &str) {
    // A node that joined in the same second would be new.
    let joined = lab
        .list("nodes")
        .into_iter()
        .map(|node| {
            text(&node["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>().unwrap()
        })
        .max();
    eventually("the next second", || {
        joined.is_none_or(|at| jiff::Timestamp::now().as_second() > at.as_second())
    });
    lab.set_repair(&format!("checks: [{checks}]"));
    lab.await_object("latticeclusters/lab", "checks", |cluster| {
        cluster["status"].to_string().contains("ChecksNewNodes")
    });
}

fn dcgm(status: &str) -> String {
    let result = json!({"entity_group": "GPU", "entity_id": 0, "status": status});
    json!({"DCGM Diagnostic": {"test_categories": [{"tests": [{"name": "memory", "results": [result]}]}]}}).to_string()
}

fn nccl(bandwidth: u32) -> String {
    format!("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {bandwidth} \n")
}

#[test]
fn a_new_or_repaired_node_takes_no_work_until_its_checks_pass() {
    let (lab, _controller, _) = repairing_lab(0, "");
    set_checks(&lab, "{name: dcgm, image: missing/dcgm, format: dcgm, timeout: 2s}");
    let job = submit(&lab, "j", "gpu: {count: 8}");
    let (hosts, _agents) = lab.add_repairing_fleet(1, "");
    let message = await_person(&lab, &own("gpu-1", 1), "CheckNotRun");
    assert_mentions(message, &["ImagePullBackOff", "nothing against the GPUs"]);
    assert!(hosts[0].calls().is_empty());

    set_checks(&lab, "{name: dcgm, image: dcgm, format: dcgm}, {name: plain, image: plain}");
    let pod = lab.await_check("gpu-1");
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "8");
    lab.end_check(&pod, 0, &dcgm("Pass"));
    let pod = lab.await_check("gpu-1");
    assert!(lab.get(&job)["status"]["admission"].is_null());
    lab.end_pod(&pod, 0);
    lab.await_running("j", 1);

    hosts[0].log_xid(0, 48);
    lab.end_check(&lab.await_check("gpu-1"), 226, &dcgm("Fail"));
    hosts[0].await_calls(&[FIRST_GPU, "reboot"]);
    lab.reboot(&hosts[0]);
    lab.end_check(&lab.await_check("gpu-1"), 226, &dcgm("Fail"));
    assert_mentions(
        await_person(&lab, &own("gpu-1", 2), "RepairFailed"),
        &["check dcgm failed: memory on GPU 0"],
    );
    assert!(lab.is_fenced("gpu-1"));
}

#[test]
fn a_scheduled_check_gives_way_to_work_and_a_suspect_or_slow_node_is_found() {
    let (lab, controller, _fleet) = repairing_lab(4, "maxUnavailable: 4");
    set_checks(&lab, "{name: nccl, image: nccl, format: nccl, every: 24h}");
    let nodes = ["gpu-1", "gpu-2", "gpu-3", "gpu-4"];
    let pods = nodes.map(|node| lab.await_check(node));
    assert!(!nodes.iter().any(|node| lab.is_fenced(node)));
    for pod in &pods[1..] {
        lab.end_check(pod, 0, &nccl(460));
    }
    until(
        "three results",
        || lab.lattice("get repairs").success(),
        |shown| shown.matches("passed nccl").count() == 3,
    );

    let job = submit(&lab, "j", "workers: 4, gpu: {count: 8}");
    assert_eq!(nodes_of(&lab.await_running("j", 4)), nodes);
    assert_eq!(lab.get(&job)["status"]["attempts"], 1);
    lab.delete(&job);

    lab.end_check(&lab.await_check("gpu-1"), 0, &nccl(300));
    assert_mentions(
        await_person(&lab, &own("gpu-1", 1), "CheckFailed"),
        &["300 GB/s is slower than the 460"],
    );
    lab.await_fence("gpu-1", true);
    let series = "lattice_node_check{check=\"nccl\",node=\"gpu-1\",outcome=\"Failed\"}";
    until(series, || controller.metric(series), Option::is_some);

    let suspect = json!({"type": "LatticeSuspect", "status": "True", "message": "jobs failed", "lastTransitionTime": jiff::Timestamp::now()});
    lab.patch(
        "nodes/gpu-2/status",
        &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, suspect]}}),
    );
    let pod = lab.await_check("gpu-2");
    assert!(lab.is_fenced("gpu-2"));
    lab.end_check(&pod, 2, "Test CUDA failure: the driver is too old");
    lab.await_message(&own("gpu-2", 2), "stays in service, but check nccl could not run");
    lab.await_fence("gpu-2", false);
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let all = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    &all.iter().find(|variable| variable["name"] == name).unwrap()["value"]
}

#[test]
fn a_pair_that_fails_is_tried_with_other_partners_until_the_bad_node_is_known() {
    let (lab, _controller, _fleet) = repairing_lab(3, "");
    set_checks(&lab, "{name: fabric, image: nccl, format: nccl, pair: true, minBandwidth: 100}");
    // gpu-2 has the bad link.
    let run = |node: &str, partner: &str| {
        let (first, second) = (lab.await_check(node), lab.await_check(partner));
        assert_eq!(
            [variable(&second, "MASTER_ADDR"), variable(&second, "NODE_RANK")],
            ["192.0.2.1", "1"]
        );
        lab.end_check(&second, 0, "done");
        lab.end_check(&first, 0, &nccl(if [node, partner].contains(&"gpu-2") { 40 } else { 380 }));
    };
    let asked = ask(&lab, "asked", "nodeName: gpu-1, action: Check");
    run("gpu-1", "gpu-2");
    run("gpu-1", "gpu-3");
    await_phase(&lab, &asked, "Succeeded");

    run("gpu-2", "gpu-1");
    run("gpu-2", "gpu-3");
    assert_mentions(await_person(&lab, &own("gpu-2", 1), "CheckFailed"), &["40 GB/s is below"]);
    assert_eq!(["gpu-1", "gpu-2", "gpu-3"].map(|node| lab.is_fenced(node)), [false, true, false]);
}

#[test]
fn the_nodes_of_a_rollout_are_each_others_partners() {
    let (lab, _controller, _fleet) = repairing_lab(2, "");
    set_checks(&lab, "{name: fabric, image: nccl, pair: true}");
    lab.lattice("node repair -l pool=h100 --action check").success();
    for _ in 0..2 {
        for pod in ["gpu-1", "gpu-2"].map(|node| lab.await_check(node)) {
            lab.end_pod(&pod, 0);
        }
    }
    until(
        "its end",
        || lab.lattice("get repairs").success(),
        |shown| shown.matches("passed fabric").count() == 2,
    );
}

#[test]
fn a_new_node_takes_no_work_while_its_checks_cannot_be_seen() {
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.turn_on_repair("auto", "");
    let (_controller, proxy) = lab.start_controller_behind_proxy("");
    proxy.obstruct(Obstacle::to_reads("/noderepairs", Effect::Fail));
    proxy.expire_watches();
    set_checks(&lab, "{name: plain, image: plain}");
    eventually("the watch to fail", || proxy.obstructed() > 0);
    let _fleet = lab.add_repairing_fleet(1, "");
    let job = submit(&lab, "j", "gpu: {count: 8}");
    let why = || lab.lattice("why j").stdout;
    until("the cause", why, |why| why.contains("cannot watch NodeRepairs"));
    assert!(lab.get(&job)["status"]["admission"].is_null());
}
