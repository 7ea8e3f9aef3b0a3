//! Labels, annotations and object names that more than one program relies on.

pub const DEFAULT_NAMESPACE: &str = "lattice-system";

/// On Nodes: `"true"` when compliant, else `"false"`. The key is a setting.
pub const COMPLIANT_LABEL: &str = "aicr.nvidia.com/recipe-compliant";
/// The Node condition that the controller keeps.
pub const COMPLIANT_CONDITION: &str = "LatticeCompliant";

/// On an agent's Lease: `"true"`.
pub const AGENT_LEASE_LABEL: &str = "lattice.dev/agent";
/// On an agent's Lease: [`Telemetry`](super::Telemetry) as JSON.
pub const TELEMETRY_ANNOTATION: &str = "lattice.dev/telemetry";

/// The ConfigMap in which the controller lists readings that DriftWatches need from agents.
pub const READINGS_CONFIG_MAP: &str = "lattice-readings";
/// Its key: one reading's name on each line.
pub const READINGS_KEY: &str = "names";
