//! `cache run`: keeping the models that the controller lists, and reporting how each one is.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use lattice_common::{
    api::{ModelReport, ModelState, names, stored_time},
    cluster::call,
    daemon::Readiness,
    model::{
        Access, Address, ErrorKind, ListedModel, ModelError, ModelList, Origin, http::RetryConfig,
    },
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    backoff::Backoff,
    pull::{Progress, Pull},
    scrub,
    space::{Limits, MinFree},
    store::Store,
};
use crate::cluster::{follow_config_map, report_part};

/// How soon a file that has gone missing is noticed.
const RECHECK: Duration = Duration::from_secs(5);
const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

pub(crate) struct Follower {
    pub(crate) client: Client,
    pub(crate) node: String,
    pub(crate) namespace: String,
    pub(crate) store: Store,
    pub(crate) host_path: Option<std::path::PathBuf>,
    pub(crate) floor: Option<MinFree>,
    pub(crate) connections: usize,
    pub(crate) patience: RetryConfig,
    pub(crate) scrub_interval: Duration,
}

/// By version.
type Reports = watch::Sender<Option<BTreeMap<String, ModelReport>>>;

impl Follower {
    pub(crate) async fn run(&self, readiness: &Readiness) {
        let (lists, reports) = (watch::Sender::<Option<ModelList>>::default(), Reports::default());
        let config_maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
        follow_config_map(
            config_maps,
            names::MODELS_CONFIG_MAP,
            ModelList::in_config_map,
            lists.clone(),
        );
        let listed =
            |all: &BTreeMap<String, ModelReport>| all.values().cloned().collect::<Vec<_>>();
        tokio::join!(
            self.keep(lists.subscribe(), &reports),
            report_part(&self.client, &self.node, "models", reports.subscribe(), listed, readiness),
            scrub::forever(&self.store, self.scrub_interval)
        );
    }

    async fn keep(&self, mut lists: watch::Receiver<Option<ModelList>>, reports: &Reports) {
        let (mut backoffs, mut holds) = (HashMap::new(), Vec::new());
        loop {
            let list = lists.borrow_and_update().clone();
            if let Some(list) = list {
                let states = self.survey(&list, &backoffs);
                drop(std::mem::replace(
                    &mut holds,
                    list.models
                        .iter()
                        .filter_map(|model| self.store.hold(&model.pin.version()))
                        .collect(),
                ));
                let is_next = |model: &&ListedModel| {
                    states
                        .get(&model.pin.version())
                        .is_some_and(|report| report.state == ModelState::Waiting)
                };
                let next =
                    list.models.iter().find(is_next).filter(|_| list.fetchers.contains(&self.node));
                reports.send_if_modified(|known| known.replace(states.clone()) != Some(states));
                if let Some(model) = next {
                    let version = model.pin.version();
                    // What is fetched so far is kept, so giving way costs little.
                    let gives_way = |new: &Option<ModelList>| {
                        new.as_ref().is_some_and(|new| self.gives_way(model, &list, new))
                    };
                    let outcome = tokio::select! {
                        outcome = self.fetch(model, &list, reports) => outcome,
                        _ = lists.wait_for(gives_way) => continue,
                    };
                    let earlier = backoffs.remove(&version);
                    backoffs.extend(
                        outcome
                            .err()
                            .map(|error| (version, Backoff::after(error, earlier, model, &list))),
                    );
                    continue;
                }
            }
            let due = backoffs
                .values()
                .map(|backoff| backoff.next_try)
                .filter(|at| *at > Instant::now())
                .min();
            drop(
                timeout(
                    due.map_or(RECHECK, |due| RECHECK.min(due - Instant::now())),
                    lists.changed(),
                )
                .await,
            );
        }
    }

    fn gives_way(&self, model: &ListedModel, old: &ModelList, new: &ModelList) -> bool {
        let now = new.models.iter().find(|found| {
            found.pin == model.pin
                && (found.is_needed() || self.store.manifest(&found.pin).is_some())
        });
        let newly_awaited = |found: &&ListedModel| found.awaited && !old.models.contains(found);
        let is_overtaken = now.is_some_and(|now| !now.awaited)
            && new
                .models
                .iter()
                .filter(newly_awaited)
                .any(|found| self.store.manifest(&found.pin).is_none());
        now.is_none() || is_overtaken || !new.fetchers.contains(&self.node)
    }

