//! Node affinity, as the scheduler reads it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm,
};
use kube::core::{Selector, SelectorExt};

pub(crate) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub(crate) fn required(affinity: Option<&Affinity>) -> &[NodeSelectorTerm] {
    let selector = affinity.and_then(|affinity| {
        affinity
            .node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    selector.map_or(&[], |selector| &selector.node_selector_terms)
}

/// The pods that it must not be near.
pub(crate) fn repelled(affinity: Option<&Affinity>) -> &[PodAffinityTerm] {
    affinity
        .and_then(|affinity| {
            affinity
                .pod_anti_affinity
                .as_ref()?
                .required_during_scheduling_ignored_during_execution
                .as_deref()
        })
        .unwrap_or_default()
}

/// Whether pods with these labels keep each other off their node.
pub(crate) fn is_one_per_node(
    affinity: Option<&Affinity>,
    labels: &BTreeMap<String, String>,
) -> bool {
    repelled(affinity).iter().filter(|term| term.topology_key == HOSTNAME_LABEL).any(|term| {
        let selector =
            term.label_selector.clone().and_then(|selector| Selector::try_from(selector).ok());
        selector.is_some_and(|selector| selector.matches(labels))
    })
}

pub(crate) fn holds(wanted: &NodeSelectorRequirement, found: Option<&str>) -> bool {
    let values = wanted.values.as_deref().unwrap_or_default();
    let listed = || values.iter().any(|value| Some(value.as_str()) == found);
    let numbers = || found?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match wanted.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => numbers().is_some_and(|(found, bound)| found > bound),
        "Lt" => numbers().is_some_and(|(found, bound)| found < bound),
        _ => false,
    }
}

/// Whether the node matches one of the terms, if there are any.
pub(crate) fn allows(
    terms: &[NodeSelectorTerm],
    node: &str,
    labels: &BTreeMap<String, String>,
) -> bool {
    let label = |key: &str| labels.get(key).map(String::as_str);
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().all(|wanted| holds(wanted, label(&wanted.key)))
            && term.match_fields.iter().flatten().all(|wanted| holds(wanted, Some(node)))
    };
    terms.is_empty() || terms.iter().any(matches)
}

/// Terms that allow the nodes that both allow.
pub(crate) fn both(
    first: &[NodeSelectorTerm],
    second: &[NodeSelectorTerm],
) -> Vec<NodeSelectorTerm> {
    if first.is_empty() || second.is_empty() {
        return [first, second].concat();
    }
    let joined = |parts: [&Option<Vec<NodeSelectorRequirement>>; 2]| {
        parts.into_iter().flatten().cloned().reduce(|one, other| [one, other].concat())
    };
    let pairs = first.iter().flat_map(|one| second.iter().map(move |other| (one, other)));
    pairs
        .map(|(one, other)| NodeSelectorTerm {
            match_expressions: joined([&one.match_expressions, &other.match_expressions]),
            match_fields: joined([&one.match_fields, &other.match_fields]),
        })
        .collect()
}
