//! What a pass works with, and the writes that every subject makes.

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Event, EventSource};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PatchParams, PostParams},
};
use lattice_common::{
    api::{names, stored_time},
    cluster::{ClusterError, call},
    text::shortened,
};
use serde::Serialize;

use crate::{
    Options,
    metrics::Metrics,
    world::{Raw, Store, World},
};

const MANAGER: &str = "lattice-controller";
/// A pass makes no more of one kind of write than this, so that the next decision is never far off.
pub(crate) const MOST_WRITES: usize = 128;
const AT_ONCE: usize = 16;

pub(crate) struct Context<'a> {
    pub(crate) client: &'a Client,
    pub(crate) options: &'a Options,
    pub(crate) world: &'a World,
    pub(crate) metrics: &'a Metrics,
    pub(crate) now: Timestamp,
}

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() }
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() }
}

pub(crate) async fn concurrently<T>(
    work: impl IntoIterator<Item = impl Future<Output = T>>,
) -> Vec<T> {
    futures::stream::iter(work).buffer_unordered(AT_ONCE).collect().await
}

impl Context<'_> {
    /// Logs a failed write. Losing a race is routine: the winner's change brings another pass.
    pub(crate) fn note<T>(
        &self,
        what: &str,
        name: &str,
        result: Result<T, ClusterError>,
    ) -> Option<T> {
        let report = |error: ClusterError| {
            if !error.is_conflict() && !error.is_not_found() {
                self.metrics.write_errors.with_label_values(&[what]).inc();
                tracing::warn!(name, %error, "cannot write {what}");
            }
        };
        result.map_err(report).ok()
    }

    /// Fails if the object has changed since it was read. What is stored is remembered at once, so
    /// that the next pass does not act on the past.
    pub(crate) async fn write_status<K, T>(
        &self,
        store: &Store<K, T>,
        object: &K,
    ) -> Result<(), ClusterError>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        let path = kube::core::Request::new(K::url_path(&(), object.meta().namespace.as_deref()));
        let write = async {
            let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
            let request =
                path.replace_subresource("status", &object.name_any(), &post_params(), body);
            self.client.request::<Raw>(request.map_err(kube::Error::BuildRequest)?).await
        };
        store.saw(&call(write).await?);
        Ok(())
    }

    pub(crate) async fn event<K: Resource<DynamicType = ()>>(
        &self,
        about: &K,
        warning: bool,
        reason: &str,
        message: &str,
    ) {
        let (name, time) = (about.name_any(), Some(stored_time(self.now)));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!(
                    "{}-",
                    name.get(..50).unwrap_or(&name).trim_end_matches('.')
                )),
                ..ObjectMeta::default()
            },
            involved_object: about.object_ref(&()),
            type_: Some(if warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(shortened(message, 1000)),
            source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
            first_timestamp: time.clone(),
            last_timestamp: time,
            count: Some(1),
            ..Event::default()
        };
        let namespace = about.meta().namespace.as_deref().unwrap_or("default");
        let path = kube::core::Request::new(Event::url_path(&(), Some(namespace)));
        let write = async {
            let body = serde_json::to_vec(&event).map_err(kube::Error::SerdeError)?;
            let request = path.create(&post_params(), body).map_err(kube::Error::BuildRequest)?;
            self.client.request_text(request).await
        };
        self.note("an Event", &name, call(write).await);
    }

    /// Keeps one key of a ConfigMap in our namespace. Returns false if the name is someone else's.
    pub(crate) async fn publish(&self, metadata: ObjectMeta, key: &str, text: String) -> bool {
        let (name, namespace) =
            (metadata.name.clone().unwrap_or_default(), &self.options.namespace);
        let (label, us) = names::MANAGED_BY_LABEL;
        let stored = self.world.config_maps.get(namespace, &name);
        let owner = |metadata: &ObjectMeta| {
            metadata.owner_references.iter().flatten().next().map(|owner| owner.name.clone())
        };
        if stored.as_ref().is_some_and(|map| {
            map.labels().get(label).is_none_or(|by| by != us)
                || owner(&map.metadata) != owner(&metadata)
        }) {
            return false;
        }
        let mut wanted = ConfigMap {
            metadata,
            data: Some([(key.to_owned(), text)].into()),
            ..ConfigMap::default()
        };
        wanted.labels_mut().insert(label.to_owned(), us.to_owned());
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        let written = match stored {
            Some(stored) if stored.data == wanted.data => return true,
            Some(stored) => {
                wanted.metadata.resource_version = stored.resource_version();
                call(api.replace(&name, &post_params(), &wanted)).await
            }
            None => call(api.create(&post_params(), &wanted)).await,
        };
        self.note("a ConfigMap", &name, written.map(|map| self.world.config_maps.wrote(map)));
        true
    }
}

pub(crate) fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}
