//! Jobs, Deployments, StatefulSets and bare pods, under their real controllers and our gate.

use lattice_lab::{Cluster, Lab, Process, SimulatedHost, eventually, until};
use serde_json::{Value, json};

use crate::support::{
    assert_mentions, await_controller_passes, nodes_of, resource, submit, text, working_lab,
};

const GATE: &str = "schedulingGates: [{name: lattice.dev/admission}],";

fn pod_spec(gpus: u32, more: &str) -> String {
    format!(
        "{{{more} tolerations: [{{operator: Exists}}], containers: [{{name: c, image: i, resources: {{limits: {{nvidia.com/gpu: {gpus}}}}}}}]}}"
    )
}

fn pod(name: &str, metadata: &str, gpus: u32, more: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, {metadata}}}, spec: {}}}",
        pod_spec(gpus, more)
    )
}

fn job(name: &str, pods: u32, labels: &str) -> String {
    let template = format!(
        "{{metadata: {{labels: {{app: {name}}}}}, spec: {}}}",
        pod_spec(8, "restartPolicy: Never,")
    );
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}, labels: {{{labels}}}}}, spec: {{parallelism: {pods}, completions: {pods}, template: {template}}}}}"
    )
}

fn replicas(kind: &str, name: &str, count: u32) -> String {
    let template = format!("{{metadata: {{labels: {{app: {name}}}}}, spec: {}}}", pod_spec(4, ""));
    format!(
        "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}, labels: {{lattice.dev/preemptible: 'true'}}}}, spec: {{replicas: {count}, selector: {{matchLabels: {{app: {name}}}}}, template: {template}}}}}"
    )
}

/// Namespace `default` is managed. With `mutates`, the API server adds the gate.
fn managed_lab(nodes: usize, mutates: bool) -> (Lab, Process, (Vec<SimulatedHost>, Vec<Process>)) {
    let (lab, controller, fleet) = working_lab(nodes, "");
    let served = if mutates {
        "--api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
    } else {
        ""
    };
    lab.apply(&lab.helm(&format!("template lattice manifests/chart -n lattice-system -s templates/admission-gate.yaml {served}")).success());
    lab.kubectl("label namespace default lattice.dev/managed=true", "").success();
    let trial =
        |more| lab.kubectl("create --dry-run=server -o yaml -f -", &pod("trial", "", 1, more));
    until(
        "the refusal",
        || trial("nodeName: gpu-1,").stderr,
        |said| said.contains("schedulingGates: [{name: lattice.dev/admission}]"),
    );
    until(
        "the gate",
        || trial(""),
        |made| made.stdout.contains("lattice.dev/admission") == mutates,
    );
    (lab, controller, fleet)
}

#[track_caller]
fn await_running(lab: &Lab, app: &str, count: usize) -> Vec<Value> {
    let mut pods = Vec::new();
    let progress = || {
        pods = lab.list(&format!(
            "default/pods?labelSelector=app={app}&fieldSelector=status.phase=Running"
        ));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        (
            pods.len(),
            json!(
                lab.list("default/latticegangs")
                    .iter()
                    .map(|gang| [&gang["spec"], &gang["status"]])
                    .collect::<Vec<_>>()
            )
            .to_string(),
        )
    };
    until(&format!("{count} running pods of {app}"), progress, |(found, _)| *found == count);
    pods
}

#[track_caller]
fn await_why(lab: &Lab, name: &str, expected: &str) {
    until(expected, || lab.lattice(&format!("why {name}")), |why| why.stdout.contains(expected));
}

#[test]
fn an_unchanged_job_starts_whole_on_proven_nodes_and_keeps_its_admission() {
    let (lab, controller, (hosts, _agents)) = managed_lab(3, true);
    hosts[0].log_xid(0, 79);
    lab.await_label("gpu-1", false);
    let own = submit(&lab, "own", "gpu: {count: 8}");
    lab.await_running("own", 1);
    lab.apply(&job("pair", 2, ""));
    await_why(&lab, "job/pair", "needs 2 nodes with 8 free GPUs, 1 qualifies");
    assert_mentions(lab.lattice("get jobs").success(), &["job/pair", "0/2", "Queued"]);
    lab.await_event("pair", "NativeQueued");
    await_running(&lab, "pair", 0);
    lab.delete(&own);
    let pods = await_running(&lab, "pair", 2);
    assert_eq!(nodes_of(&pods), ["gpu-2", "gpu-3"]);

    assert!(controller.terminate().success());
    submit(&lab, "next", "gpu: {count: 8}, priority: 9");
    lab.end_pod(&pods[0], 1);
    let _controller = lab.start_controller("");
    let pods = await_running(&lab, "pair", 2);
    assert_eq!(lab.list("default/latticegangs")[0]["status"]["attempts"], 1);
    for pod in &pods {
        lab.end_pod(pod, 0);
    }
    lab.await_running("next", 1);
    eventually("its record to go", || lab.list("default/latticegangs").is_empty());
}

