//! The readings that come from the API server.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::Value;

use super::{Readings, Values, present, secrets::may_be_secret, section};
use crate::cluster::{ClusterError, call, for_each_object};

/// Any service account may ask this, so an init container needs no rights for it.
pub async fn server(client: &Client) -> Result<Values, ClusterError> {
    let info = call(client.apiserver_version()).await?;
    Ok(present([
        ("version", Some(info.git_version)),
        ("platform", Some(info.platform)),
        ("goVersion", Some(info.go_version)),
    ]))
}

pub fn node(node: &Node) -> Values {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.clone());
    let provider = provider_id.as_deref().and_then(|id| id.split_once("://")).map(|(scheme, _)| {
        let scheme = scheme.to_lowercase();
        let services = [("aws", "eks"), ("gce", "gke"), ("azure", "aks"), ("oci", "oke")];
        services
            .iter()
            .find(|(cloud, _)| *cloud == scheme)
            .map_or(scheme, |(_, service)| (*service).to_owned())
    });
    let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
    let runtime = info.container_runtime_version.split_once("://");
    present([
        ("source-node", node.metadata.name.clone()),
        ("provider-id", provider_id),
        ("provider", provider),
        ("container-runtime-name", runtime.map(|(name, _)| name.to_owned())),
        ("container-runtime-version", runtime.map(|(_, version)| version.to_owned())),
        ("container-runtime-id", Some(info.container_runtime_version.clone())),
        ("kubelet-version", Some(info.kubelet_version)),
        ("kernel-version", Some(info.kernel_version)),
        ("operating-system", Some(info.operating_system)),
        ("os-image", Some(info.os_image)),
    ])
}

/// `K8s.image`, `K8s.policy` and `NodeTopology`. What cannot be read is left as a gap.
pub async fn cluster_wide<'a>(
    client: &Client,
    nodes: impl IntoIterator<Item = &'a Node>,
) -> Readings {
    let mut readings = topology(nodes);
    for (name, read) in
        [(section::K8S_IMAGE, images(client).await), (section::K8S_POLICY, policies(client).await)]
    {
        match read {
            Ok(values) => readings.insert(name, values),
            Err(error) => readings.insert_gap(name, crate::text::with_causes(&error)),
        }
    }
    readings
}

/// Several tags of one image are all kept, joined by commas, so that a partial rollout shows.
async fn images(client: &Client) -> Result<Values, ClusterError> {
    let mut tags: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for_each_object(&Api::<Pod>::all(client.clone()), |pod| {
        let phase = pod.status.and_then(|status| status.phase);
        let Some(spec) =
            pod.spec.filter(|_| !matches!(phase.as_deref(), Some("Succeeded" | "Failed")))
        else {
            return;
        };
        let containers =
            spec.containers.into_iter().chain(spec.init_containers.into_iter().flatten());
        let ephemeral =
            spec.ephemeral_containers.into_iter().flatten().map(|container| container.image);
        for image in containers.map(|container| container.image).chain(ephemeral).flatten() {
            let (name, tag) = split_image(&image);
            tags.entry(name.to_owned()).or_default().insert(tag.to_owned());
        }
    })
    .await?;
    Ok(tags.into_iter().map(|(name, tags)| (name, Vec::from_iter(tags).join(","))).collect())
}

fn split_image(image: &str) -> (&str, &str) {
    let without_digest = image.split('@').next().unwrap_or(image);
    let last = without_digest.rsplit('/').next().unwrap_or(without_digest);
    last.split_once(':').unwrap_or((last, "latest"))
}

/// Only the GPU Operator's ClusterPolicy: Kyverno has a kind of the same name.
async fn policies(client: &Client) -> Result<Values, ClusterError> {
    let kind = GroupVersionKind::gvk("nvidia.com", "v1", "ClusterPolicy");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let mut values = Values::new();
    match for_each_object(&api, |policy| flatten("", &policy.data["spec"], &mut values)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(values),
    }
}

fn flatten(path: &str, value: &Value, into: &mut Values) {
    let text = match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                flatten(format!("{path}.{key}").trim_start_matches('.'), value, into);
            }
            return;
        }
        Value::Null => return,
        Value::Array(items) if items.is_empty() || items.iter().any(is_secret_variable) => return,
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    into.insert(path.to_owned(), text);
}

