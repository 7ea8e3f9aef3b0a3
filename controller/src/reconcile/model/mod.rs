//! The model cache: pinning each revision once, telling agents what to keep and who may download, and
//! labelling the nodes that have a version.

mod certificate;
mod lookups;
mod peers;
mod pins;
mod records;
mod users;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{ModelCache, ModelCommit, ModelState, names},
    duration::{self, between},
    metrics::sample,
    model::{CacheOrders, ListedModel, ModelList},
};
use serde_json::json;

use super::{
    Context,
    candidate::QueuePolicy,
    context::{named, object},
};
use crate::{
    cache::{JobIndex, Watched},
    fleet::Fleet,
    models::{
        ModelVersions,
        demand::{self, Demand, MOST_ON_DEMAND, User},
        list, progress,
        slots::DownloadSlots,
    },
    writer::{Change, Priority},
};

const LEAST_GAP: Duration = Duration::from_millis(250);
const KEEP_UNUSED: Duration = Duration::from_hours(168);

#[derive(Default)]
pub(crate) struct ModelReconciler {
    versions: ModelVersions,
    /// With the version of the LatticeClusters then.
    last_pass: Option<(Timestamp, u64)>,
    commits: lookups::Lookups<String>,
    records: records::Records,
    peers: peers::Peers,
    slots: DownloadSlots,
}

impl ModelReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
        policy: &QueuePolicy,
    ) -> &ModelVersions {
        let version = context.cache.clusters.version();
        let is_recent = self
            .last_pass
            .is_some_and(|(at, seen)| seen == version && between(at, context.now) < LEAST_GAP);
        let cluster = context.cache.cluster_in_force();
        let settings = cluster.as_ref().and_then(|cluster| cluster.spec.gpu.model_cache.as_ref());
        let stored = context.own_config_map(names::MODELS_CONFIG_MAP);
        if is_recent || (settings.is_none() && stored.is_none()) {
            return &self.versions;
        }
        self.last_pass = Some((context.now, version));
        let (has_settings, settings) = (settings.is_some(), &settings.cloned().unwrap_or_default());
        let earlier = stored.and_then(|map| ModelList::in_config_map(&map)).unwrap_or_default();
        let services = context.cache.services.all();
        let users = users::all(jobs, &services, settings);
        let (mut orders, problems) = self.orders(context, fleet, &users, settings, &earlier);
        let (listed, turns) = (&orders.list.models, settings.max_concurrent_nodes as usize);
        // Pins outlast a LatticeCluster that is deleted and applied again.
        if cluster.is_some() {
            let on_demand = |version: &str| orders.on_demand.contains_key(version);
            self.records.follow(context, listed, on_demand, keep_unused(settings));
        }
        if has_settings {
            let levels = policy.or_default().levels();
            self.peers.reconcile(context, fleet, levels, listed, &mut self.records, turns);
        }
        self.records.publish(context);
        orders.list.fetchers = self.fetchers(fleet, &earlier.fetchers, turns, context.now);
        context.publish(
            named(names::MODELS_CONFIG_MAP),
            names::MODELS_KEY,
            json!(orders).to_string(),
        );
        self.versions = self.summarise(fleet, settings, &orders, problems);
        export(context, fleet, &self.versions);
        if !context.options.observe_only {
            label_nodes(context, fleet, &orders.list);
        }
        &self.versions
    }

    /// With no fetchers yet. Also returns why any model has no new pin.
    fn orders(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        users: &[User<'_>],
        settings: &ModelCache,
        published: &ModelList,
    ) -> (CacheOrders, BTreeMap<String, String>) {
        let earlier: Vec<_> =
            published.models.iter().chain(self.records.models(context)).cloned().collect();
        let is_listed = |name: &str| published.models.iter().any(|model| model.pin.name == name);
        let (allowed, surplus) = demand::allowed(users, settings, is_listed);
        let specs = [&settings.models[..], &allowed].concat();
        self.commits.collect(context.now, |name| specs.iter().any(|spec| spec.name == name));
        let (models, mut problems) = list::current(&specs, &earlier, |spec, before| {
            pins::pin(&mut self.commits, context, spec, before)
        });
        let too_many = format!(
            "workloads name {MOST_ON_DEMAND} other unlisted models already; ask the operator to list it"
        );
        problems.extend(surplus.into_iter().map(|name| (name, too_many.clone())));

        let nodes = progress::reports(fleet).filter_map(|(name, _)| Some(&*fleet.get(name)?.node));
        let nodes: Vec<_> = nodes.collect();
        let on_demand =
            models.iter().map(|model| &model.pin).filter(|pin| settings.allows(&pin.name));
        let on_demand = on_demand
            .map(|pin| (pin.version(), demand::nodes_for(&pin.name, users, settings, &nodes)))
            .collect();
        let mut demand = Demand::of(users, settings, &current_versions(&models));
        demand.used.extend(context.index.pods.live().flat_map(|pod| pod.models.iter().cloned()));
        let mut models = list::with_retained(models, &earlier, settings, &demand);
        for listed in &mut models {
            let secret = listed
                .secret
                .as_ref()
                .and_then(|name| context.cache.secrets.get(&context.options.namespace, name));
            listed.secret_version = secret.and_then(|secret| secret.resource_version());
        }
        let storage = settings.storage.as_ref().and_then(|size| size.whole().ok());
        let list = ModelList {
            storage: storage.map(i64::unsigned_abs),
            path: Some(settings.path.clone()),
            fetchers: Vec::new(),
            models,
        };
        let keep_unused_seconds = Some(keep_unused(settings).as_secs());
        (CacheOrders { list, on_demand, keep_unused_seconds }, problems)
    }

    fn fetchers(
        &mut self,
        fleet: &Fleet,
        holders: &[String],
        turns: usize,
        now: Timestamp,
    ) -> Vec<String> {
        let peers = &self.peers;
        let wishes = progress::reports(fleet).filter_map(|(name, models)| {
            let node = fleet.get(name)?;
            Some((
                name,
                models.iter().filter(|model| peers.leaves_to_source(node, model)).collect(),
            ))
        });
        self.slots.assign(wishes, holders, turns.saturating_sub(peers.fetching_seeds(fleet)), now)
    }

    fn summarise(
        &self,
        fleet: &Fleet,
        settings: &ModelCache,
        orders: &CacheOrders,
        mut problems: BTreeMap<String, String>,
    ) -> ModelVersions {
        let current = current_versions(&orders.list.models);
        let unlisted = current.keys().chain(problems.keys()).filter(|name| settings.allows(name));
        let names =
            settings.models.iter().map(|spec| &spec.name).chain(unlisted.take(2 * MOST_ON_DEMAND));
        let across_fleet = |name: &String| {
            let version = current.get(name);
            let record = version.and_then(|version| self.records.get(version));
            let only_on = version.and_then(|version| orders.on_demand.get(version)?.as_ref());
            let storage = orders.list.storage;
            progress::across_fleet(fleet, name, record, problems.get(name), only_on, storage)
        };
        let progress = names.map(across_fleet).collect();
        let pins = orders.list.models.iter().filter(|model| model.current).map(|model| &model.pin);
        let commits = pins.map(|pin| {
            (
                pin.version(),
                ModelCommit { commit: pin.commit.clone(), revision: pin.revision.clone() },
            )
        });
        problems.retain(|name, _| !current.contains_key(name));
        ModelVersions { commits: commits.collect(), current, unpinned: problems, progress }
    }
}

