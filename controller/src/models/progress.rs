//! How far the nodes are with each model, and which labels that earns them.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use lattice_common::{
    api::{FleetModel, ModelReport, ModelState, names},
    model::{Pin, node_label},
};

use crate::fleet::{Fleet, FleetNode};

/// Each node that runs a cache and whose report still holds, with its models.
pub(crate) fn reports(fleet: &Fleet) -> impl Iterator<Item = (&str, &[ModelReport])> {
    fleet.nodes.iter().filter_map(|node| {
        Some((node.name(), node.member().current_report(&node.standing)?.models.as_deref()?))
    })
}

/// Each node that reports on this version.
pub(crate) fn of_version<'a>(
    fleet: &'a Fleet,
    version: Option<&'a str>,
) -> impl Iterator<Item = (&'a str, &'a ModelReport)> {
    reports(fleet).filter_map(move |(node, models)| {
        Some((node, models.iter().find(|model| Some(model.version.as_str()) == version)?))
    })
}

pub(crate) fn across_fleet(
    fleet: &Fleet,
    name: &str,
    pin: Option<&Pin>,
    problem: Option<&String>,
) -> FleetModel {
    let version = pin.map(Pin::version);
    let states = || of_version(fleet, version.as_deref());
    let failure = || {
        states().find_map(|(node, model)| {
            Some(format!("{} on {node}: {}", model.reason?, model.message.as_ref()?))
        })
    };
    FleetModel {
        name: name.to_owned(),
        commit: pin.map(|pin| pin.commit.clone()),
        ready_nodes: states().filter(|(_, model)| model.state == ModelState::Ready).count(),
        nodes: reports(fleet).count(),
        message: problem.cloned().or_else(failure).unwrap_or_default(),
    }
}

/// The labels to set and to remove. Only `listed` versions get one, since only those are safe from eviction.
pub(crate) fn label_changes(
    node: &FleetNode,
    listed: &BTreeSet<String>,
) -> BTreeMap<String, Option<&'static str>> {
    let Some(report) = node.member().report else { return BTreeMap::new() };
    let ready = report
        .models
        .iter()
        .flatten()
        .filter(|model| model.state == ModelState::Ready && listed.contains(&model.version));
    let wanted: BTreeSet<_> = ready.map(|model| node_label(&model.version)).collect();
    let keys = node.node.labels().keys();
    let present: BTreeSet<_> =
        keys.filter(|key| key.starts_with(names::MODEL_LABEL_PREFIX)).cloned().collect();
    wanted
        .symmetric_difference(&present)
        .map(|key| (key.clone(), wanted.contains(key).then_some("true")))
        .collect()
}
