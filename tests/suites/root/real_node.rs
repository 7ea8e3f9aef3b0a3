//! A real kubelet with Services and DNS, and Lattice's image on it. Only NVML is simulated.

use std::{env, fs, path::Path, process::Command};

use lattice_lab::{
    Cluster, SimulatedHost,
    binaries::{self, Places},
    program, run, scratch_folder, workspace,
};
use serde_json::json;

const INSIDE: &str = "LATTICE_LAB_REAL_NODE";
const PACKAGES: [&str; 5] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-node=1.34.3",
    "etcd=3.4.16",
    "coredns",
];
pub(super) const BUSYBOX: &str = "localhost/busybox:test";
pub(super) const IMAGE: &str = "localhost/lattice:test";
pub(super) const ADDRESS: &str = "10.244.0.1";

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

/// The cluster has a network of its own, so the calling test starts itself again inside that.
pub(super) fn on_real_node(test: fn(&Cluster, &SimulatedHost)) {
    if env::var_os(INSIDE).is_some() {
        let cluster = Cluster::connect(Path::new(&env::var("KUBECONFIG").unwrap()));
        return test(&cluster, &add_gpus(&cluster));
    }
    let programs = Places::of_this_machine().conda_packages(&PACKAGES).unwrap();
    // There is no network inside to build or fetch these with.
    drop((program("lattice"), binaries::helm()));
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

fn add_gpus(cluster: &Cluster) -> SimulatedHost {
    cluster.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}");
    cluster
        .patch("nodes/node1", &json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}}));
    cluster.patch("nodes/node1/status", &json!({"status": {"capacity": {"nvidia.com/gpu": "8"}}}));
    let (host, boot) = (SimulatedHost::new("node1", 8), "proc/sys/kernel/random/boot_id");
    host.write(boot, fs::read_to_string(Path::new("/").join(boot)).unwrap().trim());
    host
}

/// Builds the Containerfile, with the binaries under test in place of its first stage's.
fn load_image() {
    let folder = scratch_folder();
    let built = Path::new(program("lattice").get_program()).parent().unwrap().to_owned();
    let script = format!(
        "manifests/image/rootfs.sh \"$1\" \"$0/stage/rootfs\"
         buildah() {{ command buildah --root \"$0/store\" --runroot \"$0/run\" --storage-driver vfs \"$@\"; }}
         buildah build --isolation chroot --pull-never --build-context build=\"$0/stage\" --tag {IMAGE} .
         buildah push {IMAGE} \"docker-archive:$0/image.tar:{IMAGE}\"
         ctr -n k8s.io images import \"$0/image.tar\""
    );
    run(Command::new("bash")
        .current_dir(workspace())
        .args(["-ec", &script])
        .arg(folder.path())
        .arg(built))
    .success();
}

/// `lattice install` of a LatticeCluster with this spec, with no add-on.
pub(super) fn install(cluster: &Cluster, host: &SimulatedHost, spec: &str, flags: &str) {
    if cluster.get("lattice-system/daemonsets/lattice-agent").is_null() {
        load_image();
    }
    let file = host.beside("cluster.yaml");
    fs::write(&file, crate::support::resource("LatticeCluster", "c", spec)).unwrap();
    let installed = cluster.lattice(&format!(
        "install -f {} --image {IMAGE} --allow-unencrypted-traffic --timeout 2m --skip gpu-operator --skip volcano --skip prometheus-adapter \
         --set agent.hostRoot={},agent.interval=1s,modelCache.path=/var/lib/models,modelCache.minFree=1Mi {flags}",
        file.display(),
        host.root().display()
    ));
    let state = || {
        ["describe pods", "logs --all-containers --ignore-errors -l app.kubernetes.io/name"]
            .map(|ask| cluster.kubectl(&format!("-n lattice-system {ask}"), "").stdout)
            .concat()
    };
    assert!(installed.code == 0, "{}{}", installed.stderr, state());
}

/// With SIGKILL. The kubelet starts it again.
pub(super) fn kill_container(pod: &serde_json::Value, name: &str) {
    let status = pod["status"]["containerStatuses"]
        .as_array()
        .unwrap()
        .iter()
        .find(|status| status["name"] == name)
        .unwrap();
    let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
    run(Command::new("ctr").args(["-n", "k8s.io", "tasks", "kill", "-s", "KILL", id])).success();
}

/// The spec of one container that runs a script.
pub(super) fn shell(script: &str) -> String {
    format!(
        "containers: {{main: {{image: '{BUSYBOX}', command: [sh, -c, {}]}}}}, terminationGracePeriodSeconds: 1",
        json!(script)
    )
}
