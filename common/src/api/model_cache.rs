//! The models that every GPU node keeps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub models: Vec<ModelSpec>,
}

impl Default for ModelCache {
    fn default() -> Self {
        Self { storage: None, path: "/var/lattice/models".to_owned(), models: Vec::new() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(self.source == 's3') == has(self.uri)", "message": "an s3 model needs a uri, and no other takes one"}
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
    /// A branch, tag or commit. Absent: main.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// For s3: s3://BUCKET/PREFIX/.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// A Secret in the controller's namespace that holds the token or keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelSource {
    #[default]
    HuggingFace,
    S3,
}
