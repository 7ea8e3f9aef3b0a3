//! The real add-ons in the folder that `LATTICE_STACK_BIN` names. docs/contributing.md lists them.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::Cluster;

pub const FOLDER: &str = "LATTICE_STACK_BIN";

pub fn is_at_hand() -> bool {
    std::env::var_os(FOLDER).is_some()
}

pub fn peer(name: &str) -> PathBuf {
    let path = PathBuf::from(std::env::var_os(FOLDER).unwrap()).join(name);
    path.canonicalize().unwrap_or_else(|error| panic!("{FOLDER} lacks {name}: {error}"))
}

/// The objects of a stream of YAML documents.
pub fn objects(yaml: &str) -> Vec<Value> {
    let parse = |document| {
        serde_saphyr::from_str_with_options(document, serde_saphyr::options! { budget: None })
            .unwrap()
    };
    // The lab's API server has no certificate for calling aggregated APIs.
    let is_wanted = |object: &Value| object.is_object() && object["kind"] != "APIService";
    yaml.split("\n---").map(parse).filter(is_wanted).collect()
}

/// A chart's objects for the namespace `CHART-system`, less its hooks.
pub fn render(cluster: &Cluster, chart: &str, values: &Value) -> Vec<Value> {
    let file = cluster.kubeconfig().with_file_name("values.json");
    fs::write(&file, values.to_string()).unwrap();
    let template = format!(
        "template {chart} {} -n {chart}-system --no-hooks --include-crds -f {}",
        peer(&format!("charts/{chart}")).display(),
        file.display()
    );
    objects(&cluster.helm(&template).success())
}

pub fn apply(cluster: &Cluster, namespace: &str, objects: &[Value]) {
    cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}"));
    let (of_system, own): (Vec<_>, Vec<_>) =
        objects.iter().partition(|object| object["metadata"]["namespace"] == "kube-system");
    for object in of_system {
        cluster.apply(&object.to_string());
    }
    let own: Vec<_> = own.into_iter().map(Value::to_string).collect();
    let apply = format!("apply --server-side --force-conflicts -n {namespace} -f -");
    cluster.kubectl(&apply, &own.join("\n")).success();
}

/// As its chart ships it, but with one replica's needs and no visibility API.
pub fn kueue_config() -> Value {
    let values = fs::read_to_string(peer("charts/kueue/values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&values).unwrap();
    let text = values["managerConfig"]["controllerManagerConfigYaml"].as_str().unwrap();
    let mut config: Value = serde_saphyr::from_str(text).unwrap();
    config["featureGates"]["VisibilityOnDemand"] = false.into();
    config["leaderElection"]["leaderElect"] = false.into();
    config
}
