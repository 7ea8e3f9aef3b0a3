//! A control plane with Lattice installed, and the things that tests do to it.

use std::{cell::Cell, ops::Deref, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::{
    Cluster, Process, Proxy, SimulatedHost, cluster::RUNTIME, control_plane::ControlPlane, kubelet,
    scratch_folder,
};

pub struct Lab {
    cluster: Cluster,
    kubelet: JoinHandle<()>,
    control_plane: ControlPlane,
    started: Cell<u32>,
    // Last, so that the processes are gone before their files.
    folder: TempDir,
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.kubelet.abort();
    }
}

impl Lab {
    pub fn start() -> Self {
        let lab = Self::without_lattice();
        lab.install_lattice();
        lab
    }

    pub fn without_lattice() -> Self {
        let folder = scratch_folder();
        let (control_plane, cluster) = ControlPlane::start(folder.path());

        let kubelet = RUNTIME.spawn(kubelet::run(cluster.client.clone()));
        Self { cluster, kubelet, control_plane, started: 0.into(), folder }
    }

    pub fn make_etcd_durable(&mut self) {
        self.control_plane.stop_api_server();
        self.control_plane.make_etcd_durable();
        self.start_api_server();
    }

    /// Kills etcd, and starts it on the same data.
    pub fn restart_etcd(&mut self) {
        self.control_plane.start_etcd("");
    }

    /// Stops the controller manager and the scheduler, so that Jobs get no pods.
    pub fn stop_controllers(&mut self) {
        self.control_plane.stop_controllers();
    }

    pub fn api_server(&self) -> &Process {
        self.control_plane.api_server()
    }

    pub fn stop_api_server(&mut self) {
        self.control_plane.stop_api_server();
    }

    pub fn start_api_server(&mut self) {
        self.control_plane.start_api_server(&self.cluster);
    }

