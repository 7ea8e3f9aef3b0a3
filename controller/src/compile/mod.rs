//! A LatticeJob or LatticeService as Kubernetes objects.
//!
//! `check` refuses a spec that is wrong, and `gpu` one that the cluster cannot isolate. After that
//! nothing fails: `pod` builds what jobs and services share, `job` and `service` wrap it, and
//! `network` derives the policies from what both sides of each call declare.

mod check;
pub mod gpu;
pub mod job;
mod launcher;
mod models;
pub(crate) mod mounts;
mod network;
mod platform;
mod pod;
mod servers;
pub mod service;
mod workload;

pub use mounts::{Attached, Attachments};
pub use network::{Peers, callers, closed_dependencies};
pub use platform::{Found, Platform};
pub use pod::{GATE_CONTAINER, Placement, unprivileged};
use serde_json::Value;
pub use workload::{Workload, WorkloadId, WorkloadKind};

/// Drops the fields that are null, so that builders can write absent values in place.
fn pruned(mut value: Value) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    prune(&mut value);
    value
}

fn non_empty<T>(items: &[T]) -> Option<&[T]> {
    (!items.is_empty()).then_some(items)
}

#[cfg(test)]
mod tests;
