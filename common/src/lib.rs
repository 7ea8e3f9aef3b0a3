//! What Lattice's programs share. The crate is internal: the stable interface is the commands,
//! resources and metrics.

pub mod api;
pub mod cluster;
pub mod daemon;
pub mod document;
pub mod duration;
pub mod judgement;
pub mod metrics;
pub mod model;
pub mod mounts;
pub mod output;
pub mod quantity;
pub mod recipe;
pub mod snapshot;
pub mod source;
pub mod text;
pub mod verdict;

/// Shows a unit-variant enum by the name that it has in JSON.
#[macro_export]
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    pub(crate) fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
