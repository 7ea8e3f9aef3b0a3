//! From a fault to the node's return, or to a person.

use std::fs;

use lattice_lab::{eventually, until};
use serde_json::json;

use super::{FIRST_GPU, WAIT_FOR_GO, await_person, await_phase, own, repairing_lab};
use crate::support::{assert_mentions, await_controller_passes, await_passes, nodes_of, submit};

#[test]
fn a_job_moves_its_node_is_reset_and_returns_and_a_repeat_offender_needs_a_person() {
    let (lab, controller, (hosts, agents)) = repairing_lab(2, "maxRepairs: 1");
    let job = submit(&lab, "j", "gpu: {count: 8}, backoffLimit: 0");
    assert_eq!(nodes_of(&lab.await_running("j", 1)), ["gpu-1"]);
    lab.await_field(&job, "/status/phase", "Running");
    let clients = json!({"nvidia.com/gpu.deploy.dcgm": "true", "nvidia.com/gpu.deploy.dcgm-exporter": "false"});
    let theirs = json!([{"key": "nvidia.com/gpu", "effect": "NoSchedule"}, {"key": "mine", "effect": "PreferNoSchedule"}]);
    lab.patch("nodes/gpu-1", &json!({"metadata": {"labels": clients}, "spec": {"taints": theirs}}));
    let owner = "{apiVersion: v1, kind: Node, name: gpu-1, uid: UID}";
    let owner = owner.replace("UID", &lab.get("nodes/gpu-1")["metadata"]["uid"].to_string());
    lab.apply(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: dcgm, ownerReferences: [{owner}]}}, \
         spec: {{nodeName: gpu-1, nodeSelector: {{nvidia.com/gpu.deploy.dcgm: 'true'}}, containers: [{{name: c, image: i}}]}}}}"
    ));

    hosts[0].script("reset", WAIT_FOR_GO);
    hosts[0].log_xid(0, 48);
    hosts[0].log_xid(1, 13);
    let repair = own("gpu-1", 1);
    lab.await_message(&repair, "pod default/dcgm still runs");
    assert_eq!(lab.get("nodes/gpu-1")["metadata"]["labels"]["nvidia.com/gpu.deploy.dcgm"], "false");
    assert!(lab.is_fenced("gpu-1") && hosts[0].calls().is_empty());
    lab.delete("default/pods/dcgm");
    hosts[0].await_calls(&[FIRST_GPU]);
    let probes = hosts[0].nvml_inits();
    await_passes(&agents[0], 2);
    assert_eq!(hosts[0].nvml_inits(), probes, "the agent's own probe opened the GPUs");
    assert_eq!(nodes_of(&lab.await_running("j", 1)), ["gpu-2"]);
    lab.await_message(&submit(&lab, "waits", "gpu: {count: 8}"), "gpu-1 is fenced for a Reset");
    assert_eq!(controller.metric("lattice_repairs{phase=\"Repairing\"}"), Some(1.0));

    fs::write(hosts[0].beside("go"), "").unwrap();
    await_phase(&lab, &repair, "Succeeded");
    assert_eq!(nodes_of(&lab.await_running("waits", 1)), ["gpu-1"]);
    assert_eq!(lab.get(&job)["status"]["retries"], 0);
    let node = lab.get("nodes/gpu-1");
    assert_eq!(node["spec"]["taints"], theirs);
    for (label, value) in clients.as_object().unwrap() {
        assert_eq!(&node["metadata"]["labels"][label], value);
    }
    let shown = lab.lattice("get nodes gpu-1").success();
    assert_mentions(&shown, &["gpu-1-repair-1", "compliant after a Reset", "health.xid.13"]);
    assert!(!shown.contains("health.xid.48"), "{shown}");
    lab.await_event("gpu-1", "RepairSucceeded");

    hosts[0].log_xid(0, 48);
    let ticket = await_person(&lab, &own("gpu-1", 2), "TooManyRepairs");
    assert_mentions(ticket, &["serial 1650000000", "Xid 48", "--action check"]);
    assert_eq!(hosts[0].calls(), [FIRST_GPU]);
}

