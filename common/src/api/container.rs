//! The containers of jobs and services.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    EnvFromSource, EnvVarSource, Lifecycle, Probe, ResourceClaim, SecurityContext, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::Quantity;

pub(crate) const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";

/// By name. Boxed, since a map sets aside room for eleven values, and most workloads have one.
pub type Containers = BTreeMap<String, Box<ContainerSpec>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSpec {
    #[schemars(length(min = 1, max = 1024))]
    pub image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<PullPolicy>,
    /// Replaces the image's entry point. It runs without a shell; $(NAME) expands a variable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    /// Environment variables, as in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// CPU, memory and devices such as RDMA. GPUs are asked for under `gpu`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ContainerResources>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub ports: Vec<ContainerPort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup_probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness_probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub liveness_probe: Option<Box<Probe>>,
    /// As in a pod, but never privileged, which would give it every GPU of the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!has(self.privileged) || !self.privileged", "message": "a privileged container would see every GPU"}
    ]))]
    pub security_context: Option<Box<SecurityContext>>,
    /// For an init container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For an init container: Always makes it a sidecar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^Always$"))]
    pub restart_policy: Option<String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = super::rules::brief)]
    pub env_from: Vec<EnvFromSource>,
    /// As in a pod, of `volumes`. One at /dev/shm takes the place of Lattice's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = super::rules::brief)]
    pub volume_mounts: Vec<VolumeMount>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = super::rules::brief)]
    pub lifecycle: Option<Box<Lifecycle>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.name != 'NVIDIA_VISIBLE_DEVICES' && self.name != 'CUDA_DISABLE_CONTROL'",
     "message": "NVIDIA_VISIBLE_DEVICES and CUDA_DISABLE_CONTROL cannot be set; ask for GPUs under spec.gpu"},
    {"rule": "!(has(self.value) && has(self.valueFrom))", "message": "give value or valueFrom, not both"}
]))]
pub struct EnvVar {
    #[schemars(length(min = 1, max = 253), regex(pattern = "^[ -<>-~]+$"))]
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_from: Option<EnvVarSource>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerResources {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = without_gpus)]
    pub requests: BTreeMap<String, Quantity>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = without_gpus)]
    pub limits: BTreeMap<String, Quantity>,
    /// Of `resourceClaims`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = super::rules::brief)]
    pub claims: Vec<ResourceClaim>,
}

/// Resource names that give a GPU, or a part of one.
pub const GPU_RESOURCE_PREFIXES: [&str; 6] = [
    "nvidia.com/gpu",
    "nvidia.com/mig-",
    "nvidia.com/vgpu",
    "volcano.sh/vgpu-",
    "volcano.sh/gpu-",
    "deviceclass.resource.kubernetes.io/",
];

fn without_gpus(schema: &mut schemars::Schema) {
    let tests =
        GPU_RESOURCE_PREFIXES.map(|prefix| format!("name.startsWith('{prefix}')")).join(" || ");
    let rule = serde_json::json!({"rule": format!("!self.exists(name, {tests})"), "message": "ask for GPUs under spec.gpu"});
    schema.insert("maxProperties".into(), 32.into());
    schema.insert("x-kubernetes-validations".into(), [rule].into());
}

impl ContainerSpec {
    /// What the scheduler counts: the request, else the limit.
    pub fn request(&self, resource: &str) -> Option<&Quantity> {
        let resources = self.resources.as_ref()?;
        resources.requests.get(resource).or_else(|| resources.limits.get(resource))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerPort {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15), regex(pattern = DNS_LABEL))]
    pub name: Option<String>,
    #[schemars(range(min = 1))]
    pub container_port: u16,
    #[serde(default)]
    pub protocol: Protocol,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    pub name: String,
}
