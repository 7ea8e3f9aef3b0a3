//! What the controller and a node's CSI driver say to each other.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::text::digest;

pub const DRIVER: &str = "csi.lattice.dev";
pub const PLAN_KEY: &str = "mounts.json";

/// The attributes of an inline volume.
pub mod attribute {
    /// `storage`, `model`, `models` or `gate`.
    pub const KIND: &str = "kind";
    /// For `storage`: KIND/NAME of the workload.
    pub const WORKLOAD: &str = "workload";
    /// For `model`.
    pub const VERSION: &str = "version";
}

/// The ConfigMap, in the controller's namespace, that holds a node's plan.
pub fn plan_name(node: &str) -> String {
    format!("lattice-mounts-{}", digest(node, 10))
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountPlan {
    /// Grows with each change, so that a report of an equal, earlier plan is not taken for an answer.
    pub revision: String,
    pub binds: Vec<PlannedBind>,
}

/// One storage in one pod.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedBind {
    pub namespace: String,
    /// Its UID.
    pub pod: String,
    pub storage: String,
    pub read_only: bool,
    pub make_writable: bool,
    /// Absent until a holder has it on this node.
    pub source: Option<BindSource>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BindSource {
    /// Where the kubelet mounted this PersistentVolume for the pod of this UID.
    Holder { pod: String, volume: String },
    /// The kubelet makes no mount of its own for a hostPath PersistentVolume.
    HostPath(String),
}

impl MountPlan {
    pub fn in_config_map(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(PLAN_KEY)?).ok()
    }

    pub fn text(&self) -> String {
        json!(self).to_string()
    }
}
