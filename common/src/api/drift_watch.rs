use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Time};
use crate::verdict::{Check, ComponentCheck, Status, Verdict};

/// A standing comparison of the fleet with a recipe. It alerts, and changes nothing.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "DriftWatch",
    plural = "driftwatches",
    status = "DriftWatchStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "A standing comparison of the fleet with a recipe. It alerts, and changes nothing."
)]
#[kube(printcolumn(name = "Verdict", type_ = "string", json_path = ".status.report.verdict"))]
#[kube(printcolumn(name = "Checked", type_ = "date", json_path = ".status.lastCheckTime"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
pub struct DriftWatchSpec {
    /// A NodeRecipe's name, or cm://NAMESPACE/NAME in the controller's namespace.
    /// Absent: the nodes' own verdicts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    /// When to read the cluster again, as a cron expression in UTC. Changed reports also re-run it.
    #[serde(default = "hourly")]
    pub schedule: String,
    /// Narrows the nodes that are compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// A ConfigMap in the controller's namespace to write the report to, under report.json.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
}

fn hourly() -> String {
    "0 * * * *".to_owned()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DriftWatchStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The last scheduled check, or the last one that changed the report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_check_time: Option<Time>,
    /// `Valid`: the spec can be acted on. `Drifted`: something differs from the recipe.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<DriftReport>,
}

/// The fleet against a recipe, grouped by cause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DriftReport {
    /// The worst of the nodes' verdicts and the cluster's.
    pub verdict: Verdict,
    pub summary: DriftSummary,
    /// Checks that fail or are unknown, those on most nodes first.
    pub findings: Vec<DriftFinding>,
    /// The recipe's constraints on the cluster as a whole.
    pub cluster_checks: Vec<Check>,
    pub components: Vec<ComponentCheck>,
    /// Nodes that differ from most of their pool. They change no verdict.
    pub odd_ones_out: Vec<OddOneOut>,
    pub notes: Vec<String>,
    /// Lists were cut to keep the object small. The counts are still whole.
    pub truncated: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DriftSummary {
    pub nodes: usize,
    pub compliant: usize,
    pub non_compliant: usize,
    pub unknown: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftFinding {
    #[serde(flatten)]
    pub check: Check,
    pub node_count: usize,
    pub nodes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OddOneOut {
    pub pool: String,
    pub reading: String,
    /// What most of the pool has.
    pub usual: String,
    pub actual: String,
    pub node_count: usize,
    pub nodes: Vec<String>,
}

impl DriftReport {
    pub fn drifted(&self) -> bool {
        self.verdict != Verdict::Compliant
            || self.components.iter().any(|c| c.status == Status::Fail)
    }
}
