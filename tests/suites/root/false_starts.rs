//! Jobs that real kubelets cannot or will not start, and logs over a real restart.

use lattice_lab::real::{BUSYBOX, RealCluster};
use serde_json::json;

use crate::{
    real::{install, shell},
    support::{assert_mentions, nodes_of, submit, text},
};

#[test]
#[ignore = "needs root, cgroup v1, containerd and buildah"]
fn what_cannot_start_gives_its_gpus_back_and_logs_outlast_their_pods() {
    RealCluster::run(2, |cluster| {
        install(cluster, "", "--set controller.replicas=1");
        logs_last_over_a_restart(cluster);
        an_invalid_image_waits_for_no_timeout(cluster);
        a_kubelets_refusal_spends_no_retry(cluster);
        a_mistyped_image_times_out(cluster);
    });
}

fn logs_last_over_a_restart(cluster: &RealCluster) {
    let script = shell("seq 200; echo on $HOSTNAME; sleep 3; echo CUDA out of memory; exit 1");
    let job = submit(cluster, "twice", &format!("gpu: {{}}, backoffLimit: 1, {script}"));
    let followed = cluster.lattice("logs twice --follow").success();
    assert_eq!(followed.matches("CUDA out of memory").count(), 2, "{followed}");
    assert_eq!(followed.lines().count(), 2 * 202);
    assert!(text(&cluster.get(&job)["status"]["message"]).ends_with("\nCUDA out of memory"));
    let kept = cluster.lattice("logs twice --previous").success();
    assert!(kept.starts_with("103\n") && kept.ends_with("CUDA out of memory\n"), "{kept}");
}

fn set_image(cluster: &RealCluster, job: &str, image: &str) {
    cluster.patch(job, &json!({"spec": {"containers": {"main": {"image": image}}}}));
}

fn an_invalid_image_waits_for_no_timeout(cluster: &RealCluster) {
    let job = submit(
        cluster,
        "invalid",
        &format!("gpu: {{}}, {}", shell("true").replace(BUSYBOX, "Not:An:Image")),
    );
    assert_mentions(
        &cluster.await_message(&job, "correct it")["status"]["message"],
        &["InvalidImageName"],
    );
    set_image(cluster, &job, BUSYBOX);
    assert_eq!(cluster.await_field(&job, "/status/phase", "Succeeded")["status"]["retries"], 0);
}

fn a_kubelets_refusal_spends_no_retry(cluster: &RealCluster) {
    cluster.node("node1").fail_allocations(true);
    let job = submit(
        cluster,
        "moved",
        &format!("gpu: {{}}, backoffLimit: 0, {}", shell("exec sleep inf")),
    );
    assert_eq!(nodes_of(&cluster.await_running("moved", 1)), ["node2"]);
    assert_mentions(cluster.lattice("exec moved -- env").success(), &["NODE_RANK=0"]);
    assert_mentions(
        &cluster.get(&job)["status"]["lastEnding"],
        &["node1", "UnexpectedAdmissionError"],
    );
    cluster.delete(&job);
    cluster.node("node1").fail_allocations(false);
}

fn a_mistyped_image_times_out(cluster: &RealCluster) {
    cluster.set_policy("{startTimeout: 10s, queues: [{name: default, borrow: true}]}");
    let every_gpu = "workers: 2, gpu: {count: 8}";
    let typo = submit(
        cluster,
        "typo",
        &format!("{every_gpu}, {}", shell("true").replace(BUSYBOX, "localhost/nosuch:1")),
    );
    cluster.await_message(&typo, "nosuch");
    submit(cluster, "next", &format!("{every_gpu}, {}", shell("exec sleep inf")));
    cluster.await_running("next", 2);
    assert_mentions(cluster.lattice("why typo").success(), &["startTimeout", "nosuch"]);
    set_image(cluster, &typo, BUSYBOX);
    cluster.lattice("delete next").success();
    cluster.await_field(&typo, "/status/phase", "Succeeded");
}
