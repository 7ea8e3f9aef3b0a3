use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// In a group of its own, so that a role with all of lattice.dev does not give away logs.
/// The last lines of a job's last attempt whose pods were deleted. It has the job's name, and goes with it.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "logs.lattice.dev", version = "v1alpha1", kind = "AttemptLog", namespaced)]
#[kube(
    doc = "The last lines of a job's last attempt whose pods were deleted. It has the job's name, and goes with it."
)]
pub struct AttemptLogSpec {
    pub attempt: u32,
    /// Those that failed come first.
    #[schemars(length(max = 8))]
    pub workers: Vec<WorkerLog>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerLog {
    pub pod: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Of its main container.
    #[schemars(length(max = 16_384))]
    pub text: String,
}
