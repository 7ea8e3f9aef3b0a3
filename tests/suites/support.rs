//! Short ways to say what tests keep saying.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
};

use lattice_lab::{
    Cluster, Finished, Lab, Process, SimulatedHost, eventually, program, run_with_input, workspace,
};
use serde_json::{Value, json};

pub(crate) const DRIVER_580: &str =
    "constraints: [{name: GPU.smi.driver, value: '>= 580', remediation: Upgrade the driver.}]";
pub(crate) const LABEL: &str = "/metadata/labels/aicr.nvidia.com~1recipe-compliant";

/// The first check whose name starts with `name`, in a judgement or a report's status.
#[track_caller]
pub(crate) fn check<'a>(judgement: &'a Value, name: &str) -> &'a Value {
    let checks = judgement["checks"].as_array().unwrap();
    let found = checks.iter().find(|check| text(&check["name"]).starts_with(name));
    found.unwrap_or_else(|| panic!("no check {name} in {checks:#?}"))
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub(crate) fn assert_mentions(found: impl std::fmt::Display, parts: &[&str]) {
    let found = found.to_string();
    for part in parts {
        assert!(found.contains(part), "{part:?} is not in:\n{found}");
    }
}

/// Writes a recipe beside the host, and returns the flag that names it.
pub(crate) fn recipe(host: &SimulatedHost, constraints: &[(&str, &str)]) -> &'static str {
    let constraints: Vec<_> =
        constraints.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    fs::write(
        host.beside("recipe.json"),
        json!({"kind": "RecipeResult", "constraints": constraints}).to_string(),
    )
    .unwrap();
    "--recipe recipe.json"
}

/// The DaemonSet's loop, with no cluster.
pub(crate) struct Watcher<'a> {
    host: &'a SimulatedHost,
    pub(crate) process: Process,
}

impl<'a> Watcher<'a> {
    pub(crate) fn start(host: &'a SimulatedHost, arguments: &str) -> Self {
        let command = host.agent(&format!(
            "node-validate --interval 100ms --state-dir state --metrics-port 0 --metrics-address 127.0.0.1 {arguments}"
        ));
        Self { host, process: Process::start(command, &host.beside("agent.log")) }
    }

    /// Returns the reason.
    #[track_caller]
    pub(crate) fn await_verdict(&self, verdict: &str) -> String {
        self.await_passes(1);
        let read = || {
            serde_json::from_slice::<Value>(
                &fs::read(self.host.beside("state/gate/verdict.json")).unwrap(),
            )
            .unwrap()
        };
        text(&lattice_lab::until(verdict, read, |notice| notice["verdict"] == verdict)["message"])
            .to_owned()
    }

    pub(crate) fn await_passes(&self, more: u32) {
        await_passes(&self.process, more);
    }
}

pub(crate) fn await_passes(agent: &Process, more: u32) {
    let passes = || agent.metric("aicr_node_validation_total").unwrap_or(0.0);
    let goal = passes() + f64::from(more);
    eventually("more passes of the agent", || passes() >= goal);
}

/// One of our resources. `spec` is YAML.
pub(crate) fn resource(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: lattice.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    )
}

/// Creates a job in namespace `default`, with one container unless `spec` has its own. Returns its path.
pub(crate) fn submit(cluster: &Cluster, name: &str, spec: &str) -> String {
    submit_to(cluster, "default", name, spec)
}

pub(crate) fn submit_to(cluster: &Cluster, namespace: &str, name: &str, spec: &str) -> String {
    let containers =
        if spec.contains("containers:") { "" } else { "containers: {main: {image: example}}," };
    let job: Value =
        serde_saphyr::from_str(&resource("LatticeJob", name, &format!("{containers} {spec}")))
            .unwrap();
    cluster.request("POST", &format!("{namespace}/latticejobs"), Some(&job)).unwrap();
    format!("{namespace}/latticejobs/{name}")
}

/// A lab that runs jobs, with its controller and its fleet.
pub(crate) fn working_lab(
    nodes: usize,
    flags: &str,
) -> (Lab, Process, (Vec<SimulatedHost>, Vec<Process>)) {
    let lab = Lab::start();
    lab.open_for_jobs();
    let controller = lab.start_controller(flags);
    let fleet = lab.add_fleet(nodes);
    (lab, controller, fleet)
}

pub(crate) fn nodes_of(pods: &[Value]) -> Vec<&str> {
    let mut nodes: Vec<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    nodes.sort_unstable();
    nodes
}

pub(crate) fn version(cluster: &Cluster, object: &str) -> String {
    text(&cluster.get(object)["metadata"]["resourceVersion"]).to_owned()
}

/// For showing that something does not happen: by now the controller would have done it.
pub(crate) fn await_controller_passes(controller: &Process, more: u32) {
    let passes =
        || controller.metric("lattice_controller_pass_duration_seconds_count").unwrap_or(0.0);
    let goal = passes() + f64::from(more);
    eventually("more passes of the controller", || passes() >= goal);
}

/// `lattice` with no cluster, from the workspace's root.
pub(crate) fn offline(arguments: &str, input: &str) -> Finished {
    run_with_input(
        program("lattice").current_dir(workspace()).args(arguments.split_whitespace()),
        input,
    )
}

/// An HTTP server on loopback that answers each path with its `body`.
pub(crate) fn serve(body: impl Fn(&str) -> Vec<u8> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<String>();
            let body = body(head.split(' ').nth(1).unwrap_or_default());
            let start = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/plain";
            let head = format!("{start}\r\ncontent-length: {}\r\n\r\n", body.len());
            drop(stream.write_all(&[head.as_bytes(), &body].concat()));
        }
    });
    address
}

pub(crate) fn project_file(path: &str) -> String {
    fs::read_to_string(workspace().join(path)).unwrap()
}

#[track_caller]
pub(crate) fn assert_committed(generated: &str, path: &str) {
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(workspace().join(path), generated).unwrap();
    }
    assert!(generated == project_file(path), "{path} is out of date; UPDATE_GOLDEN=1 rewrites it");
}

/// A CRD that takes any object, for a kind whose own controller does not run.
pub(crate) fn any_crd(api_version: &str, kind: &str, plural: &str, scope: &str) -> String {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    });
    format!("---\n{crd}\n")
}
