//! The model cache: pinning each revision once, telling agents what to keep and who may download, and
//! labelling the nodes that have a version.

mod pins;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{JobPhase, ModelCache, ModelState, names},
    duration::between,
    metrics::sample,
    model::ModelList,
};
use serde_json::json;

use super::{
    Context,
    context::{named, object},
};
use crate::{
    cache::{JobIndex, Watched},
    compile::Workload,
    fleet::Fleet,
    models::{
        ModelVersions,
        list::{self, Demand},
        progress,
        slots::DownloadSlots,
    },
    writer::{Change, Priority},
};

const LEAST_GAP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct ModelReconciler {
    versions: ModelVersions,
    /// With the version of the LatticeClusters then.
    last_pass: Option<(Timestamp, u64)>,
    pins: pins::Pins,
    slots: DownloadSlots,
}

impl ModelReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
    ) -> &ModelVersions {
        let version = context.cache.clusters.version();
        let is_recent = self
            .last_pass
            .is_some_and(|(at, seen)| seen == version && between(at, context.now) < LEAST_GAP);
        let settings = context
            .cache
            .cluster_in_force()
            .and_then(|cluster| cluster.spec.gpu.model_cache.clone());
        let stored = context.own_config_map(names::MODELS_CONFIG_MAP);
        if !is_recent && (settings.is_some() || stored.is_some()) {
            self.last_pass = Some((context.now, version));
            let earlier = stored.and_then(|map| ModelList::in_config_map(&map)).unwrap_or_default();
            self.update(context, fleet, jobs, &settings.unwrap_or_default(), &earlier);
        }
        &self.versions
    }

    fn update(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
        settings: &ModelCache,
        earlier: &ModelList,
    ) {
        self.pins.collect(settings, context.now);
        let (models, mut problems) = list::current(settings, &earlier.models, |spec, before| {
            self.pins.pin(context, spec, before)
        });
        let current: BTreeMap<_, _> =
            models.iter().map(|listed| (listed.pin.name.clone(), listed.pin.version())).collect();
        let across_fleet = settings.models.iter().map(|spec| {
            let pin = models.iter().map(|listed| &listed.pin).find(|pin| pin.name == spec.name);
            progress::across_fleet(fleet, &spec.name, pin, problems.get(&spec.name))
        });
        let across_fleet = across_fleet.collect();

        let mut models = list::with_retained(
            models,
            &earlier.models,
            settings,
            &demand(context, jobs, settings, &current),
        );
        for listed in &mut models {
            let secret = listed
                .secret
                .as_ref()
                .and_then(|name| context.cache.secrets.get(&context.options.namespace, name));
            listed.secret_version = secret.and_then(|secret| secret.resource_version());
        }
        let list = ModelList {
            storage: settings
                .storage
                .as_ref()
                .and_then(|size| size.whole().ok())
                .map(i64::unsigned_abs),
            path: Some(settings.path.clone()),
            fetchers: self.slots.assign(
                progress::reports(fleet),
                &earlier.fetchers,
                settings.max_concurrent_nodes as usize,
                context.now,
            ),
            models,
        };
        context.publish(
            named(names::MODELS_CONFIG_MAP),
            names::MODELS_KEY,
            json!(list).to_string(),
        );
        problems.retain(|name, _| !current.contains_key(name));
        self.versions = ModelVersions { current, unpinned: problems, progress: across_fleet };
        export(context, fleet, &self.versions);
        if !context.options.observe_only {
            label_nodes(context, fleet, &list);
        }
    }
}

fn demand(
    context: &Context<'_>,
    jobs: &JobIndex,
    settings: &ModelCache,
    current: &BTreeMap<String, String>,
) -> Demand {
    let mut demand = Demand::default();
    for job in jobs.iter().map(|info| &**info.job) {
        let started_with = job.status.as_ref().and_then(|status| status.backends.as_ref());
        demand.add(
            &Workload::from(job),
            started_with,
            job.phase() != JobPhase::Running,
            settings,
            current,
        );
    }
    for service in context.cache.services.all() {
        let status = service.status.as_ref();
        let is_waiting = status.is_none_or(|status| status.ready_replicas < status.replicas);
        let started_with = status.and_then(|status| status.backends.as_ref());
        demand.add(&Workload::from(&**service), started_with, is_waiting, settings, current);
    }
    demand.used.extend(context.index.pods.live().flat_map(|pod| pod.models.iter().cloned()));
    demand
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
