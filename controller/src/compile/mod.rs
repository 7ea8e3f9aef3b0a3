//! A LatticeJob or LatticeService as Kubernetes objects.
//!
//! `check` refuses a spec that is wrong, and `gpu` one that the cluster cannot isolate. After that
//! nothing fails: `pod` builds the typed template that jobs and services share, `job` and `service` wrap it, and
//! `network` derives the policies from what both sides of each call declare.

mod check;
mod claim;
pub(crate) mod container;
pub mod gpu;
mod hub_cache;
pub mod job;
mod launcher;
mod mentions;
mod models;
mod mounts;
mod network;
pub(crate) mod placement;
mod platform;
mod pod;
mod pod_check;
mod pod_keys;
mod ports;
mod probes;
mod servers;
pub mod service;
mod version;
pub(crate) mod volume;
mod workload;

pub use crate::fleet::pods::GATE_CONTAINER;
pub use container::unprivileged;
pub use mounts::{Attached, Attachments};
pub use network::{Peers, callers, closed_dependencies};
pub use placement::Placement;
pub use platform::{Found, Platform};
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

fn some_if_any<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

#[cfg(test)]
mod tests;
