//! The models that every GPU node keeps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::quantity::Quantity;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelCache {
    /// The most that the cache may hold on each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    /// The cache's folder on each node. Pods see it at /models.
    #[schemars(regex(pattern = "^/."))]
    pub path: String,
    /// How many nodes may fetch from the models' sources at once.
    #[schemars(range(min = 1))]
    pub max_concurrent_nodes: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub models: Vec<ModelSpec>,
}

impl Default for ModelCache {
    fn default() -> Self {
        Self {
            storage: None,
            path: super::names::DEFAULT_MODELS_DIR.to_owned(),
            max_concurrent_nodes: 4,
            models: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(self.source == 's3') == has(self.uri)", "message": "an s3 model needs a uri, and no other takes one"},
    {"rule": "self.source != 'imported' || (has(self.revision) && self.revision.matches('^[0-9a-f]{40}$'))", "message": "an imported model's revision is the commit that the import printed"}
]))]
pub struct ModelSpec {
    #[serde(default)]
    pub source: ModelSource,
    /// ORG/NAME: its folder under /models, and its repository on Hugging Face.
    #[schemars(
        length(max = 200),
        regex(pattern = "^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$")
    )]
    pub name: String,
    /// A branch, tag or commit, which is pinned once. Absent: main. For s3, change it to take up new files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub revision: Option<String>,
    /// For s3: s3://BUCKET/PREFIX/.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// A Secret in the controller's namespace that holds the token or keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<String>,
    /// Patterns of the files to fetch. Absent: all but known copies of the weights.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<String>,
    /// Patterns of files to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// The namespaces that may use it. Absent: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelSource {
    #[default]
    HuggingFace,
    S3,
    /// Put on each node with `lattice-agent cache import`. Its revision is the commit that this prints.
    Imported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ModelState {
    /// For its turn at the source.
    Waiting,
    Fetching,
    Ready,
    /// It is tried again by itself.
    Failed,
}

/// One version of a model on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelReport {
    pub name: String,
    pub version: String,
    pub commit: String,
    pub state: ModelState,
    pub bytes_done: u64,
    /// Zero until it has been listed.
    pub bytes_total: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_progress: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<ErrorKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A listed model over the whole fleet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetModel {
    pub name: String,
    /// Absent until its revision has been pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub ready_nodes: usize,
    /// Those that run the cache.
    pub nodes: usize,
    /// Why it could not be pinned, or why a node cannot fetch it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl ModelReport {
    /// Its state, in a clause.
    pub fn progress(&self) -> String {
        let percent =
            self.bytes_done.saturating_mul(100).checked_div(self.bytes_total).unwrap_or(0);
        match self.state {
            ModelState::Ready => "ready".to_owned(),
            ModelState::Waiting => "waiting for its turn to fetch".to_owned(),
            ModelState::Fetching => {
                format!("fetching, {percent}% of {} MiB", self.bytes_total.div_ceil(1 << 20))
            }
            ModelState::Failed => {
                format!("failed: {}", self.message.as_deref().unwrap_or_default())
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ErrorKind {
    NoToken,
    BadToken,
    LicenceNotAccepted,
    Denied,
    NotFound,
    /// The source no longer has the files that were pinned.
    Changed,
    Invalid,
    /// A file's hash was wrong, again and again.
    Corrupt,
    DiskFull,
    Disk,
    Unreachable,
}

crate::display_as_serialized!(ErrorKind);
