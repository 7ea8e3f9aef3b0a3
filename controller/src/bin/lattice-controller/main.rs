//! `lattice-controller` acts on the decisions of its library.
//!
//! The `leader` runs a `term`: it watches the cluster into a `world`, and after each batch of
//! changes makes one pass through the subjects. A term starts from nothing, and decides nothing
//! until it has listed everything.

mod children;
mod context;
mod drift;
mod jobs;
mod leader;
mod mesh;
mod metrics;
mod models;
mod nodes;
mod platform;
mod recipes;
mod roster;
mod services;
mod storage;
mod term;
mod world;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Awaiting, Endpoint, Logging, stop_signal},
    duration,
    output::{Outcome, exit_code},
};
use leader::Election;
use metrics::Metrics;

/// With the system's, a third of a busy controller's time goes to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum AdmissionMode {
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
struct Options {
    /// Where its ConfigMaps and the agents' Leases are
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    namespace: String,
    /// Who decides when a GPU job starts
    #[arg(long, default_value = "native", value_name = "MODE")]
    admission: AdmissionMode,
    #[command(flatten)]
    endpoint: Endpoint,
    /// The Node label that holds the verdict
    #[arg(long, default_value = names::COMPLIANT_LABEL, value_name = "KEY")]
    label_key: String,
    /// Change no Node label
    #[arg(long)]
    observe_only: bool,
    /// The agents' image, for the pods that hold project storage on a node
    #[arg(long, default_value = concat!("localhost/lattice:", env!("CARGO_PKG_VERSION")), value_name = "IMAGE")]
    agent_image: String,
    /// How long after a leader's last word another replica takes over
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = duration::parse)]
    leader_timeout: Duration,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    logging: Logging,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.logging.start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    exit_code(
        runtime
            .map_err(Into::into)
            .and_then(|runtime| tokio::task::LocalSet::new().block_on(&runtime, run(options))),
    )
}

async fn run(options: Options) -> anyhow::Result<Outcome> {
    let stop = stop_signal()?;
    let client = options.connection.client().await?;
    let (registry, awaiting) =
        (prometheus::Registry::new(), Awaiting::new(Some("the API server".to_owned())));
    let metrics = Metrics::register(&registry)?;
    options.endpoint.serve(registry, &awaiting).await?;
    let mut election = Election::new(&client, &options.namespace, options.leader_timeout);
    let lead_whenever_possible = async {
        loop {
            metrics.step_down();
            election.win(&awaiting).await;
            tracing::info!("leading");
            // First, so that after a pause the lost lease is noticed before anything is written.
            tokio::select! {
                biased;
                () = election.hold() => tracing::warn!("no longer the leader"),
                () = term::serve(&client, &options, &metrics, &awaiting) => {}
            }
        }
    };
    tokio::select! {
        () = stop => {}
        () = lead_whenever_possible => {}
    }
    election.resign().await;
    Ok(Outcome::Done)
}
