//! The controller, in layers. Each uses only those before it.
//!
//! 1. Pure decisions, with time passed in, which the CLI shares. `fleet` turns reports into what is
//!    known of each node, and `drift` compares that with recipes. `compile` makes a workload's
//!    objects, `workload` gives its pod sets, `admission` plans, and `scheduler` turns a plan into
//!    statuses. `lifecycle` follows attempts. `kueue`, `models`, `repair` and `storage` decide
//!    their subjects. `accounting` books GPU-hours, and `simulation` replays a trace through the planner.
//! 2. `cache` watches the cluster into memory.
//! 3. `writer` carries out intents.
//! 4. `reconcile` reads the cache, calls the decisions, and makes intents.
//! 5. `manager` leads, and makes the passes.

pub mod accounting;
pub mod add_ons;
pub mod admission;
mod cache;
pub mod compile;
mod config;
pub mod drift;
pub mod fleet;
mod kueue;
pub mod lifecycle;
mod manager;
mod metrics;
mod models;
mod reconcile;
mod repair;
mod scheduler;
pub mod simulation;
pub mod storage;
mod workload;
mod writer;

pub use manager::run;

#[cfg(test)]
mod testing;
