//! `lattice-agent` proves what a GPU node is.
//!
//! The `validator` makes one pass: it gathers the `rules`, has the `probe` read the `host` and each
//! `gpu`, follows the `kernel_log`, and judges recipes and `health`. `cluster` publishes the result,
//! and `repair` takes the steps that the controller orders.

mod assessment;
mod cache;
mod class;
mod cluster;
mod commands;
mod csi;
mod gpu;
mod health;
mod host;
mod hysteresis;
mod kernel_log;
mod metrics;
mod operator_pause;
mod probe;
mod repair;
mod rules;
mod state;
mod validator;

use std::process::ExitCode;

use clap::Parser;
use commands::{clear_faults, gate, snapshot, validate};
use lattice_common::{
    daemon::Logging,
    output::{Outcome, exit_code},
};

/// Proves what a GPU node is: that it matches its recipe, and that its GPUs are healthy.
#[derive(Debug, Parser)]
#[command(name = "lattice-agent", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Judges this node against a recipe, and the health of its GPUs
    NodeValidate(Box<validate::Options>),
    /// Prints this node's readings as an AICR Snapshot
    Snapshot(snapshot::Options),
    /// Waits until this node is compliant; for an unprivileged init container
    Gate(gate::Options),
    /// Forgets the faults in the kernel log so far, as after a GPU reset
    ClearFaults(clear_faults::Options),
    /// Takes the hardware as it now is for what this node should have, after a deliberate change
    AcceptHardware(commands::accept_hardware::Options),
    /// Keeps verified model weights on this node's disk
    Cache(Box<commands::cache::Options>),
    /// Mounts models, the gate's verdict and project storage in pods; needs root and Linux 5.12
    Csi(commands::csi::Options),
    /// Does nothing until it is stopped, so that the kubelet keeps its pod's claim mounted
    Hold,
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    OnHost(commands::on_host::Options),
    #[command(hide = true)]
    OwnFolder(commands::own_folder::Options),
}

fn main() -> ExitCode {
    let Arguments { command, logging } = Arguments::parse();
    logging.start();
    exit_code(run(command))
}

fn run(command: Command) -> anyhow::Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match command {
        Command::NodeValidate(options) => runtime.block_on(validate::run(*options)),
        Command::Snapshot(options) => runtime.block_on(snapshot::run(options)),
        Command::Gate(options) => runtime.block_on(gate::run(options)),
        Command::ClearFaults(options) => clear_faults::run(&options),
        Command::AcceptHardware(options) => commands::accept_hardware::run(&options),
        Command::Cache(options) => runtime.block_on(commands::cache::run(*options)),
        Command::Csi(options) => runtime.block_on(commands::csi::run(options)),
        Command::Hold => runtime.block_on(async {
            lattice_common::daemon::stop_signal()?.await;
            Ok(Outcome::Done)
        }),
        Command::OwnFolder(options) => Ok(commands::own_folder::run(&options)),
        Command::OnHost(options) => commands::on_host::run(&options),
        Command::Probe => Ok(probe::child::run().map(|()| Outcome::Done)?),
    };
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    pub(crate) fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
