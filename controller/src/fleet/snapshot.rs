//! Every node at one moment, each with the verdict that the controller goes by.

use std::{collections::BTreeMap, rc::Rc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use lattice_common::api::{NodeReport, NodeReportStatus, RecipeVersion};

use super::{EffectiveVerdict, Heartbeat, NodeRef, in_mass_failure};

/// Those in force, by name.
pub(crate) type Recipes = BTreeMap<String, RecipeVersion>;

pub(crate) struct FleetNode {
    pub(crate) node: Rc<Node>,
    report: Option<Rc<NodeReport>>,
    heartbeat: Option<Rc<Heartbeat>>,
    pub(crate) standing: EffectiveVerdict,
    /// It failed together with much of the fleet.
    pub(crate) is_in_mass_failure: bool,
}

impl FleetNode {
    pub(crate) fn new(
        node: Rc<Node>,
        report: Option<Rc<NodeReport>>,
        heartbeat: Option<Rc<Heartbeat>>,
        recipes: &Recipes,
        now: Timestamp,
    ) -> Self {
        let status = report.as_ref().and_then(|report| report.status.as_ref());
        let member = NodeRef { node: &node, report: status, heartbeat: heartbeat.as_deref() };
        Self {
            standing: member.standing(recipes, now),
            is_in_mass_failure: false,
            node,
            report,
            heartbeat,
        }
    }

    pub(crate) fn member(&self) -> NodeRef<'_> {
        let report = self.report.as_ref().and_then(|report| report.status.as_ref());
        NodeRef { node: &self.node, report, heartbeat: self.heartbeat.as_deref() }
    }

    /// Whether their reports are the same, but for the model cache's part.
    fn has_findings_of(&self, other: &Self) -> bool {
        let findings = |node: &Self| {
            let report = node.member().report?.clone();
            Some(NodeReportStatus { models: None, cache: None, ..report })
        };
        self.report.as_ref().map(Rc::as_ptr) == other.report.as_ref().map(Rc::as_ptr)
            || findings(self) == findings(other)
    }

    pub(crate) fn name(&self) -> &str {
        self.node.metadata.name.as_deref().unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Fleet {
    /// By name.
    pub(crate) nodes: Vec<FleetNode>,
    pub(crate) recipes: Rc<Recipes>,
    /// Their places in `nodes`.
    suspects: Vec<usize>,
    /// Grows when a Node, a report or a verdict changes. A download's progress is no change.
    pub(crate) version: u64,
}

impl Fleet {
    pub(crate) fn new(mut nodes: Vec<FleetNode>, recipes: Rc<Recipes>, now: Timestamp) -> Self {
        let members: Vec<_> = nodes.iter().map(FleetNode::member).collect();
        let failed_together = in_mass_failure(&members, now);
        for node in &mut nodes {
            node.is_in_mass_failure = failed_together.contains(node.name());
        }
        let suspects =
            (0..nodes.len()).filter(|index| nodes[*index].member().suspicion().is_some()).collect();
        Self { nodes, recipes, suspects, version: 0 }
    }

    pub(crate) fn suspects(&self) -> impl Iterator<Item = &FleetNode> {
        self.suspects.iter().map(|index| &self.nodes[*index])
    }

    pub(crate) fn get(&self, name: &str) -> Option<&FleetNode> {
        let index = self.nodes.binary_search_by(|node| node.name().cmp(name)).ok()?;
        Some(&self.nodes[index])
    }

    pub(crate) fn gpu_nodes(&self) -> impl Iterator<Item = &FleetNode> {
        self.nodes.iter().filter(|node| node.member().belongs())
    }

    /// For two fleets of the same Nodes.
    pub(crate) fn has_verdicts_of(&self, other: &Self) -> bool {
        let mut pairs = self.nodes.iter().zip(&other.nodes);
        pairs.all(|(one, other)| {
            one.standing == other.standing
                && one.is_in_mass_failure == other.is_in_mass_failure
                && one.has_findings_of(other)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, from_json};

    #[test]
    fn a_downloads_progress_is_no_change_and_a_reading_is() {
        let fleet = |status: Value| {
            let report = Rc::new(from_json(json!({"metadata": {}, "status": status})));
            let node = FleetNode::new(Rc::default(), Some(report), None, &Recipes::new(), at(0));
            Fleet::new(vec![node], Rc::default(), at(0))
        };
        let model = json!({"name": "m", "version": "v", "commit": "c", "state": "Fetching", "bytesDone": 1, "bytesTotal": 2});
        assert!(fleet(json!({})).has_verdicts_of(&fleet(json!({"models": [model], "cache": {}}))));
        assert!(!fleet(json!({})).has_verdicts_of(&fleet(json!({"healthyGpus": 7}))));
    }
}
