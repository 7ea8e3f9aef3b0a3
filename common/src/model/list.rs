//! What the controller tells every node's cache, through the ConfigMap `lattice-models`.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use super::Pin;
use crate::api::names;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelList {
    /// Bytes.
    pub storage: Option<u64>,
    /// Where on each node pods look for the cache.
    pub path: Option<String>,
    /// In the order to fetch them. None of them is ever evicted.
    pub models: Vec<ListedModel>,
    /// The nodes that may fetch now.
    pub fetchers: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedModel {
    pub pin: Pin,
    /// It is the version at ORG/NAME. Others are listed only because a workload started with them.
    pub current: bool,
    /// A workload is waiting for it.
    pub awaited: bool,
    pub secret: Option<String>,
    /// Changes with the Secret, so that a refused fetch is tried again at once.
    pub secret_version: Option<String>,
    /// Those that may mount it. Empty: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

impl ModelList {
    pub fn in_config_map(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(names::MODELS_KEY)?).ok()
    }
}

impl ListedModel {
    pub fn is_open_to(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|open| open == namespace)
    }
    /// Whether a node that lacks it should get it.
    pub fn is_needed(&self) -> bool {
        self.current || self.awaited
    }
}