fn is_secret_variable(item: &Value) -> bool {
    matches!((item["name"].as_str(), item["value"].as_str()), (Some(name), Some(value)) if may_be_secret(name, value))
}

fn topology<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Readings {
    type Variants<'a, V> = BTreeMap<&'a str, BTreeMap<V, BTreeSet<&'a str>>>;
    let (mut labels, mut taints): (Variants<'_, &str>, Variants<'_, (&str, &str)>) =
        Default::default();
    let mut count = 0;
    for node in nodes {
        count += 1;
        let name = node.metadata.name.as_deref().unwrap_or_default();
        for (key, value) in node.labels() {
            labels.entry(key).or_default().entry(value).or_default().insert(name);
        }
        for taint in node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()) {
            let variant = (taint.effect.as_str(), taint.value.as_deref().unwrap_or_default());
            taints.entry(&taint.key).or_default().entry(variant).or_default().insert(name);
        }
    }
    let joined = |nodes: &BTreeSet<&str>| nodes.iter().copied().collect::<Vec<_>>().join(",");
    let (mut label_values, mut taint_values) = (Values::new(), Values::new());
    for (key, variants) in &labels {
        for (value, nodes) in variants {
            let key =
                if variants.len() == 1 { (*key).to_owned() } else { format!("{key}.{value}") };
            label_values.insert(key, format!("{value}|{}", joined(nodes)));
        }
    }
    for (key, variants) in &taints {
        for ((effect, value), nodes) in variants {
            match variants.len() {
                1 => taint_values
                    .insert((*key).to_owned(), format!("{effect}|{value}|{}", joined(nodes))),
                _ => taint_values
                    .insert(format!("{key}.{effect}"), format!("{value}|{}", joined(nodes))),
            };
        }
    }
    let counts = [
        ("node-count", count),
        ("label-count", label_values.len()),
        ("taint-count", taint_values.len()),
    ];
    let mut readings = Readings::default();
    readings.insert(
        section::NODE_SUMMARY,
        present(counts.map(|(key, count)| (key, Some(count.to_string())))),
    );
    readings.insert(section::NODE_LABELS, label_values);
    readings.insert(section::NODE_TAINTS, taint_values);
    readings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample(name: &str, pool: &str) -> Node {
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {"pool": pool, "gpu": "true"}},
            "spec": {"providerID": "aws:///zone/i-1", "taints": [{"key": "gpu", "effect": "NoSchedule"}]},
            "status": {"nodeInfo": {"containerRuntimeVersion": "containerd://1.7.28"}},
        }))
        .unwrap()
    }

    #[test]
    fn nodes_read_as_aicr_names_them() {
        let read = node(&sample("a", "x"));
        assert_eq!(
            (read["provider"].as_str(), read["container-runtime-version"].as_str()),
            ("eks", "1.7.28")
        );
        assert!(!read.contains_key("kubelet-version"));
        let fleet = topology(&[sample("b", "y"), sample("a", "x")]);
        assert_eq!(fleet.get(section::NODE_LABELS, "gpu"), Some("true|a,b"));
        assert_eq!(fleet.get(section::NODE_LABELS, "pool.y"), Some("y|b"));
        assert_eq!(fleet.get(section::NODE_TAINTS, "gpu"), Some("NoSchedule||a,b"));
        assert_eq!(fleet.get(section::NODE_SUMMARY, "label-count"), Some("3"));
    }

    #[test]
    fn images_lose_their_registry_and_digest() {
        assert_eq!(split_image("host:5000/nvidia/driver:580@sha256:ab"), ("driver", "580"));
        assert_eq!(split_image("host:5000/pause@sha256:ab"), ("pause", "latest"));
    }

    #[test]
    fn policies_flatten_without_secrets() {
        let spec = json!({"driver": {"enabled": true, "args": ["a"], "repos": [], "env": [{"name": "TOKEN", "value": "x"}]}});
        let mut values = Values::new();
        flatten("", &spec, &mut values);
        assert_eq!(json!(values), json!({"driver.enabled": "true", "driver.args": "[\"a\"]"}));
    }
}
