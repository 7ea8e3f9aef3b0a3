//! The agent's side of the API server: `inputs` watches what it must obey, and `publisher` writes
//! what it found. An agent reads and writes only for its own node.

mod inputs;
mod publisher;
mod reflector;
mod report_part;

pub(crate) use inputs::{NodeInputs, ObservedState, Watches};
pub(crate) use publisher::Publisher;
pub(crate) use reflector::{follow_config_map, read_config_map};
use reflector::{named, reflect};
pub(crate) use report_part::report_part;

/// Who this agent is in the cluster.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub(crate) node: String,
    pub(crate) namespace: String,
    /// `None` leaves the Node's labels alone.
    pub(crate) label_key: Option<String>,
}