#[test]
fn a_job_is_suspended_for_a_preemption_a_fault_or_its_timeout_and_spends_no_retry() {
    let (lab, _controller, (hosts, _agents)) = managed_lab(2, true);
    lab.apply(&job("spot", 2, "lattice.dev/preemptible: 'true'"));
    await_running(&lab, "spot", 2);
    lab.apply(&job("urgent", 1, "lattice.dev/priority: '5'"));
    let urgent = await_running(&lab, "urgent", 1);
    assert_mentions(lab.await_event("spot", "NativePreempted"), &["preempted for job urgent"]);
    await_running(&lab, "spot", 0);

    hosts.iter().find(|host| nodes_of(&urgent) == [host.name()]).unwrap().log_xid(0, 79);
    assert_mentions(lab.await_event("urgent", "NodeFault"), &["Xid 79"]);
    until(
        "the other node",
        || await_running(&lab, "urgent", 1),
        |pods| nodes_of(pods) != nodes_of(&urgent),
    );
    lab.kubectl("label job urgent lattice.dev/timeout=1s", "").success();
    await_why(&lab, "urgent", "Failed in queue default: it ran past its timeout");
    assert_eq!(lab.get("default/jobs/urgent")["spec"]["suspend"], true);
    assert_eq!(lab.get("default/jobs/spot")["spec"]["suspend"], false);
    for name in ["spot", "urgent"] {
        assert_eq!(lab.get(&format!("default/jobs/{name}"))["status"]["failed"], Value::Null);
    }
}

