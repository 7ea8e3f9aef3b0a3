//! A job's life under real Volcano.

use lattice_lab::{Cluster, until};
use serde_json::{Value, json};

use super::{add_ons::install_volcano, await_attempt, counts, on_the_stack};
use crate::{
    real::{install, shell},
    support::{assert_mentions, resource, submit, text},
};

const EVERY_GPU: &str = "workers: 3, gpu: {count: 8}";

#[test]
#[ignore = "needs what the root suite does, and LATTICE_STACK_BIN"]
fn jobs_and_services_live_and_end_as_they_should() {
    on_the_stack(|cluster| {
        install_volcano(cluster);
        install(cluster, "", "");
        let refused = submit_what_pod_security_refuses(cluster);
        a_gang_starts_whole_or_not_at_all(cluster);
        each_interruption_gives_one_new_attempt(cluster);
        the_last_gpus_are_filled_and_freed(cluster);
        a_service_runs(cluster);

        let given_up = cluster.await_field(refused, "/status/lastEnding/reason", "PodsRefused");
        assert_mentions(&given_up["status"]["lastEnding"]["message"], &["PodSecurity"]);
        assert_eq!(counts(&given_up)[1], 0);
        cluster.kubectl("label namespace strict pod-security.kubernetes.io/enforce-", "").success();
        // An edit ends its pause.
        cluster.patch(refused, &json!({"spec": {"priority": 1}}));
        cluster.await_field(refused, "/status/phase", "Succeeded");
    });
}

fn submit_what_pod_security_refuses(cluster: &Cluster) -> &'static str {
    cluster.kubectl("create namespace strict", "").success();
    cluster
        .kubectl("label namespace strict pod-security.kubernetes.io/enforce=restricted", "")
        .success();
    let job = resource("LatticeJob", "refused", &format!("backoffLimit: 0, {}", shell("true")));
    cluster.kubectl("create -n strict -f -", &job).success();
    let path = "strict/latticejobs/refused";
    cluster.await_message(path, "PodSecurity");
    path
}

/// With no GPUs, our admission has no say, and the gang is Volcano's alone.
fn a_gang_starts_whole_or_not_at_all(cluster: &Cluster) {
    let cores: u32 =
        text(&cluster.get("nodes/node1")["status"]["allocatable"]["cpu"]).parse().unwrap();
    let most_of_a_node = format!("main: {{resources: {{requests: {{cpu: {}m}}}}, ", cores * 550);
    let worker = shell("exec sleep inf").replace("main: {", &most_of_a_node);
    let four = submit(cluster, "four", &format!("workers: 4, {worker}"));
    let pods = || cluster.list("default/pods?labelSelector=lattice.dev%2Fjob=four");
    let is_judged = |pod: &Value| pod["status"]["conditions"][0]["type"] == "PodScheduled";
    let judged =
        until("Volcano's verdict", pods, |pods| pods.len() == 4 && pods.iter().all(is_judged));
    assert!(judged.iter().all(|pod| pod["spec"]["nodeName"].is_null()), "{judged:?}");
    cluster.await_message(&four, "its pods cannot start");
    cluster.delete(&four);
    let three = submit(cluster, "three", &format!("workers: 3, {worker}"));
    cluster.await_running("three", 3);
    cluster.delete(&three);
}

fn each_interruption_gives_one_new_attempt(cluster: &Cluster) {
    let script = shell("until [ -e /tmp/fail ]; do sleep 0.2; done; exit 7");
    let job = submit(
        cluster,
        "gang",
        &format!("workers: 2, gpu: {{count: 8}}, preemptible: true, {script}"),
    );
    let restarted = |attempt, reason: &str| {
        let pods = await_attempt(cluster, "gang", attempt, 2);
        let found = cluster.get(&job);
        assert_eq!(
            (counts(&found), text(&found["status"]["lastEnding"]["reason"])),
            ([attempt, 1], reason)
        );
        pods
    };
    await_attempt(cluster, "gang", 1, 2);
    cluster.kubectl("exec gang-worker-1 -- touch /tmp/fail", "").success();
    let pods = restarted(2, "Retrying");

    let node = text(&pods[0]["spec"]["nodeName"]);
    cluster
        .kubectl(&format!("drain {node} --pod-selector lattice.dev/job --delete-emptydir-data"), "")
        .success();
    restarted(3, "Evicted");
    cluster.kubectl(&format!("uncordon {node}"), "").success();

    let urgent =
        submit(cluster, "urgent", &format!("{EVERY_GPU}, priority: 10, {}", shell("true")));
    assert_eq!(counts(&cluster.await_field(&urgent, "/status/phase", "Succeeded")), [1, 0]);
    restarted(4, "NativePreempted");
    cluster.delete(&job);
}

fn the_last_gpus_are_filled_and_freed(cluster: &Cluster) {
    let sleep = shell("exec sleep inf");
    cluster.apply(&resource(
        "LatticeService",
        "nowhere",
        &format!("gpu: {{model: B200}}, {sleep}"),
    ));
    cluster.await_message("default/latticeservices/nowhere", "a replica cannot start");
    let script = shell("[ $RANK = 0 ] || exec sleep inf");
    for name in ["first", "next"] {
        let job = submit(cluster, name, &format!("{EVERY_GPU}, completions: 1, {script}"));
        assert_eq!(counts(&cluster.await_field(&job, "/status/phase", "Succeeded")), [1, 0]);
    }
    cluster.await_running("next", 0);
}

fn a_service_runs(cluster: &Cluster) {
    let server = shell("echo hello >/tmp/index.html; exec httpd -f -p 8000 -h /tmp");
    let port = json!({"ports": {"http": {"port": 80, "targetPort": 8000}}});
    cluster.apply(&resource(
        "LatticeService",
        "web",
        &format!("gpu: {{count: 8}}, service: {port}, {server}"),
    ));
    cluster.await_field("default/latticeservices/web", "/status/readyReplicas", 1);
    let pods = cluster.list("default/pods?labelSelector=lattice.dev%2Fservice=web");
    assert_eq!(pods[0]["spec"]["schedulerName"], "volcano");
    let client = submit(cluster, "client", &shell("until wget -qO- web; do sleep 1; done"));
    cluster.await_field(&client, "/status/phase", "Succeeded");
    assert_mentions(cluster.lattice("logs client").success(), &["hello"]);
}
