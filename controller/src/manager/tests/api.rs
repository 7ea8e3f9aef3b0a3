//! An API server in memory, and a controller whose cache it feeds.

use std::{collections::BTreeMap, time::Instant};

use clap::Parser;
use lattice_common::cluster::ClusterError;
use serde_json::{Value, json};

use crate::{
    cache::{COMPILED_ANNOTATION, Cache, Event, Health, Raw, digest},
    config::Options,
    manager::pass::CacheReconcilers,
    metrics::Metrics,
    testing::at,
    writer::{Batch, Object, Queue, Step, Verb, WriteError},
};

#[derive(Default)]
pub(super) struct Api {
    /// By kind and name.
    objects: BTreeMap<(String, String), Value>,
    version: u64,
    pub(super) now: i64,
    cache: Cache,
    reconcilers: CacheReconcilers,
    queue: Queue,
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn key(object: &Value) -> (String, String) {
    (text(&object["kind"]).to_owned(), text(&object["metadata"]["name"]).to_owned())
}

fn refused(object: &Object, code: u16) -> WriteError {
    let status = kube::core::Status::failure("injected", "Injected").with_code(code);
    WriteError::Api {
        what: object.to_string(),
        cause: ClusterError::Refused(status.boxed()),
        is_in_doubt: false,
    }
}

impl Api {
    pub(super) fn all(&self, kind: &str) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|((found, _), _)| found == kind)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub(super) fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.objects.get(&(kind.to_owned(), name.to_owned())).cloned()
    }

    fn show(&self, object: &Value, is_deleted: bool) {
        let text = object.to_string();
        let raw = Raw::parse(&text).unwrap();
        // The batch Job's store comes before Volcano's.
        if let Some(store) = self.cache.stores().find(|store| object["kind"] == store.kind().name) {
            store.apply(if is_deleted { Event::Deleted(&raw) } else { Event::Changed(&raw) });
        }
    }

    pub(super) fn put(&mut self, mut object: Value) {
        self.version += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = self.version.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = format!("uid-{}", self.version).into();
            metadata["creationTimestamp"] = json!(at(self.now));
            metadata["generation"] = 1.into();
            metadata["managedFields"] = json!([{}]);
        }
        self.show(&object, false);
        self.objects.insert(key(&object), object);
    }

    pub(super) fn remove(&mut self, object: &Value) {
        let Some(mut object) = self.objects.remove(&key(object)) else { return };
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.show(&object, true);
    }

    /// A pod that may have containers gets its grace period.
    pub(super) fn delete(&mut self, mut object: Value) {
        let is_on_a_node = !object["spec"]["nodeName"].is_null();
        if object["kind"] != "Pod"
            || !is_on_a_node
            || ["Succeeded", "Failed"].contains(&text(&object["status"]["phase"]))
        {
            self.remove(&object);
        } else if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = json!(at(self.now + 30));
            object["metadata"]["deletionGracePeriodSeconds"] = 30.into();
            self.put(object);
        }
    }

    /// It forgets all that is not stored.
    pub(super) fn restart_controller(&mut self) {
        (self.cache, self.reconcilers, self.queue) = Default::default();
        let mut all: Vec<_> = self.objects.values().collect();
        all.sort_by_key(|object| {
            text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap()
        });
        for object in all {
            self.show(object, false);
        }
        for store in self.cache.stores() {
            store.health().replace(Health::Fresh);
        }
    }

    /// One pass, and its writes. Those for which `fails` says so get a 500.
    pub(super) fn pass(&mut self, mut fails: impl FnMut() -> bool) {
        thread_local! {
            static FIXED: (Options, Metrics, Instant) = (
                Options::parse_from(["lattice-controller"]),
                Metrics::register(&prometheus::Registry::new()).unwrap(),
                Instant::now(),
            );
        }
        let (intents, instant) = FIXED.with(|(options, metrics, begun)| {
            let instant = *begun + std::time::Duration::from_secs(self.now.unsigned_abs());
            let writes = Batch::new(&self.queue, instant);
            (
                self.reconcilers.pass(
                    &self.cache,
                    options,
                    metrics,
                    writes,
                    at(self.now),
                    |_, _| (),
                ),
                instant,
            )
        });
        for intent in intents {
            self.queue.push(intent);
        }
        while let Some(intent) = self.queue.start(instant) {
            let leaves_no_trace = intent.change.leaves_no_trace();
            let result =
                intent.change.steps.into_iter().try_for_each(|step| self.take(step, fails()));
            self.queue.finish(&intent.write, result.map(|()| leaves_no_trace), instant);
        }
        self.queue.tidy(instant);
    }

    fn take(&mut self, step: Step, fails: bool) -> Result<(), WriteError> {
        match step {
            Step::Send(object, _) | Step::Ensure { object, .. } if fails => {
                return Err(refused(&object, 500));
            }
            Step::Send(object, verb) => self.send(&object, verb)?,
            Step::Ensure { mut compiled, .. } => {
                compiled["metadata"]["annotations"][COMPILED_ANNOTATION] =
                    digest(&compiled).to_string().into();
                self.remove(&compiled);
                self.put(compiled);
            }
            Step::Refuse(error) => return Err(error),
            Step::Require(..)
            | Step::Publish(_)
            | Step::Keep(_)
            | Step::ReadLog { .. }
            | Step::Evict { .. } => {}
        }
        Ok(())
    }

    fn send(&mut self, object: &Object, verb: Verb) -> Result<(), WriteError> {
        let stored = self.get(object.kind.name, &object.name);
        match (verb, stored) {
            (Verb::Delete { uid, grace_seconds }, stored) => {
                match stored.filter(|stored| stored["metadata"]["uid"] == uid) {
                    Some(stored) if grace_seconds == Some(0) => self.remove(&stored),
                    Some(stored) => self.delete(stored),
                    None => {}
                }
            }
            (Verb::Create { is_dry_run: true, .. }, _) => {}
            (Verb::Create { body, .. } | Verb::Replace(body), _) => {
                let mut new: Value = serde_json::from_slice(&body).unwrap();
                new["metadata"]["namespace"] = object.namespace.as_str().into();
                self.put(new);
            }
            (_, None) => return Err(refused(object, 404)),
            (Verb::ReplaceStatus { body, is_dry_run }, Some(mut stored)) => {
                let mut new: Value = serde_json::from_slice(&body).unwrap();
                if new["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"] {
                    return Err(refused(object, 409));
                }
                stored["status"] = new["status"].take();
                if !is_dry_run {
                    self.put(stored);
                }
            }
            (Verb::PatchConditions(patch), Some(mut stored)) => {
                let new = &patch["status"]["conditions"][0];
                let conditions = stored["status"]["conditions"].as_array_mut().unwrap();
                conditions.retain(|found| found["type"] != new["type"]);
                conditions.push(new.clone());
                self.put(stored);
            }
            // The labels that the controller patches play no part here.
            _ => {}
        }
        Ok(())
    }
}
