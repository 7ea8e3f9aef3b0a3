use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backends, Caller, Condition, Dependency, GpuSpec, Protocol, SecretName, rules};
use crate::quantity::Quantity;

/// A model server, or anything else that keeps running, on compliant nodes.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "LatticeService",
    shortname = "lsvc",
    namespaced,
    status = "LatticeServiceStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "A model server, or anything else that keeps running, on compliant nodes."
)]
#[kube(validation = rules::service_name())]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"))]
#[kube(printcolumn(name = "Address", type_ = "string", json_path = ".status.address"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::pod_rules)]
pub struct LatticeServiceSpec {
    /// The containers of each replica, by name.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub containers: super::Containers,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuSpec>,
    #[serde(default)]
    pub replicas: Replicas,
    /// What it listens on. Absent: the ports that its containers declare.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Listening>,
    /// Project storage that it has from its start. A pod's own disk is scratch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["storage"]))]
    pub attachments: Vec<super::Attach>,
    /// The user who, besides project admins, may attach and detach storage. Absent: whoever may update it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub owner: Option<String>,
    /// Whether traffic is encrypted by the mesh. Absent: where the cluster has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<bool>,
    /// Dependencies, and the jobs and services that may call it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 128))]
    pub resources: BTreeMap<String, Dependency>,
    /// Callers that Lattice does not manage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub allow_from: Vec<Caller>,
    /// Cached models, as ORG/NAME. Pods go only to nodes that have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 253)))]
    pub models: Vec<String>,
    /// How long a replica may take to load its model before it is restarted. Absent: 30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::duration)]
    pub startup_timeout: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<SecretName>,
    /// Labels that its nodes must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that it tolerates, besides the GPU taint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Time that a replica gets to finish its requests. Absent: 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 3600))]
    pub termination_grace_period_seconds: Option<u32>,
    /// Gives replicas the token of their ServiceAccount.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub automount_service_account_token: bool,
    /// The user's own. Absent: one is made, with no rights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// Labels for its pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub pod_labels: BTreeMap<String, String>,
    /// Annotations for its pods. Those that bear on the network must be in the LatticeCluster's network.allowedPodAnnotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub pod_annotations: BTreeMap<String, String>,
    /// As in a pod, but never a hostPath.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = rules::brief)]
    pub volumes: Vec<super::PodVolume>,
    /// Containers with a name, which run in this order before the others. They get no GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = rules::brief)]
    pub init_containers: Vec<super::ContainerSpec>,
    /// As in a pod. The one pod affinity that a GPU job may require is that no two of its workers share a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::brief)]
    pub affinity: Option<Box<Affinity>>,
    /// Devices other than GPUs, of the classes in the LatticeCluster's gpu.allowedDeviceClasses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_claims: Vec<super::PodClaim>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.max) || self.max >= self.min", "message": "max cannot be below min", "fieldPath": ".max"},
    {"rule": "self.min > 0 || !has(self.max) || self.max == 0", "message": "an autoscaled service needs min of 1 or more", "fieldPath": ".min"}
]))]
pub struct Replicas {
    #[schemars(range(max = 100_000))]
    pub min: u32,
    /// Above `min`, it is autoscaled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100_000))]
    pub max: Option<u32>,
    /// Absent: 80% of the CPU request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub autoscaling: Vec<ScalingMetric>,
}

impl Default for Replicas {
    fn default() -> Self {
        Self { min: 1, max: None, autoscaling: Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScalingMetric {
    /// cpu, memory, or a per-pod metric that the Prometheus Adapter serves.
    #[schemars(length(min = 1))]
    pub metric: String,
    /// Percent of the request for cpu and memory; else the mean over pods, such as 5 or 800m.
    pub target: Quantity,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Listening {
    /// By name. The one named http, else the first, is probed; the one named metrics, else that, is scraped.
    #[schemars(extend("maxProperties" = 32, "x-kubernetes-validations" = [
        {"rule": "self.all(name, size(name) <= 15 && name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$'))",
         "message": "a port's name is at most 15 lower-case letters, digits and dashes"}
    ]))]
    pub ports: BTreeMap<String, ServicePort>,
    /// An HTTP path to probe. Absent: /health for vLLM and TGI images, else a TCP connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_path: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The container's port, if it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub target_port: Option<u16>,
    #[serde(default)]
    pub protocol: Protocol,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ServicePhase {
    #[default]
    Pending,
    Running,
}

crate::display_as_serialized!(ServicePhase);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LatticeServiceStatus {
    /// Running while at least one replica is ready.
    pub phase: ServicePhase,
    /// What keeps it from being as its spec says.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Replicas wanted now, by the spec or the autoscaler.
    pub replicas: u32,
    pub ready_replicas: u32,
    /// Where callers in the cluster reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// What it started with, and keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Backends>,
    /// A digest of the containers and models that its model versions were taken for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models_taken_for: Option<String>,
    /// The version of Lattice's pod template that it keeps until its containers or models are edited. Absent: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_version: Option<u32>,
}
