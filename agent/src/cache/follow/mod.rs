//! `cache run`: keeping the models that the controller lists, and reporting how each one is.
//!
//! One `task` runs at a time. The `survey` of the disk goes on beside it, so that damage is withdrawn
//! during a download. `memory` holds what earlier tries have taught, and `pace` what is worth a report.

mod backoff;
mod memory;
mod pace;
mod survey;
mod task;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use lattice_common::{
    api::{CacheReport, ModelReport, ModelState, names},
    daemon::Readiness,
    model::{CacheOrders, ListedModel, http::RetryConfig},
};
use memory::Memory;
use serde_json::json;
use task::{Route, Task};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    expiry,
    peers::Peering,
    scrub,
    space::{self, MinFree},
    store::Store,
};
use crate::cluster::{follow_config_map, report_part};

/// How soon a file that has gone missing is noticed.
const RECHECK: Duration = Duration::from_secs(5);
const DISK_PERIOD: Duration = Duration::from_mins(5);
const BUSY_TICK: Duration = Duration::from_millis(250);

pub(crate) struct Follower {
    pub(crate) client: Client,
    pub(crate) node: String,
    pub(crate) namespace: String,
    pub(crate) store: Store,
    pub(crate) host_path: Option<PathBuf>,
    pub(crate) floor: Option<MinFree>,
    pub(crate) connections: usize,
    pub(crate) patience: RetryConfig,
    pub(crate) scrub_interval: Duration,
    pub(crate) peering: Option<Peering>,
}

/// By version.
type Models = BTreeMap<String, ModelReport>;
type Reports = watch::Sender<Option<(Models, CacheReport)>>;

impl Follower {
    pub(crate) async fn run(&self, readiness: &Readiness) {
        let ((sender, orders), reports) = (watch::channel(None), Reports::default());
        let read = CacheOrders::in_config_map;
        follow_config_map(self.config_maps(), names::MODELS_CONFIG_MAP, read, sender);
        let show = |(models, cache): &(Models, CacheReport)| json!({"models": models.values().collect::<Vec<_>>(), "cache": cache});
        tokio::join!(
            self.keep(orders, &reports),
            report_part(&self.client, &self.node, "models", reports.subscribe(), show, readiness),
            scrub::forever(&self.store, self.scrub_interval)
        );
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn keep(&self, mut changes: watch::Receiver<Option<CacheOrders>>, reports: &Reports) {
        let mut roster = self.peering.as_ref().map(|peering| peering.roster.clone());
        let (mut memory, mut task) = (Memory::default(), None::<Task<'_>>);
        let (mut cache, mut disk_due) = (CacheReport::default(), Instant::now());
        cache.peer_address = self.peering.as_ref().map(|peering| peering.address.to_string());
        let mut holds = Vec::new();
        loop {
            let orders = changes.borrow_and_update().clone();
            let Some(orders) = orders else {
                drop(changes.changed().await);
                continue;
            };
            let surveyed = self.survey(&orders, &mut memory);
            let listed = orders.list.models.iter();
            let held = listed.filter_map(|model| self.store.hold(&model.pin.version())).collect();
            drop(std::mem::replace(&mut holds, held));
            if let Err(error) = expiry::carry_out(&self.store, &orders) {
                tracing::warn!(%error, "cannot evict");
            }
            if disk_due <= Instant::now() {
                cache.disk = space::disk(&self.store, self.floor);
                disk_due = Instant::now() + DISK_PERIOD;
            }
            // What is fetched so far is kept, so giving way costs little.
            task.take_if(|task| self.gives_way(task, &orders, &mut memory));
            task = task.or_else(|| self.next_task(&orders, &surveyed, &mut memory));

            let next_survey = memory.next_try().map_or(RECHECK, |wait| wait.min(RECHECK));
            let mut next_survey = std::pin::pin!(sleep(next_survey));
            let ended = loop {
                let models = self.paced(&surveyed, task.as_mut(), &mut memory);
                let is_seeding = models.values().any(|model| model.seeding.is_some());
                let report = Some((models, cache.clone()));
                reports
                    .send_if_modified(|known| std::mem::replace(known, report.clone()) != report);
                let is_busy = task.is_some() || is_seeding;
                tokio::select! {
                    Some(outcome) = async { Some(task.as_mut()?.work.as_mut().await) } => break Some(outcome),
                    _ = changes.changed() => break None,
                    Some(()) = async { roster.as_mut()?.changed().await.ok() } => break None,
                    () = &mut next_survey => break None,
                    () = sleep(BUSY_TICK), if is_busy => {}
                }
            };
            if let Some(outcome) = ended
                && let Some(task) = task.take()
            {
                memory.of(&task.version).learn(&task, outcome);
                disk_due = Instant::now();
            }
        }
    }

    fn seeds(&self, version: &str) -> Option<u32> {
        self.peering.as_ref()?.seeds(version)
    }

    /// `None` while it must wait for its turn at the source.
    fn route(&self, version: &str, orders: &CacheOrders, memory: &mut Memory) -> Option<Route> {
        let is_shared = self.peering.as_ref().is_some_and(|peering| peering.shares(version));
        if is_shared && !memory.of(version).needs_source {
            return Some(Route::Peers);
        }
        orders.list.fetchers.contains(&self.node).then_some(Route::Source)
    }

    fn next_task(
        &self,
        orders: &CacheOrders,
        surveyed: &Models,
        memory: &mut Memory,
    ) -> Option<Task<'_>> {
        orders.list.models.iter().find_map(|model| {
            let version = model.pin.version();
            let route = match surveyed.get(&version)?.state {
                ModelState::Waiting => self.route(&version, orders, memory)?,
                ModelState::Ready => Route::Hashing(
                    self.seeds(&version)
                        .filter(|epoch| memory.of(&version).hashed != Some(*epoch))?,
                ),
                _ => return None,
            };
            Some(self.start(model, orders, route, memory.of(&version)))
        })
    }

    fn gives_way(&self, task: &Task<'_>, orders: &CacheOrders, memory: &mut Memory) -> bool {
        if let Route::Hashing(epoch) = task.route {
            return self.seeds(&task.version) != Some(epoch);
        }
        if task.progress.is_starved.get() && orders.list.fetchers.contains(&self.node) {
            tracing::info!(model = task.model.pin.name, "no peer has it; turning to its source");
            memory.of(&task.version).needs_source = true;
        }
        let is_here = |model: &ListedModel| self.store.manifest(&model.pin).is_some();
        let mut listed = orders.list.models.iter();
        let Some(now) = listed.clone().find(|found| found.pin == task.model.pin) else {
            return true;
        };
        let is_overtaken = !now.awaited
            && listed.any(|found| {
                found.awaited
                    && !task.list.models.contains(found)
                    && orders.is_for(found, &self.node)
                    && !is_here(found)
            });
        // A task holds the token that it began with.
        is_overtaken
            || now.secret_version != task.model.secret_version && task.route == Route::Peers
            || !(orders.is_for(now, &self.node) || is_here(now))
            || self.route(&task.version, orders, memory) != Some(task.route)
    }
}
