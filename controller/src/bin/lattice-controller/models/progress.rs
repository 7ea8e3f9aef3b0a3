//! How far the nodes are with each model, as a status, as metrics and as their labels.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use lattice_common::{
    api::{FleetModel, ModelReport, ModelSpec, ModelState, names},
    cluster::call,
    metrics::sample,
    model::{ModelList, Pin, node_label},
};
use serde_json::json;

use super::Catalogue;
use crate::{
    context::{Context, MOST_WRITES, concurrently, patch_params},
    nodes::{Fleet, Known},
};

/// `None` for a node that runs no cache, or whose report no longer holds.
pub(super) fn reports(known: &Known) -> Option<&[ModelReport]> {
    known.member().current_report(&known.standing)?.models.as_deref()
}

pub(super) fn across_fleet(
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

pub(super) fn export(context: &Context<'_>, fleet: &Fleet, catalogue: &Catalogue) {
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
pub(super) async fn label_nodes(context: &Context<'_>, fleet: &Fleet, list: &ModelList) {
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
    let (api, params) = (&Api::<Node>::all(context.client.clone()), &patch_params());
    let write = async |(name, labels)| {
        let patched =
            call(api.patch(name, params, &Patch::Merge(json!({"metadata": {"labels": labels}}))))
                .await;
        context.note("a Node", name, patched.map(|node| context.world.nodes.wrote(node)));
    };
    concurrently(changes.take(MOST_WRITES).map(write)).await;
}
