//! The ConfigMap that the controller keeps for each version: a second record of its pin, and the
//! hashes by which nodes check what their peers send.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use super::{ListedModel, ModelFile};
use crate::api::{PieceHashes, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionRecord {
    pub model: ListedModel,
    /// Absent until the controller has had it from the source.
    pub listing: Option<Listing>,
    #[serde(default)]
    pub pieces: PieceHashes,
    /// For a version that only `allow` admits: about when a workload last named it.
    pub last_used: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub bytes: u64,
    /// Empty if they are too many for a ConfigMap. Peers then do not share the version.
    pub files: Vec<ModelFile>,
    pub left_out: Vec<String>,
}

impl VersionRecord {
    pub const KEY: &str = "version.json";

    pub fn name(version: &str) -> String {
        format!("lattice-model-{version}")
    }

    pub fn in_config_map(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(Self::KEY)?).ok()
    }
}
