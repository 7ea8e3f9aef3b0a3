//! etcd, the API server, the controller manager and the scheduler, on loopback.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{Cluster, Process, binaries, build::isolated, eventually, pki};

pub(crate) struct ControlPlane {
    folder: PathBuf,
    etcd_port: u16,
    api_port: u16,
    api_server: Option<Process>,
    etcd: Option<Process>,
    others: Vec<Process>,
}

/// From below the range that the kernel gives to outgoing connections, which could take one first.
pub fn free_port() -> u16 {
    use std::hash::{BuildHasher, RandomState};
    let candidates = (0..).map(|attempt| {
        10_000 + u16::try_from(RandomState::new().hash_one(attempt) % 20_000).unwrap()
    });
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl ControlPlane {
    pub(crate) fn start(parent: &Path) -> (Self, Cluster) {
        let folder = parent.join("control-plane");
        fs::create_dir_all(&folder).unwrap();
        pki::generate(&folder).unwrap();
        let mut plane = Self {
            folder,
            etcd_port: free_port(),
            api_port: free_port(),
            api_server: None,
            etcd: None,
            others: Vec::new(),
        };
        plane.start_etcd("--unsafe-no-fsync");
        let cluster = Cluster::connect(&plane.write_kubeconfig());
        plane.start_api_server(&cluster);

        let shared = "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false --kube-api-qps 200 --kube-api-burst 400";
        plane.others.push(plane.launch("kube-scheduler", shared));
        // With no lifecycle controller, simulated nodes stay Ready without heartbeats.
        plane.others.push(plane.launch(
            "kube-controller-manager",
            &format!(
                "{shared} --controllers *,-node-lifecycle-controller --root-ca-file ca.crt \
             --service-account-private-key-file sa.key --flex-volume-plugin-dir flex"
            ),
        ));
        (plane, cluster)
    }

    /// Without fsync a kill would lose writes, so it is first stopped in order, and started with it.
    pub(crate) fn make_etcd_durable(&mut self) {
        self.etcd.take().map(Process::terminate);
        self.start_etcd("");
    }

    pub(crate) fn start_etcd(&mut self, flags: &str) {
        self.etcd = None;
        let [client, peer] =
            [self.etcd_port, free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        self.etcd = Some(self.launch("etcd", &format!(
            "--data-dir etcd-data {flags} --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )));
        eventually("etcd", || std::net::TcpStream::connect(("127.0.0.1", self.etcd_port)).is_ok());
    }

    pub(crate) fn stop_controllers(&mut self) {
        self.others.clear();
    }

    pub(crate) fn api_server(&self) -> &Process {
        self.api_server.as_ref().unwrap()
    }

    pub(crate) fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub(crate) fn start_api_server(&mut self, cluster: &Cluster) {
        let mut server = self.launch("kube-apiserver", &format!(
            "--etcd-servers http://127.0.0.1:{} --secure-port {} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 --authorization-mode RBAC \
             --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt --allow-privileged \
             --service-account-issuer https://kubernetes.default.svc --service-account-key-file sa.pub \
             --service-account-signing-key-file sa.key \
             --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true",
            self.etcd_port, self.api_port
        ));
        eventually("the API server", || {
            assert!(server.exit_status().is_none(), "the API server stopped:\n{}", server.log());
            cluster.request("GET", "/readyz", None).is_ok()
        });
        self.api_server = Some(server);
    }

    fn launch(&self, program: &str, arguments: &str) -> Process {
        let mut command = isolated(&binaries::path(program));
        command.current_dir(&self.folder).args(arguments.split_whitespace());
        // Tests trade memory for Go's collector's time. Benchmarks keep its default.
        command.envs(cfg!(debug_assertions).then_some(("GOGC", "400")));
        Process::start(command, &self.folder.join(format!("{program}.log")))
    }

    fn write_kubeconfig(&self) -> PathBuf {
        let file = |name| self.folder.join(name);
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.api_port), "certificate-authority": file("ca.crt")}}],
            "users": [{"name": "admin", "user": {"client-certificate": file("admin.crt"), "client-key": file("admin.key")}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        });
        fs::write(file("kubeconfig"), kubeconfig.to_string()).unwrap();
        file("kubeconfig")
    }
}
