//! The model cache: pinning each revision once, telling agents what to keep and whose turn it is to
//! fetch, and labelling the nodes that have a version.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use lattice_common::{
    api::{FleetModel, ModelCache, ModelReport, ModelSource, ModelSpec, ModelState, names},
    cluster::call,
    duration::{after, between},
    metrics::sample,
    model::{
        Access, Address, ErrorKind, ListedModel, ModelError, ModelList, Origin, Pin, Selection,
        http::Patience, is_hex, node_label,
    },
};
use lattice_controller::compile::Workload;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    context::{Context, MANAGER, MOST_WRITES, concurrently, named},
    nodes::{Fleet, Known},
    platform::cluster_in_force,
};

/// A node that shows no progress for this long loses its turn, for as long again.
const IDLE_TURN: Duration = Duration::from_mins(2);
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
    /// When each node was given its turn, or when one that wasted it may have another.
    turns: HashMap<String, Timestamp>,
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

/// `None` for a node that runs no cache, or whose report no longer holds.
fn reports(known: &Known) -> Option<&[ModelReport]> {
    known.member().report.filter(|_| known.standing.is_heard())?.models.as_deref()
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
            fetchers: self.fetchers(fleet, &earlier.fetchers, &cache, now),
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
        if let Some(before) = before.filter(|before| {
            before.pin == Pin { commit: before.pin.commit.clone(), ..wanted.clone() }
        }) {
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

    /// Nodes keep their turn while they get on; free turns go to those that wait.
    fn fetchers(
        &mut self,
        fleet: &Fleet,
        earlier: &[String],
        cache: &ModelCache,
        now: Timestamp,
    ) -> Vec<String> {
        let (mut kept, mut waiting, mut turns) = (Vec::new(), Vec::new(), HashMap::new());
        for (name, models) in fleet
            .nodes
            .iter()
            .filter_map(|known| Some((known.member().name().to_owned(), reports(known)?)))
        {
            if !models
                .iter()
                .any(|model| matches!(model.state, ModelState::Waiting | ModelState::Fetching))
            {
                continue;
            }
            let since = self.turns.get(&name).copied().unwrap_or(now);
            let active = models
                .iter()
                .filter_map(|model| model.last_progress.as_ref())
                .map(|time| time.0)
                .fold(since, Timestamp::max);
            match (earlier.contains(&name), between(active, now) < IDLE_TURN) {
                (true, true) => kept.push((name, active)),
                (true, false) => drop(turns.insert(name, after(now, IDLE_TURN))),
                (false, _) if since > now => drop(turns.insert(name, since)),
                (false, _) => waiting.push((name, now)),
            }
        }
        let granted: Vec<_> =
            kept.into_iter().chain(waiting).take(cache.max_concurrent_nodes as usize).collect();
        turns.extend(granted.iter().cloned());
        self.turns = turns;
        granted.into_iter().map(|(name, _)| name).collect::<BTreeSet<_>>().into_iter().collect()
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

fn across_fleet(
    fleet: &Fleet,
    spec: &ModelSpec,
    list: &ModelList,
    problem: Option<&String>,
) -> FleetModel {
    let pin = list
        .models
        .iter()
        .find(|listed| listed.current && listed.pin.name == spec.name)
        .map(|listed| &listed.pin);
    let (version, nodes) = (pin.map(Pin::version), || {
        fleet.nodes.iter().filter_map(|known| Some((known.member().name(), reports(known)?)))
    });
    let states = || {
        nodes().filter_map(|(node, models)| {
            Some((node, models.iter().find(|model| Some(&model.version) == version.as_ref())?))
        })
    };
    let failure = || {
        states().find_map(|(node, model)| {
            Some(format!("{} on {node}: {}", model.reason?, model.message.as_ref()?))
        })
    };
    FleetModel {
        name: spec.name.clone(),
        commit: pin.map(|pin| pin.commit.clone()),
        ready_nodes: states().filter(|(_, model)| model.state == ModelState::Ready).count(),
        nodes: nodes().count(),
        message: problem.cloned().or_else(failure).unwrap_or_default(),
    }
}

fn export(context: &Context<'_>, fleet: &Fleet, catalogue: &Catalogue) {
    use ModelState::{Failed, Fetching, Ready, Waiting};
    let metrics = context.metrics;
    metrics.forget_models();
    for FleetModel { name, commit, .. } in &catalogue.fleet {
        metrics.model_pinned.with_label_values(&[name]).set(u8::from(commit.is_some()).into());
        let on_nodes: Vec<_> = fleet
            .nodes
            .iter()
            .filter_map(reports)
            .flatten()
            .filter(|model| catalogue.versions.get(name) == Some(&model.version))
            .collect();
        for (state, label) in
            [(Waiting, "waiting"), (Fetching, "fetching"), (Ready, "ready"), (Failed, "failed")]
        {
            metrics
                .model_nodes
                .with_label_values(&[name, label])
                .set(sample(on_nodes.iter().filter(|model| model.state == state).count()));
        }
        #[allow(clippy::cast_precision_loss, reason = "a sample is a float")]
        metrics
            .model_bytes
            .with_label_values(&[name])
            .set(on_nodes.iter().map(|model| model.bytes_done as f64).sum());
    }
}

/// Only listed versions get a label, since only those are safe from eviction.
async fn label_nodes(context: &Context<'_>, fleet: &Fleet, list: &ModelList) {
    let listed: BTreeSet<_> = list.models.iter().map(|listed| listed.pin.version()).collect();
    let changes =
        fleet.nodes.iter().filter(|_| !context.options.observe_only).filter_map(|known| {
            let member = known.member();
            let ready = member.report?.models.iter().flatten().filter(|model| {
                model.state == ModelState::Ready && listed.contains(&model.version)
            });
            let wanted: BTreeSet<_> = ready.map(|model| node_label(&model.version)).collect();
            let present: BTreeSet<_> = member
                .node
                .labels()
                .keys()
                .filter(|key| key.starts_with(names::MODEL_LABEL_PREFIX))
                .cloned()
                .collect();
            let labels: BTreeMap<_, _> = wanted
                .symmetric_difference(&present)
                .map(|key| (key.clone(), wanted.contains(key).then_some("true")))
                .collect();
            (!labels.is_empty()).then(|| (member.name(), labels))
        });
    let (api, params) = (
        &Api::<Node>::all(context.client.clone()),
        &PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() },
    );
    let write = async |(name, labels)| {
        let patched =
            call(api.patch(name, params, &Patch::Merge(json!({"metadata": {"labels": labels}}))))
                .await;
        context.note("a Node", name, patched.map(|node| context.world.nodes.wrote(node)));
    };
    concurrently(changes.take(MOST_WRITES).map(write)).await;
}
