//! Xid and SXid errors from the kernel log, and the `host_errors` beside them.
//!
//! `follower` reads records, `parse` finds the errors among them, the `fault_log` counts them for
//! this boot, and the `xid_policy` says what each one calls for.

mod fault_log;
mod follower;
mod host_errors;
mod parse;
mod watcher;
mod xid_policy;

pub(crate) use fault_log::{Fault, FaultLog};
pub(crate) use follower::{Follower, LogError};
pub(crate) use host_errors::{HostError, HostErrorKind};
pub(crate) use parse::{Kind, LoggedError};
pub(crate) use watcher::KmsgWatcher;
pub(crate) use xid_policy::{XidPolicy, recovery_action};
