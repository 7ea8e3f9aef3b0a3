//! The model cache: pinning each revision once, telling agents what to keep and whose turn it is to
//! fetch, and labelling the nodes that have a version.

mod pins;
mod progress;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{Backends, FleetModel, JobPhase, ModelCache, names},
    duration::between,
    model::{ListedModel, ModelList},
};
use lattice_controller::compile::Workload;
use progress::{across_fleet, export, label_nodes};
use serde_json::json;

use crate::{
    context::{Context, named},
    nodes::Fleet,
    platform::cluster_in_force,
    roster::Roster,
};

const LEAST_GAP: Duration = Duration::from_millis(250);

/// What workloads are compiled with, and what the LatticeCluster's status says.
#[derive(Default)]
pub(crate) struct Catalogue {
    pub(crate) versions: BTreeMap<String, String>,
    /// Listed models that have no version, and why.
    pub(crate) unpinned: BTreeMap<String, String>,
    pub(crate) fleet: Vec<FleetModel>,
}

#[derive(Default)]
pub(crate) struct Models {
    pub(crate) catalogue: Catalogue,
    last_pass: Option<(Timestamp, u64)>,
    pins: pins::Pins,
    turns: turns::Turns,
}

impl Models {
    pub(crate) async fn pass(&mut self, context: &Context<'_>, fleet: &Fleet, roster: &Roster) {
        let (world, now) = (context.world, context.now);
        let cache =
            cluster_in_force(world).and_then(|cluster| cluster.spec.gpu.model_cache.clone());
        let stored = world.config_maps.get(&context.options.namespace, names::MODELS_CONFIG_MAP);
        let is_recent = self
            .last_pass
            .is_some_and(|(at, of)| of == world.clusters.version() && between(at, now) < LEAST_GAP);
        if is_recent || (cache.is_none() && stored.is_none()) {
            return;
        }
        self.last_pass = Some((now, world.clusters.version()));
        let earlier = stored.and_then(|map| ModelList::in_config_map(&map)).unwrap_or_default();
        let (cache, mut problems, mut models) =
            (cache.unwrap_or_default(), BTreeMap::new(), Vec::<ListedModel>::new());
        self.pins.collect(&cache, now);
        for spec in &cache.models {
            if models.iter().any(|listed| listed.pin.name == spec.name) {
                continue;
            }
            let before =
                earlier.models.iter().find(|listed| listed.current && listed.pin.name == spec.name);
            // Until a new revision is pinned, the one before stays.
            let pin = self
                .pins
                .pin(context, spec, before)
                .map_err(|why| problems.insert(spec.name.clone(), why))
                .ok()
                .or(before.map(|listed| listed.pin.clone()));
            models.extend(pin.map(|pin| ListedModel {
                pin,
                current: true,
                awaited: false,
                secret: spec.secret_ref.clone(),
                secret_version: None,
                namespaces: spec.namespaces.clone(),
            }));
        }
        let versions: BTreeMap<_, _> =
            models.iter().map(|listed| (listed.pin.name.clone(), listed.pin.version())).collect();
        let (used, awaited) = demand(context, roster, &cache, &versions);
        let is_retained = |listed: &&ListedModel| {
            used.contains(&listed.pin.version())
                && versions.get(&listed.pin.name) != Some(&listed.pin.version())
        };
        models.extend(
            earlier
                .models
                .iter()
                .filter(is_retained)
                .map(|listed| ListedModel { current: false, ..listed.clone() }),
        );
        for listed in &mut models {
            // A limit holds for earlier versions too.
            if let Some(spec) = cache.models.iter().find(|spec| spec.name == listed.pin.name) {
                listed.namespaces.clone_from(&spec.namespaces);
            }
            listed.awaited = awaited.contains(&listed.pin.version());
            listed.secret_version = listed.secret.as_ref().and_then(|name| {
                world.secrets.get(&context.options.namespace, name)?.resource_version()
            });
        }
        models.sort_by_key(|listed| !listed.awaited);

        let storage =
            cache.storage.as_ref().and_then(|size| size.whole().ok()).map(i64::unsigned_abs);
        let list = ModelList {
            storage,
            path: Some(cache.path.clone()),
            fetchers: self.turns.fetchers(fleet, &earlier.fetchers, &cache, now),
            models,
        };
        context
            .publish(named(names::MODELS_CONFIG_MAP), names::MODELS_KEY, json!(list).to_string())
            .await;
        let progress = cache
            .models
            .iter()
            .map(|spec| across_fleet(fleet, spec, &list, problems.get(&spec.name)))
            .collect();
        problems.retain(|name, _| !versions.contains_key(name));
        self.catalogue = Catalogue { versions, unpinned: problems, fleet: progress };
        export(context, fleet, &self.catalogue);
        label_nodes(context, fleet, &list).await;
    }
}

/// The versions that workloads or their pods hold on to, and those that a workload waits for.
fn demand(
    context: &Context<'_>,
    roster: &Roster,
    cache: &ModelCache,
    current: &BTreeMap<String, String>,
) -> (BTreeSet<String>, BTreeSet<String>) {
    let (world, mut used, mut awaited) = (context.world, BTreeSet::new(), BTreeSet::new());
    let mut note = |workload: Workload<'_>, recorded: Option<&Backends>, is_waiting: bool| {
        let newest = || {
            workload
                .needed_models(Some(cache))
                .filter_map(|name| current.get(name))
                .cloned()
                .collect()
        };
        let versions: Vec<_> =
            recorded.map_or_else(newest, |backends| backends.models.values().cloned().collect());
        awaited.extend(versions.iter().filter(|_| is_waiting).cloned());
        used.extend(versions);
    };
    for entry in roster.unfinished() {
        let job = &entry.job;
        note(
            Workload::from(job),
            job.status.as_ref().and_then(|status| status.backends.as_ref()),
            job.phase() != JobPhase::Running,
        );
    }
    for service in world.services.all() {
        let status = service.status.as_ref();
        note(
            Workload::from(&*service),
            status.and_then(|status| status.backends.as_ref()),
            status.is_none_or(|status| status.ready_replicas < status.replicas),
        );
    }
    used.extend(
        world.pods.all().iter().filter(|pod| !pod.has_ended()).flat_map(|pod| pod.models.clone()),
    );
    (used, awaited)
}
