use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::duration;
use crate::quantity::Quantity;

/// What the controller does about a sick node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepairSettings {
    /// `fence` taints it and says what to do. `auto` drains, repairs and checks it. YAML needs "off" in quotes.
    pub mode: RepairMode,
    /// How many nodes are repaired at once: a count, or a percentage of the GPU nodes. At least one is.
    #[schemars(transform = super::rules::count_or_percentage)]
    pub max_unavailable: IntOrString,
    /// Repairs of one node within `window`. Its next fault needs a person.
    #[schemars(range(max = 20))]
    pub max_repairs: u32,
    #[schemars(transform = duration)]
    pub window: String,
    /// How long a drain lets work finish or checkpoint.
    #[schemars(transform = duration)]
    pub drain_timeout: String,
    /// How long a repair with `whenIdle` waits for the work on its fenced node.
    #[schemars(transform = duration)]
    pub idle_timeout: String,
    /// How long a node may take to come back from a reboot, and again to become compliant.
    #[schemars(transform = duration)]
    pub reboot_timeout: String,
    /// They run in turn, as pods that hold the node's GPUs. All must pass before it returns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub checks: Vec<RepairCheck>,
}

impl Default for RepairSettings {
    fn default() -> Self {
        Self {
            mode: RepairMode::Off,
            max_unavailable: IntOrString::String("10%".to_owned()),
            max_repairs: 3,
            window: "168h".to_owned(),
            drain_timeout: "1h".to_owned(),
            idle_timeout: "72h".to_owned(),
            reboot_timeout: "30m".to_owned(),
            checks: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RepairMode {
    #[default]
    Off,
    Fence,
    Auto,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairCheck {
    #[schemars(regex(pattern = super::DNS_LABEL))]
    pub name: String,
    #[schemars(length(min = 1))]
    pub image: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Further limits, such as RDMA devices. A GPU resource here replaces the node's own count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Quantity>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_annotations: BTreeMap<String, String>,
    /// What it prints: the JSON of `dcgmi diag -j`, the report of nccl-tests, or nothing that is read.
    #[serde(default)]
    pub format: CheckFormat,
    /// For nccl: the least mean bus bandwidth, in GB/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_bandwidth: Option<f64>,
    /// Runs it on the node and on a partner at once, to test the fabric between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pair: bool,
    /// How long it may take to start, and again to run. Absent: 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration)]
    pub timeout: Option<String>,
    /// Also runs it this often on each idle node, where it gives way to work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration)]
    pub every: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckFormat {
    #[default]
    ExitCode,
    Dcgm,
    Nccl,
}

crate::display_as_serialized!(RepairMode);
