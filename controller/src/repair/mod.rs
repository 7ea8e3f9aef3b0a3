//! Repairing nodes. Each NodeRepair climbs a `ladder`: fence, `drain`, act, verify, return.
//!
//! A `plan` is a pure function of what is stored, so a restart at any point changes nothing. It
//! finds the repairs that are `due`, gives each its turn within the `budget`, and says what each
//! Node's `marks` and each `check_pod` should be. A `site` is one node, and its `history` its repairs.

mod budget;
pub(crate) mod check_pod;
mod drain;
mod due;
mod history;
mod ladder;
pub(crate) mod marks;
mod output;
mod overview;
mod plan;
mod settings;
mod site;
mod ticket;

pub(crate) use drain::Removal;
pub(crate) use overview::Input;
pub(crate) use plan::{Plan, plan};
pub(crate) use settings::Settings;
pub(crate) use site::{Site, Work, WorkKind};

/// On the LatticeCluster, from when on new nodes are checked.
pub(crate) const CHECKS_CONDITION: &str = "ChecksNewNodes";

#[cfg(test)]
mod tests;
