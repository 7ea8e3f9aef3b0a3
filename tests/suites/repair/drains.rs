//! What a drain does to the work on a node.

use lattice_lab::until;
use serde_json::json;

use super::{FIRST_GPU, ask, await_person, await_phase, own, repairing_lab};
use crate::support::{assert_mentions, await_controller_passes, nodes_of, submit};

#[test]
fn other_work_may_finish_short_work_fills_the_wait_and_no_retry_is_spent() {
    let (lab, controller, (hosts, _agents)) = repairing_lab(1, "");
    lab.patch("latticeclusters/lab", &json!({"spec": {"drain": {"waitForJobs": true}}}));
    let long = submit(&lab, "long", "gpu: {count: 4}, backoffLimit: 0");
    lab.await_field(&long, "/status/phase", "Running");
    let repair = ask(&lab, "first", "nodeName: gpu-1, action: Reboot");
    lab.await_message(&repair, "to finish");
    lab.await_message(&long, "node gpu-1 is fenced for a Reboot");

    let tolerant = submit(&lab, "tolerant", "gpu: {}, tolerations: [{operator: Exists}]");
    let short = submit(&lab, "short", "gpu: {}, preemptible: true, timeout: 20m, backoffLimit: 0");
    assert_eq!(nodes_of(&lab.await_running("short", 1)), ["gpu-1"]);
    lab.await_message(&tolerant, "is fenced");
    await_controller_passes(&controller, 3);
    assert!(hosts[0].calls().is_empty());

    lab.end_pod(&lab.await_running("long", 1)[0], 0);
    hosts[0].await_calls(&["reboot"]);
    let moved = lab.await_field(&short, "/status/lastEnding/reason", "NodeRepair");
    assert_eq!(moved["status"]["retries"], 0);
    assert_eq!(lab.get(&long)["status"]["attempts"], 1);
    lab.reboot(&hosts[0]);
    await_phase(&lab, &repair, "Succeeded");

    // At the limit it stops a job that a PodDisruptionBudget of ours protects.
    lab.await_field(&tolerant, "/status/phase", "Running");
    lab.set_repair("drainTimeout: 3s");
    let drain = ask(&lab, "second", "nodeName: gpu-1, action: Drain");
    let moved = lab.await_field(&tolerant, "/status/lastEnding/reason", "NodeRepair");
    assert_eq!(moved["status"]["retries"], 0);
    await_person(&lab, &drain, "Drained");
    lab.delete(&drain);
    lab.await_running("tolerant", 1);
}

#[test]
fn a_budget_that_blocks_is_named_and_not_waited_on_for_ever() {
    let (lab, _controller, (hosts, _agents)) = repairing_lab(1, "");
    let pod = |name: &str| {
        let spec = "nodeName: gpu-1, containers: [{name: c, image: i, resources: {limits: {nvidia.com/gpu: 1}}}]";
        lab.apply(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: {name}}}}}, spec: {{{spec}}}}}"));
        lab.await_field(&format!("default/pods/{name}"), "/status/phase", "Running");
    };
    pod("guarded");
    pod("plain");
    lab.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep-one}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}");
    lab.await_field("default/poddisruptionbudgets/keep-one", "/status/currentHealthy", 1);

    let asked = ask(&lab, "asked", "nodeName: gpu-1, action: Reset");
    lab.await_message(&asked, "default/guarded cannot be evicted: The disruption budget keep-one");
    assert!(lab.get("default/pods/plain")["metadata"]["deletionTimestamp"].is_null());
    lab.delete(&asked);
    lab.await_fence("gpu-1", false);

    // The kubelet has no record of who holds the GPU, so both may.
    hosts[0].log_xid(0, 48);
    until("the eviction", || lab.get("default/pods/plain"), serde_json::Value::is_null);
    lab.await_message(&own("gpu-1", 1), "keep-one");
    lab.set_repair("drainTimeout: 1s");
    assert_mentions(await_person(&lab, &own("gpu-1", 1), "DrainBlocked"), &["keep-one"]);
    assert!(hosts[0].calls().is_empty());
    lab.delete("default/pods/guarded");
    hosts[0].await_calls(&[FIRST_GPU]);
}
