//! A `trace` of jobs and a record of `faults`, through the production planner and ledger.
//!
//! The `replay` stands in for the cluster alone: it keeps the clock, and starts and ends the
//! attempts. Those take no time to start or to stop. The `report` sums them up.

mod faults;
mod fleet;
mod replay;
mod report;
mod trace;

pub use faults::Faults;
pub use replay::{Schedule, Setup, replay};
pub use report::Report;
pub use trace::{Trace, TraceJob};
