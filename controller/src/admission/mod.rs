//! Which waiting jobs start, where, and at whose expense.
//!
//! The `ledger` says what each node has left, and a `shape` what a job needs. The `planner` takes
//! the jobs in the `order` that `policy` gives: `fit` places one, `preempt` makes room for one, and
//! `reserve` keeps room for one that has waited long. `explain` and `summary` say why the rest wait.

mod explain;
mod fit;
mod ledger;
mod order;
mod planner;
mod policy;
mod preempt;
mod reserve;
mod resources;
mod shape;
mod summary;

pub use explain::explain;
pub(crate) use explain::never_fits;
pub use ledger::{Ledger, NodeInfo};
pub use planner::{Admitted, Decision, Input, Plan, PlannerState, Wait, Waiting, plan};
pub(crate) use planner::{Limits, plan_within};
pub use policy::{Policy, Queue};
pub use shape::{Shape, VolumeAffinity};
pub use summary::{QueueState, Summary};

// The names that they were released under.
pub use self::{NodeInfo as Site, PlannerState as Memory, VolumeAffinity as Volume};

#[cfg(test)]
mod tests;
