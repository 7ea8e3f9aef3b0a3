//! How far the nodes are with each model, and which labels that earns them.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use lattice_common::{
    api::{FleetModel, ModelReport, ModelState, first_paths, names},
    model::{Pin, VersionRecord, node_label},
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

/// `only_on` names the nodes that are to have it, unless all are.
pub(crate) fn across_fleet(
    fleet: &Fleet,
    name: &str,
    record: Option<&VersionRecord>,
    problem: Option<&String>,
    only_on: Option<&Vec<String>>,
    storage: Option<u64>,
) -> FleetModel {
    let pin = record.map(|record| &record.model.pin);
    let listing = record.and_then(|record| record.listing.as_ref());
    let version = pin.map(Pin::version);
    let states = || of_version(fleet, version.as_deref());
    let ready =
        || states().map(|(_, model)| model).filter(|model| model.state == ModelState::Ready);
    let failure = || {
        states().find_map(|(node, model)| {
            Some(format!("{} on {node}: {}", model.reason?, model.message.as_ref()?))
        })
    };
    let no_room = || {
        let mut lacking = states().filter(|(_, model)| model.state != ModelState::Ready);
        lacking.find_map(|(node, _)| cannot_fit(listing?.bytes, storage, fleet.get(node)?))
    };
    // A copy that an earlier release cached can be without more.
    let left_out = ready().map(|model| &model.left_out).max_by_key(|paths| paths.len());
    let listed_out = || listing.map(|listing| first_paths(&listing.left_out));
    let ready_nodes = ready().count();
    FleetModel {
        name: name.to_owned(),
        commit: pin.map(|pin| pin.commit.clone()),
        ready_nodes,
        nodes: only_on.map_or_else(|| reports(fleet).count(), |only| only.len().max(ready_nodes)),
        message: problem.cloned().or_else(failure).or_else(no_room).unwrap_or_default(),
        bytes: listing.map(|listing| listing.bytes),
        left_out: left_out
            .filter(|paths| !paths.is_empty())
            .cloned()
            .or_else(listed_out)
            .unwrap_or_default(),
    }
}

/// Why no eviction would make room for it on the node.
fn cannot_fit(bytes: u64, storage: Option<u64>, node: &FleetNode) -> Option<String> {
    let too_small = |room: u64, what: &str| {
        (bytes > room).then(|| format!("it cannot fit: it needs {bytes} bytes, and {what} {room}"))
    };
    let disk = node.member().report.and_then(|report| report.cache.as_ref()?.disk.as_ref());
    storage.and_then(|storage| too_small(storage, "modelCache.storage is")).or_else(|| {
        let room = disk?.total_bytes.saturating_sub(disk?.min_free_bytes);
        too_small(room, &format!("the cache's disk on {} may hold", node.name()))
    })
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
