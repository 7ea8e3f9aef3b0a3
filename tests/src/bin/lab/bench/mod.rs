//! Benchmarks. They print figures, and mean something only in a release build.

mod cache;
mod cluster;
mod planner;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Benchmark {
    /// `cache pull` beside `hf download` and a plain copy; needs GNU time
    Cache,
    /// Create-to-admitted on an idle lab, and the binaries' memory
    Cluster,
    /// One planning pass over a large fleet in memory
    Planner,
}

impl Benchmark {
    pub(crate) fn run(self) {
        match self {
            Self::Cache => cache::run(),
            Self::Cluster => cluster::run(),
            Self::Planner => planner::run(),
        }
    }
}