fn keep_unused(settings: &ModelCache) -> Duration {
    let given = settings.keep_unused.as_deref().and_then(|text| duration::parse(text).ok());
    given.unwrap_or(KEEP_UNUSED)
}

/// By name.
fn current_versions(models: &[ListedModel]) -> BTreeMap<String, String> {
    let current = models.iter().filter(|model| model.current);
    current.map(|model| (model.pin.name.clone(), model.pin.version())).collect()
}

fn label_nodes(context: &Context<'_>, fleet: &Fleet, list: &ModelList) {
    let listed = list.models.iter().map(|listed| listed.pin.version()).collect();
    for node in &fleet.nodes {
        let labels = progress::label_changes(node, &listed);
        if labels.is_empty() {
            continue;
        }
        let object = object(context.cache.nodes.kind, &*node.node);
        context.writes.submit(object.target().write("models", Priority::Work), || {
            let notice = format!("changed its models' labels: {}", json!(labels));
            Change::of([object.patch(json!({"metadata": {"labels": labels}}))]).noting(notice)
        });
    }
}

fn export(context: &Context<'_>, fleet: &Fleet, versions: &ModelVersions) {
    use ModelState::{Failed, Fetching, Ready, Waiting};
    let metrics = context.metrics;
    metrics.forget_models();
    for model in &versions.progress {
        let name = &model.name;
        metrics
            .model_pinned
            .with_label_values(&[name])
            .set(u8::from(model.commit.is_some()).into());
        let version = versions.current.get(name).map(String::as_str);
        let reports: Vec<_> =
            progress::of_version(fleet, version).map(|(_, report)| report).collect();
        for (state, label) in
            [(Waiting, "waiting"), (Fetching, "fetching"), (Ready, "ready"), (Failed, "failed")]
        {
            let nodes = reports.iter().filter(|report| report.state == state).count();
            metrics.model_nodes.with_label_values(&[name, label]).set(sample(nodes));
        }
        #[allow(clippy::cast_precision_loss, reason = "a sample is a float")]
        metrics
            .model_bytes
            .with_label_values(&[name])
            .set(reports.iter().map(|report| report.bytes_done as f64).sum());
    }
}
