//! What Kueue's admission adds to an attempt's Job.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{KueueWorkload, QUEUE_LABEL, workload::POD_SET};

/// A ResourceFlavor's spec.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Flavor {
    node_labels: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

fn insert(map: &mut Value, entries: &BTreeMap<String, String>) {
    for (key, value) in entries {
        map[key] = value.as_str().into();
    }
}

/// Gives a batch or Volcano Job what Kueue's own integrations would.
pub(crate) fn assign(job: &mut Value, workload: &KueueWorkload, flavors: &[Flavor]) {
    let is_volcanos = job["spec"].get("tasks").is_some();
    // On a batch Job, the label would make Kueue suspend it.
    if is_volcanos {
        job["metadata"]["labels"][QUEUE_LABEL] = workload.spec.queue_name.as_str().into();
    }
    let template = if is_volcanos {
        &mut job["spec"]["tasks"][0]["template"]
    } else {
        &mut job["spec"]["template"]
    };
    let mut selector = BTreeMap::new();
    let mut tolerations = template["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    for flavor in flavors {
        selector.extend(flavor.node_labels.clone());
        tolerations.extend(flavor.tolerations.iter().map(|found| json!(found)));
    }
    let checks = workload.status.admission_checks.iter();
    for update in checks.flat_map(|check| &check.pod_set_updates) {
        insert(&mut template["metadata"]["labels"], &update.labels);
        insert(&mut template["metadata"]["annotations"], &update.annotations);
        selector.extend(update.node_selector.clone());
        tolerations.extend(update.tolerations.iter().map(|found| json!(found)));
    }
    for (key, value) in selector {
        template["spec"]["nodeSelector"][key] = value.into();
    }
    if !tolerations.is_empty() {
        template["spec"]["tolerations"] = tolerations.into();
    }
    // Kueue finds the pods by these, narrows each to its place, and lifts the gate.
    if workload.has_topology() {
        template["spec"]["schedulingGates"] = json!([{"name": "kueue.x-k8s.io/topology"}]);
        let metadata = &mut template["metadata"];
        metadata["labels"]["kueue.x-k8s.io/podset"] = POD_SET.into();
        metadata["annotations"]["kueue.x-k8s.io/workload"] = workload.metadata.name.as_str().into();
        metadata["annotations"]["kueue.x-k8s.io/podset-unconstrained-topology"] = "true".into();
    }
}
