//! Benchmarks. They print figures, and mean something only in a release build.

mod admission;
mod agent;
mod cache;
mod diff;
mod fleet;
mod kueue;
mod planner;
mod reporting;

use std::{os::unix::process::CommandExt, process::Command};

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    /// Create-to-admitted on an idle lab
    Admission,
    /// The agent's memory and CPU, and Xid-to-label; needs GNU time
    Agent,
    /// `cache pull` beside `hf download` and a plain copy; needs GNU time
    Cache,

    /// `lattice diff` on a real snapshot; needs GNU time
    Diff,
    /// The controller and the console with 5,000 nodes and 10,000 jobs
    Fleet,
    /// Kueue's baseline scenario, as LatticeJobs
    Kueue,
    /// One planning pass over a large fleet in memory
    Planner,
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
            Self::Cache => cache::run(),
            Self::Admission => admission::run(),
            Self::Agent => agent::run(),
            Self::Fleet => fleet::run(),
            Self::Kueue => kueue::run(),
            Self::Diff => diff::run(),
            Self::Planner => planner::run(),
        }
    }
}
