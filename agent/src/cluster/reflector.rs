//! Keeping a few objects in memory as they change.

use std::{fmt::Debug, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource,
    runtime::{
        reflector,
        watcher::{Config, Event},
    },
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
    tokio::spawn(read_config_map(api, name.to_owned(), read, into));
}

/// As `follow_config_map`, for as long as it is awaited.
pub(crate) async fn read_config_map<T: Clone + PartialEq>(
    api: Api<ConfigMap>,
    name: String,
    read: fn(&ConfigMap) -> Option<T>,
    into: watch::Sender<Option<T>>,
) {
    let on_change = move |found: Result<&[Arc<ConfigMap>], _>| {
        if let Some(value) = found.ok().and_then(|maps| read(maps.first()?)) {
            into.send_if_modified(|known| known.replace(value.clone()) != Some(value));
        }
    };
    reflecting(api, named(&name), on_change).await;
}

/// Calls `on_change` with all the objects whenever one changes, in the background.
pub(crate) fn reflect<K>(
    api: Api<K>,
    config: Config,
    on_change: impl FnMut(Result<&[Arc<K>], ClusterError>) + Send + 'static,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    tokio::spawn(reflecting(api, config, on_change));
}

async fn reflecting<K>(
    api: Api<K>,
    config: Config,
    mut on_change: impl FnMut(Result<&[Arc<K>], ClusterError>),
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let (store, mut writer) = reflector::store();
    let mut is_failing = false;
    let mut events = pin!(cluster::watch(api, config));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                writer.apply_watcher_event(&event);
                if !matches!(event, Event::Init | Event::InitApply(_)) {
                    is_failing = false;
                    on_change(Ok(&store.state()));
                }
            }
            Err(error) => {
                if !is_failing && error.code() != Some(410) {
                    tracing::warn!(kind = %K::kind(&()), %error, "cannot watch; retrying");
                }
                is_failing = true;
                on_change(Err(error));
            }
        }
    }
}
