//! Our NetworkPolicies, enforced by kube-router.

use lattice_lab::{
    Process,
    real::{BUSYBOX, RealCluster, RealNode},
    until,
};
use serde_json::json;

use super::{add_ons::install_volcano, on_the_stack, peer};
use crate::{
    real::{install, shell},
    support::{resource, submit, text},
};

const SERVE: &str = "exec httpd -f -p 8000 -h /etc";

fn enforce(cluster: &RealCluster, node: &RealNode) -> Process {
    let flags = "--run-firewall --run-router=false --run-service-proxy=false --enable-cni=false \
                 --disable-source-dest-check=false --health-addr 127.0.0.1 --service-cluster-ip-range 10.96.0.0/16";
    let mut command = node.command(peer("kube-router"));
    command.args(flags.split_whitespace()).args(["--hostname-override", node.host.name()]);
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    Process::start(command, &node.host.beside("kube-router.log"))
}

#[test]
#[ignore = "needs what the root suite does, ipset, and LATTICE_STACK_BIN"]
fn workers_dns_and_declared_dependencies_are_open_and_all_else_is_cut_off() {
    on_the_stack(|cluster| {
        install_volcano(cluster);
        install(cluster, "", "");
        let serve = shell(SERVE);
        let invites = "resources: {gang: {type: job, direction: inbound}},";
        for (name, more) in [("declared", invites), ("undeclared", "")] {
            let spec = format!("{more} service: {{ports: {{http: {{port: 8000}}}}}}, {serve}");
            cluster.apply(&resource("LatticeService", name, &spec));
            cluster.await_field(
                &format!("default/latticeservices/{name}"),
                "/status/readyReplicas",
                1,
            );
        }
        cluster.kubectl("create namespace other", "").success();
        let [store, stranger] = ["store", "stranger"].map(|name| {
            let container = json!({"name": "c", "image": BUSYBOX, "command": ["sh", "-c", SERVE]});
            let pod = json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": {"containers": [container]}});
            cluster.request("POST", "other/pods", Some(&pod)).unwrap();
            let pod = cluster.await_field(&format!("other/pods/{name}"), "/status/phase", "Running");
            text(&pod["status"]["podIP"]).to_owned()
        });
        let needs = "declared: {type: service}, store: {type: external, namespace: other, podLabels: {app: store}, port: 8000}";
        submit(
            cluster,
            "gang",
            &format!("workers: 2, gpu: {{count: 8}}, resources: {{{needs}}}, {serve}"),
        );
        cluster.await_running("gang", 2);

        let calls = [
            ("gang-worker-1", "gang-worker-0.gang", true),
            ("gang-worker-0", "gang-worker-1.gang", true),
            ("gang-worker-0", "declared", true),
            ("gang-worker-0", &store, true),
            ("gang-worker-0", "undeclared", false),
            ("gang-worker-0", &stranger, false),
            ("-n other stranger", "gang-worker-0.gang.default", false),
            ("-n other stranger", "declared.default", false),
        ];
        let results = || {
            calls.map(|(from, to, _)| {
                cluster
                    .kubectl(&format!("exec {from} -- timeout 3 wget -qO- {to}:8000/hostname"), "")
                    .code
                    == 0
            })
        };
        until("every call to work while nothing enforces", results, |found| *found == [true; 8]);
        let _enforcers: Vec<_> = cluster.nodes.iter().map(|node| enforce(cluster, node)).collect();
        until("the policies to hold", results, |found| {
            *found == calls.map(|(.., is_open)| is_open)
        });
    });
}
