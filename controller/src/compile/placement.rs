//! The nodes that a pod may use, as its affinity.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    PreferredSchedulingTerm,
};
use lattice_common::model::node_label;

use super::{
    Platform, Workload, WorkloadKind,
    gpu::{GpuRequest, Grant, requirement, split_product_labels},
    some_if_any,
};
use crate::fleet::{
    devices,
    selection::{self, HOSTNAME_LABEL},
};

/// Which nodes a GPU pod may use.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Placement {
    /// Any with the compliance label.
    #[default]
    Compliant,
    /// Those that admission chose, each with its host name label. Not the compliance label as well:
    /// a kubelet that restarts evicts running pods whose affinity has stopped matching.
    Planned(BTreeMap<String, Option<String>>),
}

pub(crate) fn only_node(name: &str) -> NodeSelectorTerm {
    let field = requirement("metadata.name", "In", [name.to_owned()]);
    NodeSelectorTerm { match_fields: Some(vec![field]), match_expressions: None }
}

/// `None` with no terms.
pub(crate) fn requiring(terms: Vec<NodeSelectorTerm>) -> Option<Affinity> {
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector {
            node_selector_terms: some_if_any(terms)?,
        }),
        ..NodeAffinity::default()
    };
    Some(Affinity { node_affinity: Some(node_affinity), ..Affinity::default() })
}

/// For where the scheduler chooses the nodes.
pub(super) fn avoid(affinity: &mut Option<Affinity>, nodes: &[String]) {
    let elsewhere = |node: &String| PreferredSchedulingTerm {
        weight: 100,
        preference: NodeSelectorTerm {
            match_fields: Some(vec![requirement("metadata.name", "NotIn", [node.clone()])]),
            match_expressions: None,
        },
    };
    for node in nodes {
        let of_nodes = affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        of_nodes
            .preferred_during_scheduling_ignored_during_execution
            .get_or_insert_default()
            .push(elsewhere(node));
    }
}

impl Placement {
    /// With the workload's own.
    pub(super) fn affinity(
        &self,
        workload: &Workload<'_>,
        platform: &Platform,
        gpu: Option<&GpuRequest>,
    ) -> Option<Affinity> {
        let ours = self.required_nodes(workload, platform, gpu);
        let Some(mut own) = workload.affinity.cloned() else { return ours };
        let terms =
            selection::both(selection::required(ours.as_ref()), selection::required(Some(&own)));
        if !terms.is_empty() {
            own.node_affinity
                .get_or_insert_default()
                .required_during_scheduling_ignored_during_execution =
                Some(NodeSelector { node_selector_terms: terms });
        }
        Some(own)
    }

    fn required_nodes(
        &self,
        workload: &Workload<'_>,
        platform: &Platform,
        gpu: Option<&GpuRequest>,
    ) -> Option<Affinity> {
        let by_labels = gpu.filter(|gpu| !matches!(gpu.grant, Grant::Dra { .. }));
        let of_gpus = by_labels.map(GpuRequest::node_requirements).unwrap_or_default();
        let Self::Planned(nodes) = self else {
            return requiring(suitable_nodes(workload, platform, gpu, of_gpus));
        };
        let Some(hosts) =
            nodes.values().cloned().collect::<Option<Vec<_>>>().filter(|hosts| !hosts.is_empty())
        else {
            // A field selector takes one name at a time.
            return requiring(nodes.keys().map(|name| only_node(name)).collect());
        };
        let mut expressions = vec![requirement(HOSTNAME_LABEL, "In", hosts)];
        expressions.extend(of_gpus);
        requiring(vec![NodeSelectorTerm {
            match_expressions: Some(expressions),
            match_fields: None,
        }])
    }
}

fn suitable_nodes(
    workload: &Workload<'_>,
    platform: &Platform,
    gpu: Option<&GpuRequest>,
    of_gpus: Vec<NodeSelectorRequirement>,
) -> Vec<NodeSelectorTerm> {
    let is_true = |key: &str| requirement(key, "In", ["true".to_owned()]);
    let mut labels = Vec::new();
    if gpu.is_some() {
        labels.push(is_true(&platform.label_key));
    }
    labels.extend(platform.backends.models.values().map(|version| is_true(&node_label(version))));
    labels.extend(of_gpus);
    if gpu.is_some_and(|gpu| gpu.grant == Grant::Whole && gpu.products.is_empty()) {
        labels.push(requirement(devices::PRODUCT_LABEL, "NotIn", split_product_labels()));
    }

    let attached = platform.attached(workload).unwrap_or_default();
    let mut names = Vec::new();
    // A service would be rolled whenever that node changed.
    if workload.id.kind == WorkloadKind::Job {
        let nodes = attached.iter().filter_map(|attached| attached.only_node.clone());
        names.extend(nodes.map(|node| requirement("metadata.name", "In", [node])));
    }
    let own = NodeSelectorTerm {
        match_expressions: some_if_any(labels),
        match_fields: some_if_any(names),
    };
    let mut terms = if own == NodeSelectorTerm::default() { Vec::new() } else { vec![own] };
    // The scheduler sees no claim in a pod that gets its storage from the driver.
    if platform.attaches_live(workload) {
        for attached in &attached {
            terms = selection::both(&terms, &attached.reach);
        }
    }
    terms
}
