//! A repair whose job and checks really run. The reset is a script that only notes its call.

use lattice_lab::{
    Process,
    real::{BUSYBOX, RealCluster},
};
use serde_json::json;

use crate::{
    real::shell,
    support::{assert_mentions, project_file, resource, submit},
};

#[test]
#[ignore = "needs root, cgroup v1 and containerd"]
fn a_node_is_reset_and_its_checks_are_read_from_their_logs() {
    RealCluster::run(2, inside);
}

fn inside(cluster: &RealCluster) {
    cluster.install_lattice();
    cluster.grant_rights("--set repair.mode=auto");
    let start = |host: &lattice_lab::SimulatedHost| {
        let (name, flags) = (host.name(), host.repair_flags());
        let mut agent = host.agent(&format!(
            "node-validate --node-name {name} --interval 2s --state-dir state {flags}"
        ));
        agent.env("KUBECONFIG", cluster.agent_kubeconfig(name));
        Process::start(agent, &host.beside("agent.log"))
    };
    let _agents: Vec<_> = cluster.nodes.iter().map(|node| start(&node.host)).collect();
    for node in &cluster.nodes {
        cluster.await_label(node.host.name(), true);
    }

    // Far longer than a termination message may be.
    let result = r#"{"entity_group": "GPU", "entity_id": 0, "status": "Pass"}"#;
    let dcgm = format!(
        r#"echo '{{"DCGM Diagnostic": {{"test_categories": [{{"tests": [{{"name": "memory", "results": ['
           for _ in $(seq 500); do echo '{result},'; done; echo '{result}]}}]}}]}}}}'"#
    );
    let fabric = "if [ $NODE_RANK = 0 ]; then nc -l -p $MASTER_PORT -e sh -c 'head -n 1 >&3' 3>&1; \
                  else until echo '# Avg bus bandwidth    : 380' | nc $MASTER_ADDR $MASTER_PORT; do sleep 1; done; fi";
    let checks = json!([
        {"name": "dcgm", "image": BUSYBOX, "command": ["sh", "-c", dcgm], "format": "dcgm"},
        {"name": "fabric", "image": BUSYBOX, "command": ["sh", "-c", fabric], "format": "nccl", "pair": true, "minBandwidth": 100},
    ]);
    let spec = format!(
        "compliance: {{allowUnencryptedTraffic: true}}, repair: {{mode: auto, checks: {checks}}}"
    );
    cluster.apply(&resource("LatticeCluster", "c", &spec));
    cluster.apply(&project_file("manifests/examples/queues.yaml"));
    let host = &cluster.nodes[0].host;
    let _controller =
        Process::start(cluster.program("lattice-controller"), &host.beside("controller.log"));

    let pinned = "nodeSelector: {kubernetes.io/hostname: node1}";
    let job = submit(
        cluster,
        "j",
        &format!("gpu: {{count: 8}}, backoffLimit: 0, {pinned}, {}", shell("sleep 600")),
    );
    cluster.await_field(&job, "/status/phase", "Running");
    host.log_xid(0, 48);
    let repair = cluster.await_field("noderepairs/node1-repair-1", "/status/phase", "Succeeded");
    assert_mentions(
        &repair["status"],
        &["after a Reset, and passed dcgm, fabric", "380 GB/s", "node2"],
    );
    assert_eq!(host.calls(), ["reset 0000:18:00.0"]);
    cluster.await_field(&job, "/status/attempts", 2);
    assert_eq!(cluster.await_field(&job, "/status/phase", "Running")["status"]["retries"], 0);
}
