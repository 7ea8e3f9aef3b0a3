//! Benchmarks. They print figures, and mean something only in a release build.

mod cluster;
mod planner;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Benchmark {
    /// Create-to-admitted on an idle lab, and the binaries' memory
    Cluster,
    /// One planning pass over a large fleet in memory
    Planner,
}

impl Benchmark {
    pub(crate) fn run(self) {
        match self {
            Self::Cluster => cluster::run(),
            Self::Planner => planner::run(),
        }
    }
}
