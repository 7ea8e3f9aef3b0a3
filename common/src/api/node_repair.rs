use k8s_openapi::api::core::v1::Node;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, names};
use crate::verdict::{Check, GpuId};

#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "NodeRepair",
    status = "NodeRepairStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "One repair or check of one node, and afterwards its record. Deleting it calls it off, and lifts its fence."
)]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"))]
#[kube(printcolumn(name = "Action", type_ = "string", json_path = ".spec.action"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::rules::immutable)]
pub struct NodeRepairSpec {
    #[schemars(length(min = 1, max = 253))]
    pub node_name: String,
    /// Its first step. After Drain and Replace the node stays fenced for a person.
    pub action: RepairAction,
    /// Stops no work, and waits for it to end.
    #[serde(default)]
    pub when_idle: bool,
}

/// From the mildest.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
pub enum RepairAction {
    #[default]
    Check,
    Drain,
    Reset,
    Reboot,
    Replace,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RepairPhase {
    #[default]
    Pending,
    Draining,
    Repairing,
    Verifying,
    Succeeded,
    NeedsPerson,
}

/// Why a node needs a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RepairReason {
    NotAllowed,
    Drained,
    NeedsInspection,
    NeedsReplacement,
    TooManyRepairs,
    DrainBlocked,
    RepairFailed,
    NotCompliant,
    CheckFailed,
    CheckNotRun,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRepairStatus {
    pub phase: RepairPhase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<RepairReason>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The step that it has come to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<RepairAction>,
    /// When it first left Pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the present wait began. Its deadline counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// When its drain stopped waiting for work to finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving_since: Option<Time>,
    /// From then on it is only a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// The repair that needed a person, and that this one takes over from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The faults that the node has had meanwhile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Check>,
    /// The node's GPUs when it began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuId>,
    /// What the agent was told to do. The last is in force while it has no outcome.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<RepairStep>,
    /// Those since the last step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckResult>,
    /// The check whose pods are to run now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<CheckRun>,
    /// How many checks it has started.
    pub runs: u32,
    /// A digest of the settings under which a check could not run. Other settings get another try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks_digest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairStep {
    pub action: RepairAction,
    pub time: Time,
    /// It may be taken in this boot alone.
    pub boot_id: String,
    /// The PCI addresses of the GPUs to reset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partner: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partner: Option<String>,
    pub outcome: CheckOutcome,
    pub time: Time,
    /// The mean bus bandwidth, in GB/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckOutcome {
    Passed,
    Failed,
    NotRun,
}

crate::display_as_serialized!(RepairAction, RepairPhase, RepairReason, CheckOutcome);

impl NodeRepair {
    pub fn phase(&self) -> RepairPhase {
        self.status.as_ref().map_or(RepairPhase::Pending, |status| status.phase)
    }

    /// Whether it is more than a record.
    pub fn is_open(&self) -> bool {
        self.status.as_ref().is_none_or(|status| status.completion_time.is_none())
    }

    /// The step that its node's agent is to take now, with a name that no other step has.
    pub fn order(&self) -> Option<(String, &RepairStep)> {
        let status =
            self.status.as_ref().filter(|status| status.phase == RepairPhase::Repairing)?;
        let step = status.steps.last().filter(|step| step.outcome.is_none() && self.is_open())?;
        Some((format!("{}/{}", self.uid()?, status.steps.len()), step))
    }
}

/// What an agent that may repair its node says of its last order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RepairReport {
    pub state: OrderState,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub order: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OrderState {
    #[default]
    None,
    Started,
    Done,
    Failed,
}

/// What a fenced Node says of its repair, so that agents and the planner need not watch NodeRepairs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RepairMark {
    pub name: String,
    pub action: RepairAction,
    pub phase: RepairPhase,
    /// See [`NodeRepair::order`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    /// When the fault began that it is to mend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_since: Option<Time>,
    /// Its drain waits for other work, so short preemptible jobs may use what is free.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_short_jobs: bool,
}

impl RepairMark {
    pub fn on(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotations().get(names::REPAIR_ANNOTATION)?).ok()
    }

    /// Whether the node's silence and its findings may be the repair's own doing.
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, RepairPhase::Repairing | RepairPhase::Verifying)
    }
}
