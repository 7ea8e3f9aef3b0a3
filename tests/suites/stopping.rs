//! While a job's pods stop: its quota, its success, and who may stop them.

use lattice_lab::{Effect, Lab, Obstacle, eventually, until};
use serde_json::{Value, json};

use crate::support::{await_controller_passes, nodes_of, submit, text, working_lab};

fn await_used(lab: &Lab, milli: i64) {
    let used = || lab.lattice("get queues -o json").json()["items"][0]["usedGPU"].clone();
    until("the queue's use", used, |used| *used == milli);
}

#[test]
fn a_deleted_gang_counts_for_the_pods_that_remain_and_its_lost_worker_is_removed() {
    let (lab, controller, _fleet) = working_lab(3, "");
    lab.set_policy("queues: [{name: default, guaranteeGPU: 16000}]");
    let gang =
        submit(&lab, "gang", "workers: 2, gpu: {count: 8}, terminationGracePeriodSeconds: 1");
    let pods = lab.await_running("gang", 2);
    lab.await_field(&gang, "/status/phase", "Running");
    lab.linger(&pods[0], true);
    lab.delete(&gang);
    await_used(&lab, 8_000);

    assert!(controller.terminate().success());
    let _controller = lab.start_controller("");
    let next = submit(&lab, "next", "workers: 2, gpu: {count: 8}");
    lab.await_message(&next, "holds or keeps 8 of the 16");
    lab.lose_node(nodes_of(&pods[..1])[0]);
    lab.await_running("next", 2);
    assert_eq!(
        lab.get(&format!("default/pods/{}", text(&pods[0]["metadata"]["name"]))),
        Value::Null
    );
}

#[test]
fn a_victim_that_exits_0_before_it_is_told_to_stop_has_succeeded() {
    let lab = Lab::start();
    lab.open_for_jobs();
    let (_controller, proxy) = lab.start_controller_behind_proxy("");
    let _fleet = lab.add_fleet(1);
    let victim = submit(&lab, "victim", "gpu: {count: 8}, preemptible: true");
    let pod = lab.await_running("victim", 1).remove(0);
    lab.await_field(&victim, "/status/phase", "Running");
    proxy.obstruct(Obstacle::to_writes("default/jobs/victim", Effect::Fail));
    submit(&lab, "urgent", "gpu: {count: 8}, priority: 1");
    lab.await_field(&victim, "/status/phase", "Preempted");
    lab.end_pod(&pod, 0);
    assert_eq!(lab.await_field(&victim, "/status/phase", "Succeeded")["status"]["attempts"], 1);
    lab.await_running("urgent", 1);
}

#[test]
fn a_job_that_cannot_be_deleted_still_gives_up_its_gpus() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    let victim = submit(&lab, "victim", "gpu: {count: 8}, preemptible: true");
    lab.await_field(&victim, "/status/phase", "Running");
    lab.patch("default/jobs/victim", &json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    submit(&lab, "urgent", "gpu: {count: 8}, priority: 1");
    lab.await_running("urgent", 1);
    lab.await_message(&victim, "finalizers");
}

#[test]
fn a_drain_can_be_made_to_wait_and_preemption_does_not() {
    let (lab, controller, (hosts, _agents)) = working_lab(2, "");
    let steady = submit(&lab, "steady", "gpu: {count: 8}");
    let pod = lab.await_running("steady", 1).remove(0);
    submit(&lab, "spot", "gpu: {count: 8}, preemptible: true");
    lab.await_running("spot", 1);
    await_controller_passes(&controller, 2);
    assert_eq!(lab.list("default/poddisruptionbudgets"), Vec::<Value>::new());

    lab.patch("latticeclusters/lab", &json!({"spec": {"drain": {"waitForJobs": true}}}));
    let budget = "default/poddisruptionbudgets/job-steady";
    lab.await_field(budget, "/status/currentHealthy", 1);
    assert_eq!(lab.list("default/poddisruptionbudgets").len(), 1);
    let name = text(&pod["metadata"]["name"]);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let refusal =
        lab.request("POST", &format!("default/pods/{name}/eviction"), Some(&eviction)).unwrap_err();
    assert!(refusal.to_string().contains("disruption budget"), "{refusal}");

    hosts.iter().find(|host| pod["spec"]["nodeName"] == host.name()).unwrap().log_xid(0, 79);
    lab.await_field(&steady, "/status/lastEnding/reason", "NodeFault");
    lab.patch(&steady, &json!({"spec": {"priority": 1, "preemptible": true}}));
    lab.await_running("steady", 1);
    eventually("the budget to go", || lab.get(budget).is_null());
}

#[test]
fn a_deleted_job_that_a_finalizer_keeps_still_stops_its_workers() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    let kept = submit(&lab, "kept", "gpu: {count: 8}");
    lab.await_field(&kept, "/status/phase", "Running");
    lab.patch(&kept, &json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    lab.delete(&kept);
    submit(&lab, "next", "gpu: {count: 8}");
    lab.await_running("next", 1);
    assert!(lab.get(&kept).is_object());
}