#[test]
fn a_reset_that_fails_or_does_not_help_becomes_a_reboot_and_then_needs_a_person() {
    let (lab, controller, (hosts, _agents)) = repairing_lab(3, "maxUnavailable: 3");
    lab.patch("nodes/gpu-1", &json!({"metadata": {"labels": {"nvidia.com/gpu.deploy.client": "true"}}, "spec": {"unschedulable": true}}));
    hosts[0].script("reset", "echo in use by another client >&2; exit 255");
    hosts[1].script("reset", WAIT_FOR_GO);
    hosts[0].log_xid(0, 48);
    hosts[1].log_xid(0, 48);
    hosts[2].log_xid(0, 64);
    hosts[1].await_calls(&[FIRST_GPU]);
    hosts[1].log_xid(0, 48);
    fs::write(hosts[1].beside("go"), "").unwrap();
    for host in &hosts[..2] {
        host.await_calls(&[FIRST_GPU, "reboot"]);
    }
    await_controller_passes(&controller, 3);
    await_phase(&lab, &own("gpu-1", 1), "Repairing");
    assert_eq!(
        lab.get("nodes/gpu-1")["metadata"]["labels"]["nvidia.com/gpu.deploy.client"],
        "true"
    );

    lab.reboot(&hosts[0]);
    let steps = await_phase(&lab, &own("gpu-1", 1), "Succeeded")["steps"].take();
    assert_mentions(steps, &["in use by another client", "new boot id"]);
    lab.await_fence("gpu-1", false);
    assert_eq!(lab.get("nodes/gpu-1")["spec"]["unschedulable"], true);

    hosts[1].change(|machine| machine.gpus[0].behaviour = lattice_lab::Behaviour::Fail(15));
    lab.reboot(&hosts[1]);
    let ticket = await_person(&lab, &own("gpu-2", 1), "RepairFailed");
    assert_mentions(
        ticket,
        &["Tried: Reset (afterwards", "Reboot (afterwards", "serial 1650000000"],
    );
    assert_mentions(
        lab.lattice("get repairs gpu-2").success(),
        &["NeedsPerson", "health.xid.48", "serial 1650000007"],
    );

    let replace = own("gpu-3", 1);
    await_person(&lab, &replace, "NeedsReplacement");
    assert!(hosts[2].calls().is_empty());
    lab.reboot(&hosts[2]);
    lab.await_label("gpu-3", true);
    await_controller_passes(&controller, 3);
    assert!(lab.is_fenced("gpu-3"));
    lab.lattice("node repair gpu-3 --action check").success();
    lab.await_fence("gpu-3", false);
    lab.await_message(&replace, "took over");
}

#[test]
fn no_restart_repeats_a_step_and_a_reboot_that_never_comes_has_a_deadline() {
    let (lab, controller, (hosts, mut agents)) = repairing_lab(1, "");
    let (host, repair) = (&hosts[0], own("gpu-1", 1));
    host.script("reset", WAIT_FOR_GO);
    host.log_xid(0, 48);
    host.await_calls(&[FIRST_GPU]);
    assert!(controller.terminate().success());
    agents.clear();
    fs::write(host.beside("go"), "").unwrap();
    let _controller = lab.start_controller("");
    agents.push(lab.start_repairing_agent(host, ""));
    host.await_calls(&[FIRST_GPU, "reboot"]);

    agents.clear();
    let agent = lab.start_repairing_agent(host, "");
    await_passes(&agent, 3);
    assert_eq!(host.calls(), [FIRST_GPU, "reboot"]);
    lab.set_repair("rebootTimeout: 1s");
    assert_mentions(
        await_person(&lab, &repair, "RepairFailed"),
        &["the agent stopped during the reset", "no new boot id within 1s"],
    );

    lab.delete(&repair);
    until("a new repair", || host.calls().len(), |calls| *calls == 3);
    eventually("its end", || {
        !lab.is_fenced("gpu-1") && lab.get(&repair)["status"]["phase"] == "Succeeded"
    });
}
