use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, names};
use crate::{
    snapshot::Readings,
    verdict::{Check, GpuId, Verdict},
};

/// Everything that an agent has to say is in the status.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "NodeReport",
    status = "NodeReportStatus",
    no_spec
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "What the agent of the Node of this name last found. It holds only while that agent renews its Lease."
)]
#[kube(printcolumn(name = "Verdict", type_ = "string", json_path = ".status.verdict"))]
#[kube(printcolumn(name = "Healthy", type_ = "integer", json_path = ".status.healthyGpus"))]
#[kube(printcolumn(name = "GPUs", type_ = "integer", json_path = ".status.expectedGpus"))]
#[kube(printcolumn(name = "Since", type_ = "date", json_path = ".status.since"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
pub struct NodeReportSpec {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReportStatus {
    pub verdict: Verdict,
    /// Why the node is not compliant, and what mends it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the verdict last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// When a health fault began, or turned fatal. Planned maintenance is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_since: Option<Time>,
    /// The boot that the report describes.
    pub boot_id: String,
    /// Where the agent's Lease, named after the node, is.
    pub lease_namespace: String,
    pub agent_version: String,
    /// The revision of each NodeRecipe that the node was judged by.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub recipes: BTreeMap<String, String>,
    /// Constraints in order, then health findings.
    pub checks: Vec<Check>,
    pub expected_gpus: u32,
    pub healthy_gpus: u32,
    pub gpus: Vec<GpuReport>,
    /// The sequence number of the last kernel log record behind a finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_fault_sequence: Option<u64>,
    /// The readings that recipes name, and those that nodes of a pool are compared by.
    pub readings: Readings,
    /// Written by the node's model cache. Absent if it runs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<super::ModelReport>>,
    /// Written by the node's model cache too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<super::CacheReport>,
    /// Written by the node's CSI driver, once it has had storage to mount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<super::MountsReport>,
    /// Absent unless the agent has --allow-repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<super::RepairReport>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuReport {
    #[serde(flatten)]
    pub id: GpuId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub healthy: bool,
}

/// What the GPUs are doing, coarsely. It rides on the agent's Lease.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Telemetry {
    /// Mean over the GPUs, in percent.
    pub utilization: Option<u32>,
    #[serde(rename = "memoryUsedMiB")]
    pub memory_used_mib: Option<u64>,
}

impl Telemetry {
    pub fn on(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(names::TELEMETRY_ANNOTATION)?).ok()
    }
}
