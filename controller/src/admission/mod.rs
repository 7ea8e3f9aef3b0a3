//! Which waiting jobs start, where, and at whose expense.
//!
//! The `ledger` says what each node has left, and a `shape` what a job needs. The `planner` takes
//! the jobs in the `order` that `policy` and `fair_share` give: `fit` places one within the
//! `topology`, `preempt` makes room for one, and `reserve` keeps room for one that has waited long,
//! and lends it out. A `claim` is the room that the `timeline` of timeouts will bring.
//! `explain`, `forecast` and `summary` say why the rest wait, and until when.

mod claim;
mod explain;
mod fair_share;
mod fit;
mod forecast;
mod input;
mod ledger;
mod order;
mod planner;
mod policy;
mod preempt;
mod quota;
mod reserve;
mod resources;
mod shape;
mod summary;
mod timeline;
mod topology;
mod trial;

pub use explain::explain;
pub(crate) use explain::never_fits;
pub(crate) use fair_share::PastUse;
pub(crate) use forecast::{Estimate, forecast};
pub use input::{Admitted, Decision, Input, Plan, Wait, Waiting};
pub(crate) use input::{Backfill, Details, Loan, Recall, Reserved, Tenure, Terms};
pub use ledger::{Ledger, NodeInfo};
pub(crate) use planner::{Limits, Unlimited, plan_within};
pub use planner::{PlannerState, plan, plan_with_timeouts};
pub use policy::{Policy, Queue};
pub use shape::{Shape, VolumeAffinity};
pub use summary::{QueueState, Summary};

// The names that they were released under.
pub use self::{NodeInfo as Site, PlannerState as Memory, VolumeAffinity as Volume};

#[cfg(test)]
mod tests;
