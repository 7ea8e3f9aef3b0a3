//! A workload's compiled objects against those that exist, and the steps between the two.

use lattice_common::{api::names, metrics::NO_LABELS};
use serde_json::Value;

use super::Context;
use crate::{
    cache::{Child, Key, Kind, digest},
    writer::{Object, Step, Target, WriteError, is_immutable},
};

/// The purpose of creating an attempt's objects, and of a dry run of that.
pub(super) const LAUNCH: &str = "launch";

pub(super) const OF_JOB: &str = "LatticeJob's child";

/// All of one workload's children are one target, so that no pod comes before its policy.
pub(super) fn of_job(key: &Key) -> Target {
    Target { kind: OF_JOB, key: key.clone() }
}

pub(super) fn of_service(namespace: &str, name: &str) -> Target {
    Target::new("LatticeService's child", namespace, name)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn object_of(kind: Kind, compiled: &Value) -> Object {
    Object::new(kind, text(&compiled["metadata"]["namespace"]), text(&compiled["metadata"]["name"]))
}

fn is_as_compiled(kind: Kind, child: &Child, compiled: u64) -> bool {
    !child.is_deleting && (is_immutable(kind) || child.applied.get() == Some(compiled))
}

/// Enough of what a workload compiled to, to tell that it is all in place without compiling again.
pub(super) struct Desired {
    pub(super) basis: u64,
    objects: Vec<(Kind, String, u64)>,
}

impl Desired {
    pub(super) fn new(context: &Context<'_>, basis: u64, compiled: &[Value]) -> Self {
        let entry = |object: &Value| {
            let kind = context.cache.child_store(object)?.kind;
            Some((kind, text(&object["metadata"]["name"]).to_owned(), digest(object)))
        };
        context.metrics.compilations.with_label_values(NO_LABELS).inc();
        Self { basis, objects: compiled.iter().filter_map(entry).collect() }
    }

    pub(super) fn is_in_place(&self, context: &Context<'_>, owner: &str) -> bool {
        let children = context.index.children.of(owner);
        self.objects.iter().all(|(kind, name, compiled)| {
            children.iter().any(|(found, child)| {
                child.name == *name && found == kind && is_as_compiled(*kind, child, *compiled)
            })
        })
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        self.objects.iter().any(|(found, ..)| *found == kind)
    }

    /// Deletes the owner's children that are not among these.
    pub(super) fn pruning(&self, context: &Context<'_>, owner: &str) -> Vec<Step> {
        let is_wanted = |kind: &Kind, child: &Child| {
            self.objects.iter().any(|(wanted, name, _)| wanted == kind && *name == child.name)
        };
        let children = context.index.children.of(owner).iter();
        let unwanted =
            children.filter(|(kind, child)| !child.is_deleting && !is_wanted(kind, child));
        unwanted.map(|(kind, child)| delete(*kind, child)).collect()
    }
}

pub(super) fn delete(kind: Kind, child: &Child) -> Step {
    Object::new(kind, &child.namespace, &child.name).delete(&child.uid)
}

/// For each of the objects that is missing or differs, in their order.
pub(super) fn steps(context: &Context<'_>, owner: &str, compiled: Vec<Value>) -> Vec<Step> {
    let step = |compiled: Value| {
        let Some(store) = context.cache.child_store(&compiled) else {
            return claim_step(context, &compiled);
        };
        let object = object_of(store.kind, &compiled);
        let cached = store.get(&object.namespace, &object.name);
        let is_right = |child: &Child| {
            child.is_owned_by(owner) && is_as_compiled(store.kind, child, digest(&compiled))
        };
        if cached.as_deref().is_some_and(is_right) {
            return None;
        }
        Some(Step::Ensure { object, compiled, is_cached: cached.is_some() })
    };
    compiled.into_iter().filter_map(step).collect()
}

/// A claim has no owner. One that we made for an earlier job of this name is used again as it is.
fn claim_step(context: &Context<'_>, compiled: &Value) -> Option<Step> {
    let object = object_of(context.cache.claims.kind, compiled);
    let job = compiled["metadata"]["labels"][names::JOB_LABEL].as_str();
    match context.cache.claims.get(&object.namespace, &object.name) {
        Some(claim) if claim.made_for.as_deref() == job => None,
        Some(_) => Some(Step::Refuse(WriteError::Clash(object.to_string()))),
        None => Some(object.create(compiled)),
    }
}
