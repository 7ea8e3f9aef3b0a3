//! What the controller tells every node's cache, through the ConfigMap `lattice-models`.

use std::collections::BTreeMap;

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

/// The ConfigMap's whole text. Agents that know only the list read that part of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CacheOrders {
    #[serde(flatten)]
    pub list: ModelList,
    /// The versions that are listed only because a workload names them, each with the nodes that
    /// are to fetch it. Null: all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub on_demand: BTreeMap<String, Option<Vec<String>>>,
    /// How long a node keeps such a version after it was last listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_unused_seconds: Option<u64>,
}

impl CacheOrders {
    pub fn in_config_map(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(names::MODELS_KEY)?).ok()
    }

    /// Whether the node should get the model, if it lacks it.
    pub fn is_for(&self, model: &ListedModel, node: &str) -> bool {
        let only = self.on_demand.get(&model.pin.version()).and_then(Option::as_ref);
        model.is_needed() && only.is_none_or(|nodes| nodes.iter().any(|name| name == node))
    }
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
