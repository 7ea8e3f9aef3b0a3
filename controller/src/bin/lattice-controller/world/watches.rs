//! The watches that feed the world. They end when this is dropped.

use std::{collections::HashMap, fmt::Debug, rc::Rc, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Resource,
    api::ApiResource,
    core::PartialObjectMeta,
    runtime::watcher::{Config, Event},
};
use lattice_common::{
    api::{SharingMode, names},
    cluster::{self, ClusterError},
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout_at},
};

use super::{KINDS, Kind, Raw, Store, World};
use crate::AdmissionMode;

type Change = Box<dyn FnOnce(&World)>;

trait Kinded: Resource<DynamicType = ()> + 'static {}
impl<K: Resource<DynamicType = ()> + 'static> Kinded for K {}

pub(crate) struct Watches {
    client: Client,
    world: Rc<World>,
    sender: mpsc::Sender<Change>,
    receiver: mpsc::Receiver<Change>,
    tasks: JoinSet<()>,
    /// Those that come and go with an add-on.
    of_children: HashMap<String, AbortHandle>,
    follows_dra: bool,
    follows_kueue: bool,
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
            follows_kueue: false,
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
        all.follow_names(|world| &world.crds);
        all.follow_names(|world| &world.api_services);
        all.select(None, Config::default().fields("type=Warning"), |world| &world.warnings);
        all.select(Some(namespace), Config::default(), |world| &world.config_maps);
        let of_agents = Config::default().labels(names::AGENT_LEASE_LABEL);
        all.select(Some(namespace), of_agents, |world| &world.leases);
        all
    }

    pub(crate) fn world(&self) -> Rc<World> {
        self.world.clone()
    }

    fn everywhere<K: Kinded, T: 'static>(&mut self, store: fn(&World) -> &Store<K, T>) {
        self.select(None, Config::default(), store);
    }

    fn select<K: Kinded, T: 'static>(
        &mut self,
        namespace: Option<&str>,
        config: Config,
        store: fn(&World) -> &Store<K, T>,
    ) {
        let (client, resource) = (self.client.clone(), ApiResource::erase::<K>(&()));
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        self.follow(cluster::watch(api, config), store);
    }

    /// Asks for metadata alone.
    fn follow_names<K: Kinded + Send>(
        &mut self,
        store: fn(&World) -> &Store<PartialObjectMeta<K>, ()>,
    ) where
        PartialObjectMeta<K>: Clone + Debug,
    {
        let events = cluster::watch(
            Api::<PartialObjectMeta<K>>::all(self.client.clone()),
            Config::default(),
        );
        let raw = |event| match event {
            Event::Init => Ok(Event::Init),
            Event::InitDone => Ok(Event::InitDone),
            Event::Apply(object) => Raw::of(&object).map(Event::Apply),
            Event::InitApply(object) => Raw::of(&object).map(Event::InitApply),
            Event::Delete(object) => Raw::of(&object).map(Event::Delete),
        };
        self.follow(
            events.map(move |event| Ok(raw(event?).map_err(kube::Error::SerdeError)?)),
            store,
        );
    }

    fn follow<K: 'static, T: 'static>(
        &mut self,
        events: impl Stream<Item = Result<Event<Raw>, ClusterError>> + 'static,
        store: impl Fn(&World) -> &Store<K, T> + Copy + 'static,
    ) -> AbortHandle {
        let (sender, mut events) = (self.sender.clone(), events.boxed_local());
        self.tasks.spawn_local(async move {
            while let Some(event) = events.next().await {
                let change = move |world: &World| match event {
                    Ok(event) => store(world).apply(event),
                    Err(error) => store(world).note_failure(&error),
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
        let uses_kueue =
            admission == AdmissionMode::Kueue && self.world.has_crd(&Kind::KUEUE_QUEUE);
        if uses_kueue && !std::mem::replace(&mut self.follows_kueue, true) {
            let api = Api::all_with(self.client.clone(), &Kind::KUEUE_QUEUE.resource());
            let events = cluster::watch(api, Config::default().fields("metadata.name=default"));
            self.follow(events, |world| &world.default_queues);
        }
        let has_cache =
            self.world.clusters.all().iter().any(|cluster| cluster.spec.gpu.model_cache.is_some());
        if let Some(namespace) = self.secrets_of.take_if(|_| has_cache) {
            let opaque = Config::default().fields("type=Opaque");
            self.select(Some(&namespace), opaque, |world| &world.secrets);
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
                    let (label, us) = names::MANAGED_BY_LABEL;
                    let api = Api::all_with(self.client.clone(), &kind.resource());
                    let events =
                        cluster::watch(api, Config::default().labels(&format!("{label}={us}")));
                    let watch = self.follow(events, move |world| world.children(kind));
                    self.of_children.insert(kind.crd_name(), watch);
                }
                (false, true) => {
                    self.of_children.remove(&kind.crd_name()).iter().for_each(AbortHandle::abort);
                }
                _ => {}
            }
        }
    }

    /// Applies changes until `earliest`, and on until one that matters has come or `patience` has run out.
    pub(crate) async fn changes(&mut self, earliest: Instant, patience: Duration) {
        let latest = Instant::now() + patience;
        loop {
            tokio::task::yield_now().await;
            while let Ok(change) = self.receiver.try_recv() {
                change(&self.world);
            }
            // Our own writes count too: they are how a pass that was cut short goes on.
            let deadline = if self.world.version() == self.passed { latest } else { earliest };
            if Instant::now() >= deadline {
                self.passed = self.world.version();
                return;
            }
            if let Ok(Some(change)) = timeout_at(deadline, self.receiver.recv()).await {
                change(&self.world);
            }
        }
    }
}
