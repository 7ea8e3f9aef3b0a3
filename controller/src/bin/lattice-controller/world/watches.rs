//! The watches that feed the world. They end when this is dropped.

use std::{collections::HashMap, fmt::Debug, pin::pin, rc::Rc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    core::DeserializeGuard,
    runtime::watcher::{Config, Event},
};
use lattice_common::{
    api::{SharingMode, names},
    cluster::{self, ClusterError},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout_at},
};

use super::{KINDS, Kind, Store, World};
use crate::AdmissionMode;

type Change = Box<dyn FnOnce(&World)>;

pub(crate) struct Watches {
    client: Client,
    world: Rc<World>,
    sender: mpsc::Sender<Change>,
    receiver: mpsc::Receiver<Change>,
    tasks: JoinSet<()>,
    /// Those that come and go with an add-on.
    of_children: HashMap<String, AbortHandle>,
    follows_dra: bool,
    /// Our namespace, until its Secrets are watched.
    secrets_of: Option<String>,
    /// The world's version when the last pass began.
    passed: u64,
}

impl Watches {
    pub(crate) fn start(client: &Client, namespace: &str) -> Self {
        let (sender, receiver) = mpsc::channel(4096);
        let world = Rc::new(World::new());
        let mut all = Self {
            client: client.clone(),
            world,
            sender,
            receiver,
            tasks: JoinSet::new(),
            of_children: HashMap::new(),
            follows_dra: false,
            secrets_of: Some(namespace.to_owned()),
            passed: 0,
        };
        all.everywhere(|world| &world.nodes);
        all.everywhere(|world| &world.reports);
        all.everywhere(|world| &world.recipes);
        all.everywhere(|world| &world.drift_watches);
        all.everywhere(|world| &world.clusters);
        all.everywhere(|world| &world.jobs);
        all.everywhere(|world| &world.services);
        all.everywhere(|world| &world.pods);
        all.everywhere(|world| &world.claims);
        all.everywhere(|world| &world.volumes);
        all.everywhere(|world| &world.storages);
        all.everywhere(|world| &world.attachments);
        all.everywhere(|world| &world.csi_drivers);
        all.everywhere(|world| &world.ztunnels);
        all.follow(Api::all(client.clone()), Config::default(), Some, |world| &world.crds);
        all.follow(Api::all(client.clone()), Config::default(), Some, |world| &world.api_services);
        all.follow(
            Api::all(client.clone()),
            Config::default().fields("type=Warning"),
            Some,
            |world| &world.warnings,
        );
        all.follow(Api::namespaced(client.clone(), namespace), Config::default(), Some, |world| {
            &world.config_maps
        });
        all.follow(
            Api::namespaced(client.clone(), namespace),
            Config::default().labels(names::AGENT_LEASE_LABEL),
            Some,
            |world| &world.leases,
        );
        all
    }

    pub(crate) fn world(&self) -> Rc<World> {
        self.world.clone()
    }

