//! Keeping a few objects in memory as they change.

use std::{collections::BTreeMap, fmt::Debug, pin::pin};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{Config, Event},
};
use lattice_common::cluster::{self, ClusterError};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub(crate) fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// The last value that could be read stays in force, whatever becomes of the ConfigMap.
pub(crate) fn follow_config_map<T: Clone + PartialEq + Send + Sync + 'static>(
    api: Api<ConfigMap>,
    name: &str,
    read: fn(&ConfigMap) -> Option<T>,
    into: watch::Sender<Option<T>>,
) {
    reflect(api, named(name), move |found| {
        if let Some(value) = found.ok().and_then(|maps| read(maps.values().next()?)) {
            into.send_if_modified(|known| known.replace(value.clone()) != Some(value));
        }
    });
}

/// Calls `on_change` with all the objects whenever one changes, in the background.
pub(crate) fn reflect<K>(
    api: Api<K>,
    config: Config,
    mut on_change: impl FnMut(Result<&BTreeMap<String, K>, ClusterError>) + Send + 'static,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    tokio::spawn(async move {
        let (mut current, mut listing, mut failing) = (BTreeMap::new(), BTreeMap::new(), false);
        let mut events = pin!(cluster::watch(api, config));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => drop(listing.insert(object.name_any(), object)),
                Ok(change) => {
                    match change {
                        Event::Apply(object) => drop(current.insert(object.name_any(), object)),
                        Event::Delete(object) => drop(current.remove(&object.name_any())),
                        _ => current = std::mem::take(&mut listing),
                    }
                    failing = false;
                    on_change(Ok(&current));
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) && error.code() != Some(410) {
                        tracing::warn!(kind = %K::kind(&()), %error, "cannot watch; retrying");
                    }
                    on_change(Err(error));
                }
            }
        }
    });
}
