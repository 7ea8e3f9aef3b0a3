//! Jobs and services whose containers really run.

use lattice_lab::{
    Process,
    real::{BUSYBOX, RealCluster},
    until,
};

use crate::{
    real::shell,
    support::{assert_mentions, project_file, resource, submit, text},
};

#[test]
#[ignore = "needs root, cgroup v1 and containerd"]
fn jobs_and_services_really_run() {
    RealCluster::run(1, inside);
}

fn inside(cluster: &RealCluster) {
    let host = &cluster.nodes[0].host;
    cluster.install_lattice();
    cluster.apply(&project_file("manifests/examples/plain-cluster.yaml"));
    cluster.apply(&project_file("manifests/examples/queues.yaml"));
    let mut agent = host.agent("node-validate --node-name node1 --interval 2s");
    agent.env("KUBECONFIG", cluster.agent_kubeconfig("node1"));
    let _agent = Process::start(agent, &host.beside("agent.log"));
    let _controller =
        Process::start(cluster.program("lattice-controller"), &host.beside("controller.log"));

    let meet = "if [ $RANK = 0 ]; then until nc -l -p $MASTER_PORT </dev/null | grep rank; do :; done; \
                else until echo rank $PET_NODE_RANK of $PET_NNODES | nc $PET_MASTER_ADDR $PET_MASTER_PORT; do sleep 1; done; fi";
    let gang = submit(cluster, "gang", &format!("workers: 2, gpu: {{count: 2}}, {}", shell(meet)));
    let failing = submit(
        cluster,
        "failing",
        &format!("gpu: {{}}, backoffLimit: 2, {}", shell("echo out of cheese; exit 7")),
    );
    let slow = submit(cluster, "slow", &format!("gpu: {{}}, timeout: 3s, {}", shell("sleep 600")));
    let server = shell("echo hello >/tmp/index.html; exec httpd -f -p 8000 -h /tmp");
    cluster.apply(&resource(
        "LatticeService",
        "web",
        &format!(
            "gpu: {{}}, service: {{ports: {{http: {{port: 80, targetPort: 8000}}}}}}, {server}"
        ),
    ));

    cluster.await_field(&gang, "/status/phase", "Succeeded");
    assert_eq!(cluster.lattice("logs gang --worker 0").success(), "rank 1 of 2\n");
    let status = &cluster.await_field(&failing, "/status/phase", "Failed")["status"];
    assert_mentions(status, &["\"attempts\":3", "exited with code 7", "out of cheese"]);
    assert_eq!(
        cluster.await_field(&slow, "/status/phase", "Failed")["status"]["reason"],
        "Timeout"
    );
    until(
        "its pod to go",
        || cluster.list("default/pods?labelSelector=lattice.dev%2Fjob=slow"),
        Vec::is_empty,
    );

    let service = cluster.await_field("default/latticeservices/web", "/status/readyReplicas", 1);
    let url = format!("http://{}/", text(&service["status"]["address"]));
    cluster.lattice(&format!("train client --image {BUSYBOX} --wait -- wget -qO- {url}")).success();
    assert_eq!(cluster.lattice("logs job/client").success(), "hello\n");
    assert_eq!(
        cluster
            .lattice(&format!("train doomed --image {BUSYBOX} --backoff-limit 0 --wait -- false"))
            .code,
        1
    );
}
