//! `--admission kueue` under real Kueue, with each of our back ends.

use lattice_lab::{Cluster, real::RealCluster, until};
use serde_json::{Value, json};

use super::{
    add_ons::{install_kueue, install_volcano},
    await_attempt, counts, on_the_stack,
};
use crate::{
    real::{install, shell},
    support::{assert_mentions, nodes_of, submit, text},
};

const FRAMEWORKS: [&str; 2] = ["LatticeJob.v1alpha1.lattice.dev", "Job.v1alpha1.batch.volcano.sh"];
const DEFAULT_QUEUE: &str = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/localqueues/default";

fn apply(cluster: &Cluster, kind: &str, name: &str, spec: &Value) {
    let object = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec});
    cluster.apply(&object.to_string());
}

/// A flavor, a ClusterQueue of so many of its GPUs, and a LocalQueue, all of one name.
fn add_queue(cluster: &Cluster, name: &str, flavor: &Value, gpus: u32) {
    apply(cluster, "ResourceFlavor", name, flavor);
    let quota =
        json!([{"name": name, "resources": [{"name": "nvidia.com/gpu", "nominalQuota": gpus}]}]);
    let spec = json!({
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": quota}],
    });
    apply(cluster, "ClusterQueue", name, &spec);
    apply(cluster, "LocalQueue", name, &json!({"clusterQueue": name}));
}

fn use_scheduler(cluster: &Cluster, scheduler: &str) {
    cluster
        .patch("latticeclusters/c", &json!({"spec": {"integrations": {"scheduler": scheduler}}}));
    cluster.await_field("latticeclusters/c", "/status/backends/scheduler", scheduler);
}

fn remove_jobs(cluster: &Cluster) {
    cluster.kubectl("delete latticejobs --all", "").success();
    until("the pods to go", || cluster.list("default/pods").len(), |pods| *pods == 0);
}

#[test]
#[ignore = "needs what the root suite does, and LATTICE_STACK_BIN"]
fn kueue_admits_explains_preempts_and_charges_once() {
    on_the_stack(|cluster| {
        install_volcano(cluster);
        install_kueue(cluster, &FRAMEWORKS);
        install(cluster, "", "--set controller.admission=kueue");
        add_queue(cluster, "team", &json!({}), 9);
        apply(
            cluster,
            "Topology",
            "hosts",
            &json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}),
        );
        add_queue(
            cluster,
            "placed",
            &json!({"topologyName": "hosts", "nodeLabels": {"nvidia.com/gpu.present": "true"}}),
            16,
        );
        for scheduler in ["kubernetes", "volcano"] {
            use_scheduler(cluster, scheduler);
            why_gives_kueues_reason(cluster);
            a_healthy_job_stays_until_it_is_preempted(cluster);
            a_default_queue_charges_once(cluster, scheduler);
            a_topology_is_obeyed(cluster);
        }
        a_hanging_webhook_is_named(cluster);
        a_missing_framework_is_named(cluster);
    });
}

fn why_gives_kueues_reason(cluster: &Cluster) {
    for (name, spec, reason) in [
        ("lost", "queueName: typo, gpu: {}", "typo doesn't exist"),
        (
            "huge",
            "queueName: team, workers: 2, gpu: {count: 8}",
            "insufficient quota for nvidia.com/gpu",
        ),
    ] {
        submit(cluster, name, spec);
        until(
            reason,
            || cluster.lattice(&format!("why {name}")).success(),
            |why| why.contains(reason),
        );
    }
    remove_jobs(cluster);
}

fn a_healthy_job_stays_until_it_is_preempted(cluster: &Cluster) {
    let gang = "queueName: team, workers: 2, gpu: {count: 4}";
    let low = submit(cluster, "low", &format!("{gang}, {}", shell("exec sleep inf")));
    await_attempt(cluster, "low", 1, 2);
    // Admitted later, it shows when the timeout has passed for both.
    let canary = submit(
        cluster,
        "canary",
        "queueName: team, gpu: {}, containers: {c: {image: localhost/absent}}",
    );
    assert_mentions(
        cluster.await_event("canary", "NativePreempted"),
        &["evicted by Kueue", "PodsReady timeout"],
    );
    assert_eq!(cluster.get(&low)["status"]["phase"], "Running");
    assert_eq!(counts(&cluster.get(&low)), [1, 0]);
    cluster.delete(&canary);

    let high = submit(cluster, "high", &format!("{gang}, priority: 10, {}", shell("true")));
    cluster.await_field(&high, "/status/phase", "Succeeded");
    await_attempt(cluster, "low", 2, 2);
    assert_eq!(counts(&cluster.get(&low)), [2, 0]);
    cluster.patch(&low, &json!({"spec": {"priority": 3}}));
    cluster.await_field("default/workloads/latticejob-low", "/spec/priority", 3);
    remove_jobs(cluster);
}

/// Returns once Kueue gives it to pods.
fn add_default_queue(cluster: &Cluster) {
    apply(cluster, "LocalQueue", "default", &json!({"clusterQueue": "team"}));
    let pod = || cluster.kubectl("run probe --image i --dry-run=server -o json", "").stdout;
    until("Kueue to gate pods", pod, |pod| pod.contains("kueue.x-k8s.io/admission"));
}

fn a_default_queue_charges_once(cluster: &Cluster, scheduler: &str) {
    add_default_queue(cluster);
    let job = submit(cluster, "once", &format!("gpu: {{count: 8}}, {}", shell("exec sleep inf")));
    if scheduler == "kubernetes" {
        let held = cluster
            .await_message(&job, "kubectl label latticejob once kueue.x-k8s.io/queue-name=default");
        let (_, command) = text(&held["status"]["message"]).split_once("kubectl").unwrap();
        cluster.kubectl(command, "").success();
    }
    await_attempt(cluster, "once", 1, 1);
    assert_eq!(
        cluster.kubectl("get workloads -o name", "").success(),
        "workload.kueue.x-k8s.io/latticejob-once\n"
    );
    remove_jobs(cluster);
    cluster.delete(DEFAULT_QUEUE);
}

fn a_topology_is_obeyed(cluster: &Cluster) {
    submit(
        cluster,
        "placed",
        &format!("queueName: placed, workers: 2, gpu: {{count: 8}}, {}", shell("exec sleep inf")),
    );
    for pod in await_attempt(cluster, "placed", 1, 2) {
        assert_eq!(
            pod["spec"]["nodeSelector"]["kubernetes.io/hostname"],
            nodes_of(std::slice::from_ref(&pod))[0]
        );
    }
    remove_jobs(cluster);
}

fn a_hanging_webhook_is_named(cluster: &RealCluster) {
    let pod = cluster.list("kueue-system/pods").remove(0);
    cluster.signal_container(&pod, "manager", "STOP");
    let job = submit(cluster, "patient", &format!("queueName: team, gpu: {{}}, {}", shell("true")));
    cluster.await_message(&job, "failed calling webhook \"mworkload.kb.io\"");
    cluster.signal_container(&pod, "manager", "CONT");
    cluster.await_field(&job, "/status/phase", "Succeeded");
    remove_jobs(cluster);
}

fn a_missing_framework_is_named(cluster: &RealCluster) {
    install_kueue(cluster, &FRAMEWORKS[..1]);
    add_default_queue(cluster);
    submit(cluster, "twice", &format!("gpu: {{count: 8}}, {}", shell("true")));
    assert_mentions(
        cluster.await_event("twice", "ChargedTwice"),
        &[FRAMEWORKS[1], "externalFrameworks"],
    );
}
