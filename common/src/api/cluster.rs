use std::{borrow::Borrow, collections::BTreeMap};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Condition, ModelCache};
use crate::quantity::Quantity;

/// The cluster's settings. There is one; with none, the defaults hold.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "LatticeCluster",
    status = "LatticeClusterStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "The cluster's settings. There is one; with none, the defaults hold."
)]
#[kube(printcolumn(
    name = "Scheduler",
    type_ = "string",
    json_path = ".status.backends.scheduler"
))]
#[kube(printcolumn(
    name = "Network",
    type_ = "string",
    json_path = ".status.backends.networkPolicy"
))]
#[kube(printcolumn(name = "Mesh", type_ = "string", json_path = ".status.backends.mesh"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase", default)]
pub struct LatticeClusterSpec {
    pub gpu: GpuSettings,
    pub compliance: Compliance,
    /// `auto` takes an add-on where it is installed.
    pub integrations: Integrations,
    pub network: NetworkSettings,
    pub monitoring: Monitoring,
    pub storage: StorageSettings,
    pub drain: DrainSettings,
    pub repair: super::RepairSettings,
}

/// What `kubectl drain` and other evictions do to jobs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainSettings {
    /// Gives each GPU job that is not preemptible a PodDisruptionBudget, so that a drain waits for its end.
    pub wait_for_jobs: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GpuSettings {
    /// When false, workloads that ask for GPUs are held.
    pub enabled: bool,
    pub sharing: Sharing,
    /// The RuntimeClass of GPU pods. Empty: none, as with the GPU Operator's NRI plugin.
    pub runtime_class_name: String,
    /// Absent: no cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_cache: Option<ModelCache>,
    /// DRA classes that workloads may claim besides their GPUs. Admission takes every node to have them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_device_classes: Vec<String>,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            sharing: Sharing::default(),
            runtime_class_name: "nvidia".to_owned(),
            model_cache: None,
            allowed_device_classes: Vec::new(),
        }
    }
}

/// How the cluster's device plugin or DRA driver hands out GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Sharing {
    pub mode: SharingMode,
    /// For hami: MiB in one unit of volcano.sh/vgpu-memory, as the plugin is set.
    #[schemars(range(min = 1))]
    pub memory_factor: u32,
    /// What `share` is a share of, when a request names no model. Absent: the smallest card found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card_memory: Option<Quantity>,
    /// For mps: the replicas that the plugin makes of each GPU. Absent: read from node labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub replicas: Option<u32>,
    /// For mps: whether the plugin's renameByDefault is on, so that a replica is nvidia.com/gpu.shared.
    pub renamed: bool,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            mode: SharingMode::None,
            memory_factor: 64,
            card_memory: None,
            replicas: None,
            renamed: false,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SharingMode {
    #[default]
    None,
    Hami,
    Mig,
    Mps,
    Dra,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Compliance {
    /// Lets workloads run outside the mesh, or on a cluster that has none.
    pub allow_unencrypted_traffic: bool,
    /// Adds `lattice-agent gate` to every GPU pod, as an init container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// An image with lattice-agent on its PATH.
    pub image: String,
    /// How long it waits for a compliant verdict. Absent: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = super::rules::duration)]
    pub timeout: Option<String>,
    /// The agent's --state-dir on the host. Absent: /var/lib/lattice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Integrations {
    pub scheduler: Scheduler,
    pub network_policy: PolicyEngine,
    pub mesh: Mesh,
    /// How pods get models, the gate's verdict and project storage.
    pub mounts: Mounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mounts {
    #[default]
    Auto,
    Csi,
    HostPath,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    #[default]
    Auto,
    Volcano,
    Kubernetes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicyEngine {
    #[default]
    Auto,
    Cilium,
    Kubernetes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mesh {
    #[default]
    Auto,
    Istio,
    None,
}

crate::display_as_serialized!(SharingMode, Scheduler, PolicyEngine, Mesh);

/// Every choice that depends on what is found in the cluster, made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Backends {
    pub scheduler: Scheduler,
    pub network_policy: PolicyEngine,
    pub mesh: Mesh,
    pub mounts: Mounts,
    /// The smallest shared card.
    #[serde(skip_serializing_if = "Option::is_none", rename = "cardMemoryMiB")]
    pub card_memory_mib: Option<i64>,
    /// The MIG profiles that nodes offer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mig_profiles: Vec<String>,
    /// The fewest MPS replicas that a GPU is split into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mps_replicas: Option<u32>,
    /// The version of each model, by ORG/NAME. A version starts with its commit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, String>,
    /// By version. Pods can load a model by name if it has one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub model_commits: BTreeMap<String, super::ModelCommit>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkSettings {
    /// Callers of every service, such as an ingress gateway and Prometheus.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub allow_from: Vec<Caller>,
    /// The mesh's trust domain.
    pub trust_domain: String,
    /// DNS servers besides kube-system's kube-dns pods, such as a node-local cache's 169.254.20.10/32.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dns_cidrs: Vec<String>,
    /// Annotations that workloads may put on their pods although they can escape policy or the mesh.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_pod_annotations: Vec<String>,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            allow_from: Vec::new(),
            trust_domain: "cluster.local".to_owned(),
            dns_cidrs: Vec::new(),
            allowed_pod_annotations: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Monitoring {
    /// Labels for PodMonitors, such as the `release` that kube-prometheus-stack selects by.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StorageSettings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<StorageBackend>,
}

/// What a storage class can do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageBackend {
    pub name: String,
    pub storage_class: String,
    /// Several workloads may have one storage attached.
    #[serde(default)]
    pub supports_multi_attach: bool,
    /// Several workloads or workers may write to one volume.
    #[serde(default)]
    pub supports_shared_rw: bool,
    /// Several nodes may mount one volume at once.
    #[serde(default)]
    pub supports_concurrent_mounts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_recommended_active_attachments: Option<u32>,
}

impl StorageBackend {
    pub fn capabilities(&self) -> super::Capabilities {
        super::Capabilities {
            supports_multi_attach: self.supports_multi_attach,
            supports_shared_rw: self.supports_shared_rw,
            supports_concurrent_mounts: self.supports_concurrent_mounts,
            max_recommended_active_attachments: self.max_recommended_active_attachments,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LatticeClusterStatus {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// What new workloads get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Backends>,
    /// How far each listed model is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<super::FleetModel>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add_ons: Vec<AddOnStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddOnStatus {
    pub name: String,
    pub installed: bool,
    /// What the cluster goes without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

impl LatticeCluster {
    /// The oldest, if there are several.
    pub fn in_force<C: Borrow<Self>>(all: Vec<C>) -> Option<C> {
        all.into_iter().min_by_key(|cluster| cluster.borrow().metadata.creation_timestamp.clone())
    }
}