    /// Also publishes each current version that is whole, which needs no network and so no turn.
    fn survey(
        &self,
        list: &ModelList,
        backoffs: &HashMap<String, Backoff>,
    ) -> BTreeMap<String, ModelReport> {
        let mut states = BTreeMap::new();
        for model in &list.models {
            let (pin, version) = (&model.pin, model.pin.version());
            let manifest = self.store.manifest(pin);
            let total = manifest.as_ref().map_or(0, super::store::Manifest::bytes);
            let is_whole = manifest.as_ref().is_some_and(|manifest| self.store.is_whole(manifest));
            let settled = self.settle(model, is_whole).and(self.require_same_path(list));
            let backoff = backoffs.get(&version).filter(|_| !is_whole);
            let standing = backoff.filter(|backoff| backoff.stands(model, list));
            let error = settled.err().or(standing.map(|backoff| backoff.error.clone()));
            let state = match &error {
                Some(_) => ModelState::Failed,
                None if is_whole => ModelState::Ready,
                // An old version is repaired where it was, and fetched elsewhere only when awaited.
                None if model.is_needed() || manifest.is_some() => ModelState::Waiting,
                None => continue,
            };
            let (reason, message) = error
                .or_else(|| backoff.map(|backoff| backoff.error.clone()))
                .map(|e| (e.kind, e.message))
                .unzip();
            let bytes_done = if is_whole { total } else { 0 };
            let (name, commit) = (pin.name.clone(), pin.commit.clone());
            states.insert(
                version.clone(),
                ModelReport {
                    name,
                    version,
                    commit,
                    state,
                    bytes_done,
                    bytes_total: total,
                    last_progress: None,
                    reason,
                    message,
                },
            );
        }
        states
    }

    fn require_same_path(&self, list: &ModelList) -> Result<(), ModelError> {
        match self.host_path.as_ref().zip(list.path.as_ref()) {
            Some((ours, theirs)) if ours != std::path::Path::new(theirs) => Err(ModelError::new(
                ErrorKind::Invalid,
                format!(
                    "the LatticeCluster's path is {theirs}, but the agent mounts {}; set the chart's modelCache.path",
                    ours.display()
                ),
            )),
            _ => Ok(()),
        }
    }

    fn settle(&self, model: &ListedModel, is_whole: bool) -> Result<(), ModelError> {
        let (store, pin) = (&self.store, &model.pin);
        store.mark_used(pin);
        match (is_whole, store.is_published(pin)) {
            (true, false) if model.current => store.publish(pin),
            (false, true) => store.unpublish(pin),
            _ => Ok(()),
        }
    }

    async fn fetch(
        &self,
        model: &ListedModel,
        list: &ModelList,
        reports: &Reports,
    ) -> Result<(), ModelError> {
        if let Address::Folder(_) = model.pin.address {
            return Err(ModelError::new(
                ErrorKind::NotFound,
                format!(
                    "commit {} has not been imported on this node; run `lattice-agent cache import`",
                    model.pin.commit
                ),
            ));
        }
        let mut access = Access::from_environment();
        if let Some(name) = &model.secret {
            let secret =
                call(Api::<Secret>::namespaced(self.client.clone(), &self.namespace).get(name))
                    .await;
            let kind =
                |is_missing| if is_missing { ErrorKind::NoToken } else { ErrorKind::Unreachable };
            access = access.with_secret(&secret.map_err(|error| {
                ModelError::new(
                    kind(error.is_not_found()),
                    format!("cannot read Secret {name}: {error}"),
                )
            })?);
        }
        let origin = Origin::open(&model.pin.address, &access, self.patience)?;
        let protected = Some(list.models.iter().map(|listed| listed.pin.version()).collect());
        let (limits, progress) =
            (Limits { budget: list.storage, floor: self.floor, protected }, Progress::default());
        let pull = Pull {
            store: &self.store,
            origin: &origin,
            limits: &limits,
            connections: self.connections,
            progress: &progress,
        };
        let show_progress = async {
            loop {
                sleep(PROGRESS_PERIOD / 6).await;
                reports.send_if_modified(|all| {
                    let Some(report) =
                        all.as_mut().and_then(|all| all.get_mut(&model.pin.version()))
                    else {
                        return false;
                    };
                    let before = report.clone();
                    (report.state, report.bytes_done, report.bytes_total) =
                        (ModelState::Fetching, progress.done.get(), progress.total.get());
                    (report.reason, report.message) = (None, None);
                    let moved = *report != before || progress.is_rereading();
                    report.last_progress =
                        moved.then(|| stored_time(Timestamp::now())).or(before.last_progress);
                    moved
                });
                sleep(PROGRESS_PERIOD).await;
            }
        };
        let lock = self.store.lock().await?;
        tracing::info!(model = model.pin.name, commit = model.pin.commit, "fetching");
        tokio::select! {
            fetched = pull.fetch(&model.pin, &lock) => fetched.map(drop),
            never = show_progress => never,
        }
    }
}
