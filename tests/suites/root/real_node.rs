//! Containers that really run, on a real kubelet with Services and DNS. Only NVML is simulated.

use std::{env, fs, path::Path, process::Command};

use lattice_lab::{
    Cluster, Process, SimulatedHost, binaries::Places, program, run, scratch_folder, until,
    workspace,
};
use serde_json::json;

use crate::support::{assert_mentions, project_file, resource, submit, text};

const INSIDE: &str = "LATTICE_LAB_REAL_NODE";
const PACKAGES: [&str; 5] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-node=1.34.3",
    "etcd=3.4.16",
    "coredns",
];
const IMAGE: &str = "localhost/busybox:test";

struct RealNode(tempfile::TempDir);

impl RealNode {
    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(workspace().join("tests/real-node/real-node.sh"));
        command.arg(action).arg(self.0.path());
        command
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        drop(self.script("down").status());
    }
}

/// The cluster has a network of its own, so the test starts itself again inside that.
#[test]
#[ignore = "needs root, cgroup v1 and containerd"]
fn jobs_and_services_really_run() {
    if env::var_os(INSIDE).is_some() {
        return inside(&Cluster::connect(Path::new(&env::var("KUBECONFIG").unwrap())));
    }
    let programs = Places::of_this_machine().conda_packages(&PACKAGES).unwrap();
    drop(program("lattice"));
    let node = RealNode(scratch_folder());
    assert!(node.script("up").env("K8S_BIN", &programs).status().unwrap().success());
    let mut again = node.script("exec");
    again.arg(env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        std::thread::current().name().unwrap(),
    ]);
    let result = run(again
        .env(INSIDE, "1")
        .env("LATTICE_LAB_BUILT", "1")
        .env("KUBEBUILDER_ASSETS", &programs));
    assert!(
        result.code == 0 && result.stdout.contains("1 passed"),
        "{}{}",
        result.stdout,
        result.stderr
    );
}

fn shell(script: &str) -> String {
    format!(
        "containers: {{main: {{image: '{IMAGE}', command: [sh, -c, {}]}}}}, terminationGracePeriodSeconds: 1",
        json!(script)
    )
}

fn inside(cluster: &Cluster) {
    cluster.install_lattice();
    cluster.apply(&project_file("manifests/examples/plain-cluster.yaml"));
    cluster.apply(&project_file("manifests/examples/queues.yaml"));
    cluster.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}");
    cluster.patch("nodes/node1/status", &json!({"status": {"capacity": {"nvidia.com/gpu": "8"}}}));
    let host = SimulatedHost::new("node1", 8);
    host.write(
        "proc/sys/kernel/random/boot_id",
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim(),
    );
    let mut agent = host.agent("node-validate --node-name node1 --interval 2s");
    agent.env("KUBECONFIG", cluster.kubeconfig());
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
    cluster.lattice(&format!("train client --image {IMAGE} --wait -- wget -qO- {url}")).success();
    assert_eq!(cluster.lattice("logs job/client").success(), "hello\n");
    assert_eq!(
        cluster
            .lattice(&format!("train doomed --image {IMAGE} --backoff-limit 0 --wait -- false"))
            .code,
        1
    );
}
