//! The controller's decisions, as pure functions with time passed in. The `lattice-controller`
//! binary acts on them and the CLI previews them, so the two cannot differ.
//!
//! `fleet` turns reports into what is known of each node. `drift` compares that with recipes, and
//! `admission` places jobs on it. `compile` makes a workload's Kubernetes objects, and
//! `lifecycle` follows a job through its attempts.

pub mod add_ons;
pub mod admission;
pub mod compile;
pub mod drift;
pub mod fleet;
pub mod kueue;
pub mod lifecycle;
pub mod storage;
mod workload;

#[cfg(test)]
mod testing;