    /// A file of the lab's own.
    pub fn file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.started.set(self.started.get() + 1);
        self.folder.path().join(format!("{name}-{}.log", self.started.get()))
    }

    fn controller(&self) -> std::process::Command {
        let mut command = self.program("lattice-controller");
        command.args(["--metrics-port", "0", "--metrics-address", "127.0.0.1"]);
        // It lists every model that is pinned.
        command.env("HF_ENDPOINT", "http://127.0.0.1:1");
        command
    }

    pub fn start_controller(&self, arguments: &str) -> Process {
        let mut command = self.controller();
        command.args(arguments.split_whitespace());
        Process::start(command, &self.log_file("controller"))
    }

    /// A controller whose requests all pass through a proxy.
    pub fn start_controller_behind_proxy(&self, arguments: &str) -> (Process, Proxy) {
        let proxy = Proxy::start(&self.controller_kubeconfig(), 0);
        let controller = self
            .start_controller(&format!("--kubeconfig {} {arguments}", proxy.kubeconfig.display()));
        (controller, proxy)
    }

    /// Returns once pods can be created in it.
    pub fn add_namespace(&self, name: &str) {
        self.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"));
        self.await_field(&format!("{name}/serviceaccounts/default"), "/metadata/name", "default");
    }

    /// A controller that pins models at this hub.
    pub fn start_controller_with(&self, hub: &crate::Hub) -> Process {
        let mut command = self.controller();
        command.env("HF_ENDPOINT", &hub.endpoint);
        Process::start(command, &self.log_file("controller"))
    }

    pub fn start_agent(&self, host: &SimulatedHost, arguments: &str) -> Process {
        let interval = if arguments.contains("--interval") { "" } else { "--interval 1s" };
        let mut command = host.agent(&format!(
            "node-validate --node-name {} --state-dir state --metrics-port 0 --metrics-address 127.0.0.1 {interval} {arguments}",
            host.name()
        ));
        command.env("KUBECONFIG", self.agent_kubeconfig(host.name()));
        Process::start(command, &self.log_file(host.name()))
    }

    /// `cache run` for the host. With no `hub`, each model's Secret must name one.
    pub fn start_cache(&self, host: &SimulatedHost, hub: &str) -> Process {
        self.start_cache_with(host, hub, "--scrub-interval 1s")
    }

    pub fn start_cache_with(&self, host: &SimulatedHost, hub: &str, arguments: &str) -> Process {
        let mut command = self.program("lattice-agent");
        command.env("KUBECONFIG", self.agent_kubeconfig(host.name())).env("HF_ENDPOINT", hub);
        command
            .args(["cache", "run", "--node-name", host.name(), "--dir"])
            .arg(host.beside("models"))
            .args(arguments.split_whitespace());
        Process::start(command, &self.log_file("cache"))
    }

    /// Registers a Node for a new eight-GPU machine, as its kubelet and NVIDIA's plugins would.
    pub fn add_node(&self, name: &str) -> SimulatedHost {
        let host = SimulatedHost::new(name, 8);
        self.register(&host);
        host
    }

    pub fn register(&self, host: &SimulatedHost) {
        let name = host.name();
        let resources = json!({"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": host.gpu_count().to_string()});
        let node = json!({
            "metadata": {"name": name, "labels": {
                "kubernetes.io/hostname": name, "pool": "h100", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
            "status": {
                "capacity": resources, "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"bootID": host.boot_id(), "kubeletVersion": "v1.34.3", "containerRuntimeVersion": "containerd://2.1.4"},
            },
        });
        self.request("POST", "nodes", Some(&node)).unwrap();
        // This replaces the not-ready taint that every new Node gets.
        self.patch(
            &format!("nodes/{name}"),
            &json!({"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}),
        );
    }

    /// Nodes `gpu-1` to `gpu-N`, each with its agent, all compliant.
    pub fn add_fleet(&self, size: usize) -> (Vec<SimulatedHost>, Vec<Process>) {
        let hosts: Vec<_> =
            (1..=size).map(|number| self.add_node(&format!("gpu-{number}"))).collect();
        let agents = hosts.iter().map(|host| self.start_agent(host, "")).collect();
        for host in &hosts {
            self.await_label(host.name(), true);
        }
        (hosts, agents)
    }

    pub fn reboot(&self, host: &SimulatedHost) {
        host.reboot();
        self.patch(
            &format!("nodes/{}/status", host.name()),
            &json!({"status": {"nodeInfo": {"bootID": host.boot_id()}}}),
        );
    }

    /// Lets jobs run: the lab has no mesh, so it must allow plain traffic, and one queue takes all.
    pub fn open_for_jobs(&self) {
        self.apply(
            "
apiVersion: lattice.dev/v1alpha1
kind: LatticeCluster
metadata: {name: lab}
spec: {compliance: {allowUnencryptedTraffic: true}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}",
        );
        self.set_policy("queues: [{name: default, borrow: true}]");
    }

    /// As if the pod's containers had exited.
    pub fn end_pod(&self, pod: &Value, exit_code: i32) {
        self.try_end_pod(pod, exit_code).unwrap();
    }

    pub fn try_end_pod(&self, pod: &Value, exit_code: i32) -> Result<(), kube::Error> {
        let ended = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": kubelet::ended(pod, exit_code)});
        self.request("PATCH", &format!("{}/status", pod_path(pod)), Some(&ended)).map(drop)
    }

    /// As if its kubelet had long been silent.
    pub fn lose_node(&self, name: &str) {
        let not_ready = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
        self.patch(&format!("nodes/{name}/status"), &json!({"status": {"conditions": not_ready}}));
    }

    /// As if its kubelet turned every pod away.
    pub fn reject_pods(&self, node: &str, reason: &str) {
        self.patch(
            &format!("nodes/{node}"),
            &json!({"metadata": {"annotations": {kubelet::REJECTS: reason}}}),
        );
    }

    /// While set, deleting the pod does not finish.
    pub fn linger(&self, pod: &Value, lingers: bool) {
        self.patch(
            &pod_path(pod),
            &json!({"metadata": {"annotations": {kubelet::LINGER: lingers.then_some("true")}}}),
        );
    }
}

fn pod_path(pod: &Value) -> String {
    let field = |name: &str| pod["metadata"][name].as_str().unwrap();
    format!("{}/pods/{}", field("namespace"), field("name"))
}
