//! The image and the chart, from installation to removal.

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, chown},
};

use lattice_lab::{
    Cluster, GOOD_DRIVER, Hub, OLD_DRIVER, SimulatedHost,
    real::{ADDRESS, BUSYBOX, RealCluster},
    until,
};
use serde_json::{Value, json};

use crate::{
    real::{IMAGE, install, shell},
    support::{DRIVER_580, LABEL, assert_mentions, resource, submit, text},
};

#[test]
#[ignore = "needs root, cgroup v1, containerd and buildah"]
fn it_is_installed_upgraded_and_removed() {
    RealCluster::run(1, inside);
}

fn the_gate_holds_a_pod_back(cluster: &Cluster, host: &SimulatedHost) {
    host.install_driver(OLD_DRIVER);
    cluster.apply(&resource("NodeRecipe", "r", DRIVER_580));
    cluster.await_field("nodes/node1", LABEL, "false");
    let gate = json!({"name": "gate", "image": IMAGE, "command": ["lattice-agent", "gate"], "volumeMounts": [{"name": "verdict", "mountPath": "/run/lattice", "readOnly": true}]});
    let pod = json!({"metadata": {"name": "gated"}, "spec": {
        "restartPolicy": "Never", "initContainers": [gate], "containers": [{"name": "c", "image": BUSYBOX, "command": ["true"]}],
        "volumes": [{"name": "verdict", "hostPath": {"path": "/var/lib/lattice/gate"}}]}});
    cluster.request("POST", "default/pods", Some(&pod)).unwrap();
    until(
        "the gate to say why",
        || cluster.kubectl("logs gated -c gate", "").stdout,
        |log| log.contains(OLD_DRIVER),
    );
    assert_eq!(cluster.get("default/pods/gated")["status"]["phase"], "Pending");
    host.install_driver(GOOD_DRIVER);
    cluster.await_field("default/pods/gated", "/status/phase", "Succeeded");
}

fn inside(cluster: &RealCluster) {
    let (host, models) = (&cluster.nodes[0].host, cluster.nodes[0].path("/var/lib/models"));
    // As on a disk of the cache's own.
    fs::DirBuilder::new().recursive(true).create(&models).unwrap();
    fs::DirBuilder::new().mode(0o700).create(models.join("lost+found")).unwrap();
    chown(models.join("lost+found"), Some(65_532), None).unwrap();
    let hub = Hub::start_on([ADDRESS; 2]);
    hub.publish("org/llm", "main", &[("config.json", b"cached\n")]);
    let spec = format!(
        "gpu: {{modelCache: {{path: /var/lib/models, models: [{{name: org/llm}}]}}}}, compliance: {{gate: {{image: '{IMAGE}'}}}}"
    );
    install(
        cluster,
        &spec,
        &format!("--set env[0].name=HF_ENDPOINT,env[0].value={}", hub.endpoint),
    );
    cluster.await_field("nodes/node1", LABEL, "true");
    the_gate_holds_a_pod_back(cluster, host);

    let script = "cat /models/org/llm/config.json; until [ -e /tmp/end ]; do sleep 0.2; done";
    let first = submit(cluster, "first", &format!("gpu: {{count: 8}}, {}", shell(script)));
    cluster.await_field(&first, "/status/phase", "Running");
    assert_eq!(cluster.lattice("logs first").success(), "cached\n");
    let second = submit(cluster, "second", &format!("gpu: {{count: 8}}, {}", shell("true")));
    cluster.await_field(&second, "/status/phase", "Queued");

    let lease = cluster.get("lattice-system/leases/lattice-controller.leader");
    let leader = text(&lease["spec"]["holderIdentity"]).split('_').next().unwrap();
    cluster.signal_container(
        &cluster.get(&format!("lattice-system/pods/{leader}")),
        "controller",
        "KILL",
    );
    cluster.await_object(
        "lattice-system/leases/lattice-controller.leader",
        "a new leader",
        |now| now["spec"]["holderIdentity"] != lease["spec"]["holderIdentity"],
    );

    assert_mentions(cluster.lattice("uninstall").stderr, &["default/first-0", "--force"]);
    install(cluster, &spec, "--set logLevel=debug");
    assert_mentions(
        cluster.kubectl("-n lattice-system logs daemonset/lattice-agent", "").success(),
        &["\"level\":\"INFO\"", "\"verdict\":\"compliant\""],
    );
    cluster.kubectl("exec job/first -- touch /tmp/end", "").success();
    for job in [&first, &second] {
        assert_eq!(cluster.await_field(job, "/status/phase", "Succeeded")["status"]["attempts"], 1);
    }

    cluster.lattice("uninstall").success();
    let labels = cluster.get("nodes/node1")["metadata"]["labels"].to_string();
    assert!(!labels.contains("lattice") && !labels.contains("compliant"), "{labels}");
    assert_eq!(cluster.list("lattice-system/pods"), [Value::Null; 0]);
    assert!(models.join("org/llm/config.json").exists());
    cluster.delete(&first);
    cluster.await_field("default/jobs/first", "", Value::Null);
}
