//! The cluster, watched into memory, so that a page of thousands of nodes needs no request.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
    resource::v1::{ResourceClaim, ResourceSlice},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{DeserializeGuard, NamespaceResourceScope},
    runtime::watcher::{Config, Event},
};
use lattice_common::{
    api::{LatticeJob, LatticeService, NodeRecipe, NodeReport, ProjectStorage, names},
    cluster::{self, call, trimmed},
};
use lattice_controller::fleet::{
    devices::{DraClaim, DraDevice, dra_devices},
    pods::PodFacts,
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{
    fleet::{Fleet, HOLDING_PODS, Holdings},
    target::Target,
};

const PING_PERIOD: Duration = Duration::from_secs(2);
/// A first page waits this long for its lists, and then says that it is loading.
const FIRST_LIST: Duration = Duration::from_secs(2);

/// Why there is nothing to show.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Unavailable {
    Loading,
    Forbidden(String),
    Missing(String),
    Failed(String),
}

impl From<anyhow::Error> for Unavailable {
    fn from(error: anyhow::Error) -> Self {
        let why = format!("{error:#}");
        match error.downcast_ref::<cluster::ClusterError>().map(cluster::ClusterError::code) {
            Some(Some(401 | 403)) => Self::Forbidden(why),
            None | Some(Some(404)) => Self::Missing(why),
            Some(_) => Self::Failed(why),
        }
    }
}

type Objects<T> = Result<BTreeMap<(String, String), Arc<T>>, Unavailable>;

pub(super) struct Mirror<T>(watch::Receiver<Objects<T>>);

impl<T: Send + Sync + 'static> Mirror<T> {
    /// Follows the first of `scopes` that the user may list.
    fn start<K>(scopes: Vec<Api<DeserializeGuard<K>>>, config: Config, reduce: fn(K) -> T) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (sender, receiver) = watch::channel(Err(Unavailable::Loading));
        tokio::spawn(async move {
            let (last, key) = (scopes.len() - 1, |object: &DeserializeGuard<K>| {
                (object.namespace().unwrap_or_default(), object.name_any())
            });
            let entry = |object: DeserializeGuard<K>| {
                Some(key(&object)).zip(object.0.ok().map(|object| Arc::new(reduce(object))))
            };
            for (index, api) in scopes.into_iter().enumerate() {
                let (mut events, mut listing) =
                    (pin!(cluster::watch(api, config.clone())), BTreeMap::new());
                while let Some(event) = events.next().await {
                    match event {
                        Ok(Event::Init) => listing.clear(),
                        Ok(Event::InitApply(object)) => listing.extend(entry(object)),
                        Ok(Event::InitDone) => {
                            drop(sender.send_replace(Ok(std::mem::take(&mut listing))));
                        }
                        Ok(Event::Apply(object)) => sender.send_modify(|all| {
                            drop(all.as_mut().map(|all| all.extend(entry(object))));
                        }),
                        Ok(Event::Delete(object)) => sender.send_modify(|all| {
                            drop(all.as_mut().map(|all| all.remove(&key(&object))));
                        }),
                        Err(error) if error.code() == Some(403) && index < last => break,
                        Err(error) if sender.borrow().is_err() && error.code() != Some(429) => {
                            let error = anyhow::Error::from(error)
                                .context(format!("cannot list {}", K::plural(&())));
                            drop(sender.send_replace(Err(error.into())));
                        }
                        Err(_) => {}
                    }
                }
            }
        });
        Self(receiver)
    }

    /// By namespace and name.
    pub(super) async fn all(&self) -> Result<Vec<Arc<T>>, Unavailable> {
        drop(
            tokio::time::timeout(
                FIRST_LIST,
                self.0.clone().wait_for(|all| !matches!(all, Err(Unavailable::Loading))),
            )
            .await,
        );
        self.0.borrow().as_ref().map(|all| all.values().cloned().collect()).map_err(Clone::clone)
    }
}

pub(super) struct Live {
    nodes: Mirror<Node>,
    pub(super) reports: Mirror<NodeReport>,
    recipes: Mirror<NodeRecipe>,
    leases: Mirror<Lease>,
    pods: Mirror<PodFacts>,
    devices: Mirror<Vec<DraDevice>>,
    claims: Mirror<DraClaim>,
    pub(super) jobs: Mirror<LatticeJob>,
    pub(super) services: Mirror<LatticeService>,
    pub(super) storages: Mirror<ProjectStorage>,
    /// Why the API server does not answer. A quiet watch cannot tell us that it is back.
    pub(super) outage: watch::Receiver<Option<String>>,
}

/// Every namespace if the user may see them all and has named none; else their own.
fn of_projects<K>(client: &Client, target: &Target) -> Mirror<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    let everywhere = target.namespace.is_none().then(|| Api::all(client.clone()));
    Mirror::start(
        everywhere
            .into_iter()
            .chain([Api::namespaced(client.clone(), target.namespace(client))])
            .collect(),
        Config::default(),
        trimmed,
    )
}

impl Live {
    pub(super) fn start(client: &Client, target: &Target) -> Self {
        fn all<K: Resource<DynamicType = ()>>(client: &Client) -> Vec<Api<K>> {
            vec![Api::all(client.clone())]
        }
        let ((sender, outage), pinged) = (watch::channel(None), client.clone());
        tokio::spawn(async move {
            loop {
                sender.send_replace(
                    call(pinged.apiserver_version()).await.err().map(|error| error.to_string()),
                );
                tokio::time::sleep(PING_PERIOD).await;
            }
        });
        Self {
            nodes: Mirror::start(all(client), Config::default(), trimmed),
            reports: Mirror::start(all(client), Config::default(), trimmed),
            recipes: Mirror::start(all(client), Config::default(), trimmed),
            // A Lease is dated by its managed fields.
            leases: Mirror::start(
                all(client),
                Config::default().labels(names::AGENT_LEASE_LABEL),
                |lease| lease,
            ),
            pods: Mirror::start(all(client), Config::default().fields(HOLDING_PODS), |pod: Pod| {
                PodFacts::from(&pod)
            }),
            devices: Mirror::start(all(client), Config::default(), |slice: ResourceSlice| {
                dra_devices(&slice)
            }),
            claims: Mirror::start(all(client), Config::default(), |claim: ResourceClaim| {
                DraClaim::from(&claim)
            }),
            jobs: of_projects(client, target),
            services: of_projects(client, target),
            storages: of_projects(client, target),
            outage,
        }
    }

    pub(super) async fn fleet(&self) -> Result<(Fleet, Holdings), Unavailable> {
        let fleet = Fleet::new(
            self.nodes.all().await?,
            self.reports.all().await?,
            &self.recipes.all().await?,
            &self.leases.all().await?,
        );
        // Not every cluster serves DRA.
        let (devices, claims) = (
            self.devices.all().await.unwrap_or_default(),
            self.claims.all().await.unwrap_or_default(),
        );
        Ok((fleet, Holdings { pods: self.pods.all().await?, devices, claims }))
    }
}