    /// One object that cannot be decoded must not break the watch of all the others.
    fn everywhere<K, T: 'static>(&mut self, store: fn(&World) -> &Store<K, T>)
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let decoded = |found: DeserializeGuard<K>| {
            let name = found.name_any();
            found.0.inspect_err(|error| tracing::warn!(kind = %K::kind(&()), name, %error, "ignoring an object that cannot be decoded")).ok()
        };
        self.follow(Api::all(self.client.clone()), Config::default(), decoded, store);
    }

    fn follow<W, K, T>(
        &mut self,
        api: Api<W>,
        config: Config,
        decode: impl Fn(W) -> Option<K> + 'static,
        store: impl Fn(&World) -> &Store<K, T> + Copy + 'static,
    ) -> AbortHandle
    where
        W: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        K: Resource + 'static,
        T: 'static,
    {
        let (sender, url) = (self.sender.clone(), api.resource_url().to_owned());
        self.tasks.spawn_local(async move {
            let mut events = pin!(cluster::watch(api, config));
            while let Some(event) = events.next().await {
                let event = event.map(|event| match event {
                    Event::Apply(object) => decode(object).map(Event::Apply),
                    Event::InitApply(object) => decode(object).map(Event::InitApply),
                    Event::Delete(object) => decode(object).map(Event::Delete),
                    Event::Init => Some(Event::Init),
                    Event::InitDone => Some(Event::InitDone),
                });
                let url = event.is_err().then(|| url.clone());
                let change = move |world: &World| match event {
                    Ok(event) => event.into_iter().for_each(|event| store(world).apply(event)),
                    Err(error) => note_failure(store(world), url.as_deref(), &error),
                };
                if sender.send(Box::new(change)).await.is_err() {
                    return;
                }
            }
        })
    }

    /// Starts and stops the watches of kinds that only some clusters serve.
    pub(crate) fn follow_add_ons(&mut self, admission: AdmissionMode) {
        let uses_dra = self
            .world
            .clusters
            .all()
            .iter()
            .any(|cluster| cluster.spec.gpu.sharing.mode == SharingMode::Dra);
        if uses_dra && !std::mem::replace(&mut self.follows_dra, true) {
            self.everywhere(|world| &world.dra_devices);
            self.everywhere(|world| &world.dra_claims);
        }
        let has_cache =
            self.world.clusters.all().iter().any(|cluster| cluster.spec.gpu.model_cache.is_some());
        if let Some(namespace) = self.secrets_of.take_if(|_| has_cache) {
            self.follow(
                Api::namespaced(self.client.clone(), &namespace),
                Config::default().fields("type=Opaque"),
                Some,
                |world| &world.secrets,
            );
        }
        for kind in &KINDS {
            let is_wanted = match kind {
                _ if *kind == Kind::CLAIM_TEMPLATE => self.follows_dra,
                _ if *kind == Kind::KUEUE_WORKLOAD => {
                    admission == AdmissionMode::Kueue && self.world.has_crd(kind)
                }
                _ => kind.is_always_served() || self.world.has_crd(kind),
            };
            match (is_wanted, self.of_children.contains_key(&kind.crd_name())) {
                (true, false) => {
                    let (resource, (label, us)): (ApiResource, _) =
                        (kind.resource(), names::MANAGED_BY_LABEL);
                    let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
                    // Items of a list come without their kind.
                    let typed = move |object| {
                        Some(DynamicObject {
                            types: DynamicObject::new("", &resource).types,
                            ..object
                        })
                    };
                    let watch = self.follow(
                        api,
                        Config::default().labels(&format!("{label}={us}")),
                        typed,
                        move |world| world.children(kind),
                    );
                    self.of_children.insert(kind.crd_name(), watch);
                }
                (false, true) => {
                    self.of_children.remove(&kind.crd_name()).iter().for_each(AbortHandle::abort);
                }
                _ => {}
            }
        }
    }

    /// Applies changes until one that matters has come, or `patience` has run out.
    pub(crate) async fn changes(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        // Our own writes count too: they are how a pass that was cut short goes on.
        loop {
            tokio::task::yield_now().await;
            while let Ok(change) = self.receiver.try_recv() {
                change(&self.world);
            }
            if std::mem::replace(&mut self.passed, self.world.version()) != self.passed {
                return;
            }
            match timeout_at(deadline, self.receiver.recv()).await {
                Ok(Some(change)) => change(&self.world),
                _ => return,
            }
        }
    }
}

fn note_failure<K, T>(store: &Store<K, T>, url: Option<&str>, error: &ClusterError) {
    let text = Some(error.to_string());
    // An expired watch is routine, and is followed by a new list.
    if error.code() != Some(410) && store.failure.replace(text.clone()) != text {
        tracing::warn!(url, %error, "cannot watch; retrying");
    }
}
