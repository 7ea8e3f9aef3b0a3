//! A cluster whose kubelets are real, from `tests/real-node/`. Only the GPUs are simulated: each
//! `node` has a simulated host, and a `device_plugin` that advertises its GPUs.

mod device_plugin;
mod node;

use std::{env, ops::Deref, path::Path, process::Command};

pub use node::RealNode;
use tempfile::TempDir;

use crate::{
    Cluster,
    binaries::{self, Places},
    program, run, scratch_folder, workspace,
};

/// Set to the cluster's folder, in the copy of the test that runs inside it.
const INSIDE: &str = "LATTICE_LAB_REAL_NODE";
const PACKAGES: [&str; 5] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-node=1.34.3",
    "etcd=3.4.16",
    "coredns",
];

/// On every node: busybox and glibc.
pub const BUSYBOX: &str = "localhost/busybox:test";
/// The control plane's, where a test's own servers can be reached from every node.
pub const ADDRESS: &str = "10.240.0.1";
/// Where each node has its simulated host.
pub const HOST_ROOT: &str = "/run/simulated-host";

pub struct RealCluster {
    cluster: Cluster,
    pub nodes: Vec<RealNode>,
}

impl Deref for RealCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

struct Namespaces(TempDir);

impl Namespaces {
    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(workspace().join("tests/real-node/real-node.sh"));
        command.arg(action).arg(self.0.path());
        command
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        drop(self.script("down").status());
    }
}

impl RealCluster {
    /// The cluster has a network of its own, so the calling test starts itself again inside that.
    /// Whatever it needs from outside must have been fetched before.
    pub fn run(nodes: usize, test: impl FnOnce(&Self)) {
        if let Some(folder) = env::var_os(INSIDE) {
            return test(&Self::join(Path::new(&folder), nodes));
        }
        let programs = Places::of_this_machine().conda_packages(&PACKAGES).unwrap();
        drop((program("lattice"), binaries::helm()));
        let namespaces = Namespaces(scratch_folder());
        let mut up = namespaces.script("up");
        assert!(up.arg(nodes.to_string()).env("K8S_BIN", &programs).status().unwrap().success());

        let mut again = namespaces.script("exec");
        again.arg(env::current_exe().unwrap());
        again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        again.env(INSIDE, namespaces.0.path());
        again.env("LATTICE_LAB_BUILT", "1").env("KUBEBUILDER_ASSETS", &programs);
        let result = run(&mut again);
        let has_passed = result.code == 0 && result.stdout.contains("1 passed");
        assert!(has_passed, "{}{}", result.stdout, result.stderr);
    }

    fn join(folder: &Path, nodes: usize) -> Self {
        let cluster = Cluster::connect(&folder.join("kubeconfig"));
        cluster.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}");
        let join = |number| RealNode::with_gpus(&cluster, folder, &format!("node{number}"));
        Self { nodes: (1..=nodes).map(join).collect(), cluster }
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> &RealNode {
        self.nodes.iter().find(|node| node.host.name() == name).unwrap()
    }

    /// Builds the Containerfile with the programs in `folder` in place of its first stage's, for every node.
    pub fn load_image(&self, folder: &Path, image: &str) {
        self.load_image_of(workspace(), folder, image);
    }

    /// The same, with the Containerfile of another `source` tree.
    pub fn load_image_of(&self, source: &Path, folder: &Path, image: &str) {
        let work = scratch_folder();
        let script = r#"
            manifests/image/rootfs.sh "$1" "$0/stage/rootfs"
            buildah() { command buildah --root "$0/store" --runroot "$0/run" --storage-driver vfs "$@"; }
            buildah build --isolation chroot --pull-never --build-context build="$0/stage" --tag "$2" .
            buildah push "$2" "docker-archive:$0/image.tar:$2""#;
        let mut build = Command::new("bash");
        build.current_dir(source).args(["-ec", script]);
        run(build.arg(work.path()).arg(folder).arg(image)).success();
        for node in &self.nodes {
            let mut import = node.command("ctr");
            import.args(["-n", "k8s.io", "images", "import"]).arg(work.path().join("image.tar"));
            run(&mut import).success();
        }
    }

    pub fn signal_container(&self, pod: &serde_json::Value, name: &str, signal: &str) {
        let mut statuses = pod["status"]["containerStatuses"].as_array().unwrap().iter();
        let status = statuses.find(|status| status["name"] == name).unwrap();
        let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        let mut kill = self.node(pod["spec"]["nodeName"].as_str().unwrap()).command("ctr");
        run(kill.args(["-n", "k8s.io", "tasks", "kill", "-s", signal, id])).success();
    }
}
