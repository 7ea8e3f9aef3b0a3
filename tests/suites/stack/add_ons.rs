//! Volcano and Kueue from their own charts, with their own RBAC and webhooks. No registry can be
//! reached, so each pod runs its program from the node's disk.

use std::fs;

use lattice_lab::{
    real::{BUSYBOX, RealCluster},
    until,
};
use serde_json::{Value, json};

use super::peer;
use crate::support::{offline, resource, text};

/// The chart's objects, less its hooks. `program` says what a Deployment of this name runs.
fn install(cluster: &RealCluster, chart: &str, values: &Value, program: fn(&str) -> &str) {
    let (namespace, file) =
        (format!("{chart}-system"), cluster.nodes[0].host.beside("values.json"));
    fs::write(&file, values.to_string()).unwrap();
    let source = peer(&format!("charts/{chart}"));
    let template = format!(
        "template {chart} {} -n {namespace} --no-hooks -f {}",
        source.display(),
        file.display()
    );
    let rendered = cluster.helm(&template).success();
    let mut objects = Vec::new();
    for document in rendered.split("\n---") {
        let mut object: Value =
            serde_saphyr::from_str_with_options(document, serde_saphyr::options! { budget: None })
                .unwrap();
        if object["kind"] == "Deployment" {
            let program = peer(program(text(&object["metadata"]["name"])));
            run_from_disk(&mut object["spec"]["template"]["spec"], program.to_str().unwrap());
        }
        // The lab's API server has no certificate for calling aggregated APIs.
        if object.is_object() && object["kind"] != "APIService" {
            objects.push(object.to_string());
        }
    }
    cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}"));
    let apply = format!("apply --server-side --force-conflicts -n {namespace} -f -");
    let (of_system, own): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.contains(r#""namespace":"kube-system""#));
    for object in of_system {
        cluster.apply(&object);
    }
    cluster.kubectl(&apply, &own.join("\n")).success();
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
fn await_webhook(cluster: &RealCluster, namespace: &str, object: &str) {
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
    let shipped: Value =
        serde_saphyr::from_str(&fs::read_to_string(peer("charts/kueue/values.yaml")).unwrap())
            .unwrap();
    let mut config: Value =
        serde_saphyr::from_str(text(&shipped["managerConfig"]["controllerManagerConfigYaml"]))
            .unwrap();
    config["integrations"]["externalFrameworks"] = json!(frameworks);
    config["waitForPodsReady"] = json!({"timeout": "25s"});
    config["featureGates"] = json!({"VisibilityOnDemand": false});
    config["leaderElection"]["leaderElect"] = false.into();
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
