//! What a pass works with, and the writes that several subjects make.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use lattice_common::{
    api::names,
    recipe::RecipeFile,
    source::{RECIPE_KEYS, Source, document_in},
};
use serde::Serialize;

use crate::{
    cache::{Cache, Index, Kind},
    config::Options,
    fleet::pods::PodFacts,
    metrics::Metrics,
    writer::{Batch, Change, Event, Object, Priority, Step, Verb, encoded},
};

pub(super) const STATUS: &str = "status";

pub(crate) struct Context<'a> {
    pub(crate) options: &'a Options,
    pub(crate) cache: &'a Cache,
    pub(crate) index: &'a Index,
    pub(crate) metrics: &'a Metrics,
    pub(crate) writes: Batch<'a>,
    pub(crate) now: Timestamp,
}

pub(super) fn object(kind: Kind, resource: &impl Resource) -> Object {
    let ObjectMeta { namespace, name, .. } = resource.meta();
    Object::new(kind, namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
}

pub(super) fn event(
    about: &impl Resource<DynamicType = ()>,
    is_warning: bool,
    reason: &str,
    message: &str,
) -> Event {
    Event {
        about: about.object_ref(&()),
        is_warning,
        reason: reason.to_owned(),
        message: message.to_owned(),
    }
}

pub(super) fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

impl Context<'_> {
    /// It fails if the resource has changed since it was read. The Event follows a success.
    pub(super) fn write_status(
        &self,
        kind: Kind,
        resource: &impl Resource,
        status: &impl Serialize,
        event: Option<Event>,
    ) {
        let object = object(kind, resource);
        let version = resource.meta().resource_version.as_deref();
        let write = object.target().write(STATUS, Priority::Report);
        self.writes.submit(write, || {
            Change::of([object.replace_status(version, status, false)]).announcing(event)
        });
    }

    /// By a plain deletion, which no PodDisruptionBudget holds up. Returns whether the write was taken.
    pub(super) fn stop_pod(&self, pod: &PodFacts, notice: &str, event: Option<Event>) -> bool {
        let object = Object::new(self.cache.pods.kind, &pod.namespace, &pod.name);
        self.writes.submit(object.target().write("stop", Priority::Work), || {
            Change::of([object.delete(&pod.uid)]).noting(notice).announcing(event)
        })
    }

    /// For a pod whose kubelet will never confirm that it has stopped.
    pub(super) fn abandon_pod(&self, pod: &PodFacts) {
        let object = Object::new(self.cache.pods.kind, &pod.namespace, &pod.name);
        let node = pod.node.as_deref().unwrap_or_default();
        self.writes.submit(object.target().write("abandon", Priority::Work), || {
            Change::of([object.delete_by_force(&pod.uid)])
                .noting(format!("deleted by force, since node {node} does not stop it"))
        });
    }

    pub(super) fn own_config_map(&self, name: &str) -> Option<std::rc::Rc<ConfigMap>> {
        self.cache.config_maps.get(&self.options.namespace, name)
    }

    pub(super) fn own_config_map_object(&self, name: &str) -> Object {
        Object::new(self.cache.config_maps.kind, &self.options.namespace, name)
    }

    /// Keeps one key of a ConfigMap in our namespace. Returns false if the name is someone else's.
    pub(super) fn publish(&self, metadata: ObjectMeta, key: &str, text: String) -> bool {
        let name = metadata.name.clone().unwrap_or_default();
        let (label, us) = names::MANAGED_BY_LABEL;
        let stored = self.own_config_map(&name);
        let owner = |metadata: &ObjectMeta| {
            metadata.owner_references.iter().flatten().next().map(|owner| owner.name.clone())
        };
        let is_ours = |map: &ConfigMap| {
            map.labels().get(label).is_some_and(|by| by == us)
                && owner(&map.metadata) == owner(&metadata)
        };
        if stored.as_ref().is_some_and(|map| !is_ours(map)) {
            return false;
        }
        let mut wanted = ConfigMap {
            metadata,
            data: Some([(key.to_owned(), text)].into()),
            ..ConfigMap::default()
        };
        if stored.as_ref().is_some_and(|stored| stored.data == wanted.data) {
            return true;
        }
        wanted.labels_mut().insert(label.to_owned(), us.to_owned());
        wanted.metadata.resource_version =
            stored.as_ref().and_then(|stored| stored.resource_version());
        let object = self.own_config_map_object(&name);
        self.writes.submit(object.target().write("publish", Priority::Work), || {
            Change::of([if stored.is_some() {
                Step::Send(object, Verb::Replace(encoded(&wanted)))
            } else {
                object.create(&wanted)
            }])
        });
        true
    }

    /// A recipe in a ConfigMap of our own namespace. No other source is read on a resource's word.
    pub(super) fn recipe_file(&self, source: &str) -> Result<RecipeFile, String> {
        let ours = &self.options.namespace;
        let name = match source.parse() {
            Ok(Source::ConfigMap { namespace, name }) if namespace == *ours => name,
            _ => {
                return Err(format!(
                    "`{source}` is not a ConfigMap of the controller's namespace, cm://{ours}/NAME"
                ));
            }
        };
        let found = self.own_config_map(&name).ok_or_else(|| format!("{source} does not exist"))?;
        let text = document_in(&found, RECIPE_KEYS).map_err(|why| format!("{source}: {why}"))?;
        let file = RecipeFile::parse(source, text).map_err(|error| error.to_string())?;
        if file.from.is_some() {
            Err(format!("{source} has a `from` of its own"))
        } else {
            Ok(file)
        }
    }
}
