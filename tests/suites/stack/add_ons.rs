//! Add-ons from their own charts and manifests, with their own RBAC and webhooks. No registry can be
//! reached, so each pod runs its program from the node's disk.

use lattice_lab::{
    real::{BUSYBOX, RealCluster},
    stack, until,
};
use serde_json::{Value, json};

use super::peer;
use crate::support::{offline, resource, text};

/// `program` says what a Deployment of this name runs.
fn install(cluster: &RealCluster, chart: &str, values: &Value, program: fn(&str) -> &str) {
    start(cluster, &format!("{chart}-system"), stack::render(cluster, chart, values), program);
}

fn start(
    cluster: &RealCluster,
    namespace: &str,
    mut objects: Vec<Value>,
    program: fn(&str) -> &str,
) {
    for object in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        let program = peer(program(text(&object["metadata"]["name"])));
        run_from_disk(&mut object["spec"]["template"]["spec"], program.to_str().unwrap());
    }
    stack::apply(cluster, namespace, &objects);
}

fn run_from_disk(pod: &mut Value, program: &str) {
    let push = |list: &mut Value, item: Value| {
        *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    };
    push(&mut pod["volumes"], json!({"name": "program", "hostPath": {"path": program}}));
    // The tests drain and fault the other nodes.
    pod["nodeName"] = "node1".into();
    let container = &mut pod["containers"][0];
    push(
        &mut container["volumeMounts"],
        json!({"name": "program", "mountPath": "/program", "readOnly": true}),
    );
    container["image"] = BUSYBOX.into();
    container["imagePullPolicy"] = "Never".into();
    container["command"] = json!(["/program"]);
    container["securityContext"]["runAsUser"] = 65_532.into();
}

#[track_caller]
pub(super) fn await_webhook(cluster: &RealCluster, namespace: &str, object: &str) {
    let attempt = || {
        let logs = cluster.kubectl(&format!("-n {namespace} get pods"), "").stdout;
        (cluster.kubectl("create --dry-run=server -f -", object), logs)
    };
    until("a webhook", attempt, |(result, _)| result.code == 0);
}

/// With the values that `lattice install` gives it.
pub(super) fn install_volcano(cluster: &RealCluster) {
    let plan =
        offline("install -f - --dry-run -o json", &resource("LatticeCluster", "c", "")).json();
    let mut releases = plan["releases"].as_array().unwrap().iter();
    let values = &releases.find(|release| release["name"] == "volcano").unwrap()["values"];
    install(cluster, "volcano", values, |name| match name {
        "volcano-admission" => "vc-webhook-manager",
        "volcano-controllers" => "vc-controller-manager",
        _ => "vc-scheduler",
    });
    // The chart's hook makes this Secret, with tools from its image.
    let host = "volcano-admission-service.volcano-system.svc";
    let issued = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let data = json!({"tls.crt": issued.cert.pem(), "ca.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    let secret = json!({"metadata": {"name": "volcano-admission-secret"}, "stringData": data});
    cluster.request("POST", "/api/v1/namespaces/volcano-system/secrets", Some(&secret)).unwrap();
    let job = "{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: probe}, \
               spec: {tasks: [{replicas: 1, template: {spec: {containers: [{name: c, image: i}]}}}]}}";
    await_webhook(cluster, "volcano-system", job);
}

/// With its shipped configuration, but for these `externalFrameworks` and a short `waitForPodsReady`.
pub(super) fn install_kueue(cluster: &RealCluster, frameworks: &[&str]) {
    let mut config = stack::kueue_config();
    config["integrations"]["externalFrameworks"] = json!(frameworks);
    config["waitForPodsReady"] = json!({"timeout": "25s"});
    let values = json!({"managerConfig": {"controllerManagerConfigYaml": config.to_string()}});
    install(cluster, "kueue", &values, |_| "kueue");
    cluster
        .kubectl(
            "-n kueue-system rollout status deployment/kueue-controller-manager --timeout 3m",
            "",
        )
        .success();
    let flavor =
        "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: probe}}";
    await_webhook(cluster, "kueue-system", flavor);
}

/// The controllers of JobSet, PyTorchJob and RayJob.
pub(super) fn install_job_controllers(cluster: &RealCluster) {
    install(cluster, "jobset", &json!({}), |_| "jobset");
    // These run Ray's own programs, which the pods lack.
    let off = ["ENABLE_INIT_CONTAINER_INJECTION", "ENABLE_PROBES_INJECTION"]
        .map(|name| json!({"name": name, "value": "false"}));
    install(cluster, "kuberay-operator", &json!({"env": off}), |_| "kuberay-operator");

    let overlay = peer("charts/training-operator/overlays/standalone");
    let rendered = cluster.kubectl(&format!("kustomize {}", overlay.display()), "").success();
    let mut objects = stack::objects(&rendered);
    for object in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
        object["spec"]["template"]["spec"]["containers"][0]["args"] =
            json!(["--pytorch-init-container-image", BUSYBOX]);
    }
    start(cluster, "kubeflow", objects, |_| "training-operator");
}
