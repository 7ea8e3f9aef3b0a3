//! The model cache: pinning each revision once, telling agents what to keep and whose turn it is to
//! fetch, and labelling the nodes that have a version.

mod progress;
mod turns;

use progress::{across_fleet, export, label_nodes};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{FleetModel, ModelCache, ModelSource, ModelSpec, names},
    duration::{after, between},
    model::{
        Access, Address, ErrorKind, ListedModel, ModelError, ModelList, Origin, Pin, Selection,
        http::Patience, is_hex,
    },
};
use lattice_controller::compile::Workload;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    context::{Context, named},
    nodes::Fleet,
    platform::cluster_in_force,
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

/// An unpinned model, with the version of the Secret that it is asked for with.
type Request = (Pin, Option<String>);

#[derive(Default)]
pub(crate) struct Models {
    pub(crate) catalogue: Catalogue,
    last_pass: Option<(Timestamp, u64)>,
    resolving: JoinSet<(Request, Result<String, ModelError>)>,
    /// By name: the latest request, and once it has ended, its result and when to ask again.
    requests: HashMap<String, (Request, Option<Resolved>)>,
    turns: turns::Turns,
}

type Resolved = (Result<String, ModelError>, Timestamp);

fn unpinned(spec: &ModelSpec) -> Pin {
    let address = match spec.source {
        ModelSource::HuggingFace => Address::Hub(spec.name.clone()),
        ModelSource::Imported => Address::Folder(spec.name.clone().into()),
        ModelSource::S3 => Address::S3(spec.uri.clone().unwrap_or_default()),
    };
    let selection = Selection { include: spec.include.clone(), exclude: spec.exclude.clone() };
    Pin {
        name: spec.name.clone(),
        address,
        revision: spec.revision.clone().unwrap_or_else(|| "main".to_owned()),
        commit: String::new(),
        selection,
    }
}

impl Models {
    pub(crate) async fn pass(&mut self, context: &Context<'_>, fleet: &Fleet) {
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
        while let Some(Some(Ok((request, result)))) = self.resolving.join_next().now_or_never() {
            let wait = if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Unreachable) {
                30
            } else {
                600
            };
            if let Some((_, outcome)) =
                self.requests.get_mut(&request.0.name).filter(|(latest, _)| *latest == request)
            {
                *outcome = Some((result, after(now, Duration::from_secs(wait))));
            }
        }
        let earlier = stored.and_then(|map| ModelList::in_config_map(&map)).unwrap_or_default();
        let (cache, mut problems, mut models) =
            (cache.unwrap_or_default(), BTreeMap::new(), Vec::<ListedModel>::new());
        self.requests.retain(|name, _| cache.models.iter().any(|spec| spec.name == *name));
        for spec in &cache.models {
            if models.iter().any(|listed| listed.pin.name == spec.name) {
                continue;
            }
            let before =
                earlier.models.iter().find(|listed| listed.current && listed.pin.name == spec.name);
            // Until a new revision is pinned, the one before stays.
            let pin = self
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
        let (used, awaited) = demand(context, &cache, &versions);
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

    /// The list that we published is the record of what was pinned, so a restart pins nothing again.
    fn pin(
        &mut self,
        context: &Context<'_>,
        spec: &ModelSpec,
        before: Option<&ListedModel>,
    ) -> Result<Pin, String> {
        let wanted = unpinned(spec);
        if let Some(before) = before.filter(|before| before.pin.answers(&wanted)) {
            return Ok(before.pin.clone());
        }
        if spec.source != ModelSource::S3 && is_hex(&wanted.revision, 40) {
            return Ok(Pin { commit: wanted.revision.clone(), ..wanted });
        }
        let (mut access, mut request) = (Access::from_environment(), (wanted, None));
        if let Some(name) = &spec.secret_ref {
            let namespace = &context.options.namespace;
            let secret = context
                .world
                .secrets
                .get(namespace, name)
                .ok_or_else(|| format!("its Secret {namespace}/{name} was not found"))?;
            (access, request.1) = (access.with_secret(&secret), secret.resource_version());
        }
        match self
            .requests
            .get(&spec.name)
            .filter(|(latest, _)| *latest == request)
            .map(|(_, outcome)| outcome)
        {
            Some(Some((Ok(commit), _))) => return Ok(Pin { commit: commit.clone(), ..request.0 }),
            Some(Some((Err(error), next_try))) if *next_try > context.now => {
                return Err(format!("{}: {error}", error.kind));
            }
            Some(None) => {}
            _ => {
                self.requests.insert(spec.name.clone(), (request.clone(), None));
                self.resolving.spawn_local(async move {
                    let resolve = async {
                        Origin::open(&request.0.address, &access, Patience::default())?
                            .resolve(&request.0.revision)
                            .await
                    };
                    let result = resolve.await;
                    (request, result)
                });
            }
        }
        Err("its revision is being pinned".to_owned())
    }
}

/// The versions that workloads or their pods hold on to, and those that a workload waits for.
fn demand(
    context: &Context<'_>,
    cache: &ModelCache,
    current: &BTreeMap<String, String>,
) -> (BTreeSet<String>, BTreeSet<String>) {
    let (world, mut used, mut awaited) = (context.world, BTreeSet::new(), BTreeSet::new());
    let mut note = |workload: Workload<'_>,
                    recorded: Option<&lattice_common::api::Backends>,
                    is_waiting: bool| {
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
    for entry in world.jobs.all().iter().filter(|entry| !entry.job.phase().is_finished()) {
        let job = &entry.job;
        note(
            Workload::from(job),
            job.status.as_ref().and_then(|status| status.backends.as_ref()),
            job.phase() != lattice_common::api::JobPhase::Running,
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
