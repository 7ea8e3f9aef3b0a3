//! Benchmarks. They print figures, and mean something only in a release build.

mod cache;
mod cluster;
mod diff;
mod planner;

use std::{os::unix::process::CommandExt, process::Command};

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    /// `cache pull` beside `hf download` and a plain copy; needs GNU time
    Cache,
    /// Create-to-admitted on an idle lab, and the binaries' memory
    Cluster,
    /// `lattice diff` on a real snapshot; needs GNU time
    Diff,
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
            Self::Cluster => cluster::run(),
            Self::Diff => diff::run(),
            Self::Planner => planner::run(),
        }
    }
}
