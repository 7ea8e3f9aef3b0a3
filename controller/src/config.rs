//! The controller's flags.

use std::time::Duration;

use clap::Parser;
use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Endpoint, Logging},
    duration,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum AdmissionMode {
    /// Lattice's queues place every worker
    Native,
    /// Kueue grants the quota
    Kueue,
    /// Jobs start at once
    Off,
}

/// Turns node reports into admission, drift reports, and compiled jobs and services.
#[derive(Debug, Parser)]
#[command(name = "lattice-controller", version)]
pub(crate) struct Options {
    /// Where its ConfigMaps and the agents' Leases are
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    pub(crate) namespace: String,
    /// Who decides when a GPU job starts
    #[arg(long, default_value = "native", value_name = "MODE")]
    pub(crate) admission: AdmissionMode,
    #[command(flatten)]
    pub(crate) endpoint: Endpoint,
    /// The Node label that holds the verdict
    #[arg(long, default_value = names::COMPLIANT_LABEL, value_name = "KEY")]
    pub(crate) label_key: String,
    /// Change no Node label
    #[arg(long)]
    pub(crate) observe_only: bool,
    /// The agents' image, for the pods that hold project storage on a node
    #[arg(long, default_value = concat!("localhost/lattice:", env!("CARGO_PKG_VERSION")), value_name = "IMAGE")]
    pub(crate) agent_image: String,
    /// How long after a leader's last word another replica takes over
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = duration::parse)]
    pub(crate) leader_timeout: Duration,
    /// How long work stays on GPUs with a fatal fault when much of the fleet fails at once
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration::parse)]
    pub(crate) mass_failure_hold: Duration,
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(flatten)]
    pub(crate) logging: Logging,
}