#[test]
fn an_owner_is_resumed_only_once_its_pods_are_gone_and_one_that_has_ended_is_not_admitted() {
    let (lab, controller, _fleet) = managed_lab(1, true);
    lab.apply(&job("spot", 1, "lattice.dev/preemptible: 'true'"));
    let pod = await_running(&lab, "spot", 1).remove(0);
    let path = format!("default/pods/{}", text(&pod["metadata"]["name"]));
    lab.patch(&path, &json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    lab.linger(&pod, true);
    let urgent = submit(&lab, "urgent", "gpu: {count: 8}, priority: 5");
    lab.await_object(&path, "its deletion", |pod| pod["metadata"]["deletionTimestamp"].is_string());
    lab.end_pod(&pod, 137);
    lab.await_running("urgent", 1);
    await_controller_passes(&controller, 2);
    assert_eq!(lab.get("default/jobs/spot")["spec"]["suspend"], true);
    lab.patch(&path, &json!({"metadata": {"finalizers": null}}));
    lab.kubectl(
        &format!("delete pod {} --force --ignore-not-found", text(&pod["metadata"]["name"])),
        "",
    )
    .success();
    lab.await_field("default/jobs/spot", "/spec/suspend", false);
    lab.delete(&urgent);

    lab.apply(
        &job("over", 0, "")
            .replace("parallelism: 0,", "parallelism: 0, managedBy: example.com/other,"),
    );
    lab.apply(&self::pod("left", "labels: {batch.kubernetes.io/job-name: over},", 1, ""));
    await_why(&lab, "job/over", "has ended, or wants none");
}

#[test]
fn replicas_count_in_their_queue_wait_and_can_be_preempted() {
    let (lab, controller, _fleet) = managed_lab(3, true);
    lab.set_policy("queues: [{name: default, guaranteeGPU: 16000}]");
    lab.apply(&replicas("Deployment", "web", 2));
    lab.apply(&replicas("StatefulSet", "db", 1));
    await_running(&lab, "web", 2);
    await_running(&lab, "db", 1);
    lab.apply(&resource(
        "LatticeService",
        "hog",
        "gpu: {count: 4}, replicas: {min: 3}, podLabels: {app: hog}, containers: {c: {image: i}}",
    ));
    lab.await_message("default/latticeservices/hog", "holds or keeps 16 of the 16");
    await_controller_passes(&controller, 3);
    await_running(&lab, "hog", 1);
    until(
        "the queue's use",
        || lab.lattice("get queues -o json").json()["items"][0].take(),
        |queue| queue["usedGPU"] == 16_000 && queue["waiting"] == 2,
    );
    submit(&lab, "urgent", "gpu: {count: 6}, workers: 2, priority: 1");
    lab.await_running("urgent", 2);
    await_running(&lab, "web", 0);
    await_running(&lab, "hog", 1);
}

#[test]
fn with_no_mutation_the_gate_is_required_cannot_be_avoided_and_strands_no_pod() {
    let (lab, _controller, _fleet) = managed_lab(2, false);
    let member =
        "labels: {app: trio, lattice.dev/gang: trio}, annotations: {lattice.dev/gang-size: '3'}";
    lab.apply(&pod("large", member, 8, GATE));
    lab.apply(&pod("small", member, 2, GATE));
    await_why(&lab, "trio", "it has 2 of 3, and waits for 1 pod more");
    lab.apply(&pod("helper", member, 0, GATE));
    await_running(&lab, "trio", 3);

    lab.apply(&pod("late", "labels: {app: late}", 8, GATE));
    await_why(&lab, "late", "Queued");
    lab.kubectl("create rolebinding tenant --clusterrole edit --user tenant", "").success();
    let tenant = Cluster::connect(&lab.kubeconfig_as("tenant", None));
    let refusal = |object: &str| tenant.kubectl("create -f -", object).stderr;
    let forged = "labels: {lattice.dev/job: j}, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u}]";
    until(
        "the refusal",
        || refusal(&pod("forged", forged, 1, "")),
        |said| said.contains("schedulingGates"),
    );
    assert_mentions(
        refusal(&job("j", 1, "").replace("app: j", "lattice.dev/job: j")),
        &["only Lattice makes"],
    );
    let patch = |name: &str, patch: Value| {
        tenant.request("PATCH", &format!("default/pods/{name}"), Some(&patch)).unwrap_err()
    };
    assert_mentions(
        patch("late", json!({"spec": {"schedulingGates": []}})),
        &["only Lattice lifts"],
    );
    assert_mentions(
        patch("large", json!({"metadata": {"annotations": null}})),
        &["only Lattice writes"],
    );

    lab.kubectl("label namespace default lattice.dev/managed-", "").success();
    lab.await_field("default/pods/late", "/spec/schedulingGates", Value::Null);
    assert_eq!(text(&lab.get("default/pods/large")["status"]["phase"]), "Running");
}

#[test]
fn gpus_that_are_claimed_count_and_other_claims_do_not_wait() {
    let (lab, controller, _fleet) = managed_lab(1, true);
    lab.set_policy("queues: [{name: default, guaranteeGPU: 3000}]");
    lab.patch("latticeclusters/lab", &json!({"spec": {"gpu": {"sharing": {"mode": "dra"}}}}));
    let apply = |kind: &str, name: &str, spec: Value| {
        lab.apply(&json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string());
    };
    for class in ["gpu.nvidia.com", "nic.example.com"] {
        let of_driver = json!([{"cel": {"expression": format!("device.driver == '{class}'")}}]);
        apply("DeviceClass", class, json!({"selectors": of_driver}));
        let devices = ["a", "b", "c", "d"].map(|name| json!({"name": name}));
        let pool = json!({"name": "gpu-1", "generation": 1, "resourceSliceCount": 1});
        apply(
            "ResourceSlice",
            class,
            json!({"driver": class, "nodeName": "gpu-1", "pool": pool, "devices": devices}),
        );
        let requests = json!([{"name": "r", "exactly": {"deviceClassName": class, "count": 2}}]);
        apply("ResourceClaimTemplate", class, json!({"spec": {"devices": {"requests": requests}}}));
    }
    await_controller_passes(&controller, 2);
    let claim = |name: &str, template: &str| {
        let claims =
            format!("resourceClaims: [{{name: c, resourceClaimTemplateName: {template}}}],");
        lab.apply(&pod(name, &format!("labels: {{app: {name}}}"), 0, &claims));
    };
    claim("first", "gpu.nvidia.com");
    await_running(&lab, "first", 1);
    claim("second", "gpu.nvidia.com");
    await_why(&lab, "second", "holds or keeps 2 of the 3");
    claim("typo", "absent");
    await_why(&lab, "typo", "the resource claim c names absent, which does not exist");
    claim("network", "nic.example.com");
    await_running(&lab, "network", 1);
    lab.delete("default/pods/first");
    await_running(&lab, "second", 1);
}
