use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    CustomResource, ResourceExt,
    core::{Selector, SelectorExt},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;
use crate::{document::FieldError, verdict::Severity};

/// What a set of nodes must be. Every recipe that selects a node applies to it.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "NodeRecipe",
    status = "NodeRecipeStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "What a set of nodes must be. Every recipe that selects a node applies to it."
)]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(
    name = "Valid",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Valid\")].status"
))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct NodeRecipeSpec {
    /// The nodes that it applies to. Absent: every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// `audit` reports failures as warnings, which change no verdict.
    #[serde(default)]
    pub mode: Mode,
    /// An AICR recipe whose constraints hold too, as cm://NAMESPACE/NAME in the controller's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub constraints: Vec<ConstraintSpec>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConstraintSpec {
    /// The reading, as Type.subtype.key: GPU.smi.driver, OS.kmod.nouveau.
    pub name: String,
    /// Exact text, or a comparison: ">= 570.133.20", "1.33.x", ">= 6.8 < 7 || 5.15.x".
    pub value: String,
    /// A failed warning changes no verdict. Default: error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// What to do when it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remediation: Option<String>,
    /// Marks a parameter of one of AICR's validation phases, which need not name a reading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Deployment,
    Performance,
    Conformance,
}

crate::display_as_serialized!(Mode, Phase);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ComponentSpec {
    pub name: String,
    pub namespace: String,
    /// The chart's version.
    pub version: String,
}

/// A recipe with its `from` resolved.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecipeContent {
    pub constraints: Vec<ConstraintSpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentSpec>,
}

impl RecipeContent {
    #[must_use]
    pub(crate) fn followed_by(mut self, constraints: &[ConstraintSpec]) -> Self {
        self.constraints.extend_from_slice(constraints);
        self
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecipeStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// `Valid` says whether the spec is the version in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The last valid version, which is what nodes are judged by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_force: Option<RecipeVersion>,
}

/// One valid version of a NodeRecipe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecipeVersion {
    /// Changes whenever the rest does. Reports name the revisions that they were judged by.
    pub revision: String,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    pub content: RecipeContent,
}

/// A label selector that is known to be well formed. An absent one selects everything.
pub fn parse_selector(selector: Option<&LabelSelector>) -> Result<Selector, FieldError> {
    Selector::try_from(selector.cloned().unwrap_or_default())
        .map_err(|error| FieldError::new("nodeSelector", error))
}

impl NodeRecipeSpec {
    pub fn selector(&self) -> Result<Selector, FieldError> {
        parse_selector(self.node_selector.as_ref())
    }
}

impl RecipeVersion {
    pub fn selects(&self, node: &impl ResourceExt) -> bool {
        parse_selector(self.node_selector.as_ref())
            .is_ok_and(|selector| selector.matches(node.labels()))
    }
}

impl NodeRecipe {
    /// Whether it has a `from` that the controller has yet to look at.
    pub fn awaits_controller(&self) -> bool {
        let observed = self.status.as_ref().and_then(|status| status.observed_generation);
        self.spec.from.is_some() && observed != self.metadata.generation
    }
}
