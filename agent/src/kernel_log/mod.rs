//! Xid and SXid errors from the kernel log.
//!
//! `follower` reads records, `parse` finds the errors among them, the `ledger` counts them for
//! this boot, and the `catalogue` says what each one calls for.

mod bell;
mod catalogue;
mod follower;
mod ledger;
mod parse;

pub(crate) use bell::Bell;
pub(crate) use catalogue::{Action, Catalogue, recovery_action};
pub(crate) use follower::{Follower, LogError};
pub(crate) use ledger::{Fault, Ledger};
pub(crate) use parse::{Kind, LoggedError};
