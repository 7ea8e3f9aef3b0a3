use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LatticeJobStatus;

/// The wait and the admission of pods of another kind than a LatticeJob. Only the controller writes it.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "LatticeGang",
    namespaced,
    status = "LatticeJobStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "The wait and the admission of pods of another kind than a LatticeJob. Only the controller writes it."
)]
#[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.kind"))]
#[kube(printcolumn(name = "Of", type_ = "string", json_path = ".spec.name"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Queue", type_ = "string", json_path = ".status.queue"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase", default)]
pub struct LatticeGangSpec {
    /// Of what its user made, such as PyTorchJob. Gang stands for pods with the label lattice.dev/gang.
    pub kind: String,
    pub name: String,
    /// How many pods it has when it is whole.
    pub pods: u32,
    /// Where its pods go, while it is admitted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<GangSlot>,
    /// Lattice has suspended its owner, and is to resume it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_suspended: bool,
}

/// Room for alike pods on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GangSlot {
    pub role: String,
    pub node: String,
    pub pods: u32,
    /// Of each pod: CPU in thousandths, and all else in units.
    pub requests: BTreeMap<String, i64>,
    #[serde(rename = "milliGPU")]
    pub milli_gpu: i64,
}
