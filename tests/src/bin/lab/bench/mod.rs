//! Benchmarks. They print figures, and mean something only in a release build.

mod admission;
mod agent;
mod backfill;
mod cache;
mod diff;
mod fleet;
mod idle;
mod kueue;
mod peers;
mod peers_simulated;
mod plain_jobs;
mod planner;
mod repair;
mod reporting;
mod requests;

use std::{
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    /// Create-to-admitted on an idle lab, and beside a namespace whose writes hang
    Admission,
    /// The agent's memory and CPU, and Xid-to-label; needs GNU time
    Agent,
    /// Waits on the Philly trace in ../shared, beside textbook EASY backfill
    Backfill,
    /// `cache pull` beside `hf download` and a plain copy; needs GNU time
    Cache,
    /// `lattice diff` on a real snapshot; needs GNU time
    Diff,
    /// The controller and the console with 5,000 nodes and 10,000 jobs
    Fleet,
    /// The controller at rest, with no job and with 2,500 finished ones
    Idle,
    /// Kueue's baseline scenario, as LatticeJobs
    Kueue,
    /// The same with the last release's controller
    KueueReleased,
    /// One model to 16 nodes over limited links; needs root and tc
    Peers,
    /// One model to 1,000 simulated nodes
    PeersSimulated,
    /// 3,000 batch Jobs with pods, under Lattice and under the Kueue in LATTICE_STACK_BIN
    PlainJobs,
    /// One planning pass over a large fleet in memory
    Planner,
    /// From a fatal Xid to the job running elsewhere, and to the node back in service
    Repair,
}

/// Runs a command under GNU time. Returns how long it took, and its peak resident MiB.
fn measured(command: &Command) -> (Duration, f64) {
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args()).env_clear();
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.get_current_dir().map(|folder| timed.current_dir(folder));
    let (started, finished) = (Instant::now(), lattice_lab::run(&mut timed));
    let took = started.elapsed();
    assert_eq!(finished.code, 0, "{}", finished.stderr);
    (took, finished.stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0)
}

/// With none named, all of them.
pub(crate) fn run(which: &[Benchmark]) {
    if cfg!(debug_assertions) {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(lattice_lab::workspace()).args([
            "run",
            "--release",
            "--bin",
            "lab",
            "--",
        ]);
        eprintln!(
            "cannot run cargo: {}",
            lattice_lab::without_package_variables(&mut cargo)
                .args(std::env::args().skip(1))
                .exec()
        );
        std::process::exit(2);
    }
    if which.is_empty() { Benchmark::value_variants() } else { which }
        .iter()
        .for_each(|benchmark| benchmark.run());
}

impl Benchmark {
    fn run(self) {
        match self {
            Self::Backfill => backfill::run(),
            Self::Cache => cache::run(),
            Self::Admission => admission::run(),
            Self::Agent => agent::run(),
            Self::Fleet => fleet::run(),
            Self::Kueue => kueue::run(lattice_lab::programs_folder()),
            Self::KueueReleased => kueue::run(&lattice_lab::release::programs()),
            Self::Idle => idle::run(),
            Self::Diff => diff::run(),
            Self::Peers => peers::run(),
            Self::PeersSimulated => peers_simulated::run(),
            Self::PlainJobs => plain_jobs::run(),
            Self::Planner => planner::run(),
            Self::Repair => repair::run(),
        }
    }
}
