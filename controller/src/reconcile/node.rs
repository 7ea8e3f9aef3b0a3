//! The fleet as one view, and what follows for each Node: its label, its condition and an Event.

use std::{collections::HashMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    duration::between,
    metrics::{NO_LABELS, sample},
    verdict::Verdict,
};
use serde_json::json;

use super::{
    Context,
    context::{event, object},
};
use crate::{
    cache::Watched,
    fleet::{EffectiveVerdict, Fleet, FleetNode, Freshness, Recipes, marks::Correction},
    writer::{Change, Priority, Step, Target, Verb},
};

/// Leases run out with no change to announce it.
const RESURVEY: Duration = Duration::from_millis(500);
/// After so long with no pass, what we missed may have been everyone's outage.
const OUTAGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct NodeReconciler {
    fleet: Rc<Fleet>,
    /// When the fleet was last built, and from which versions of its stores.
    surveyed: Option<(Timestamp, [u64; 3])>,
    listening_since: Timestamp,
    /// Since when each node has needed a correction.
    uncorrected: HashMap<String, Timestamp>,
    has_announced_mass_failure: bool,
}

impl NodeReconciler {
    pub(crate) fn reconcile(&mut self, context: &Context<'_>, recipes: &Rc<Recipes>) -> Rc<Fleet> {
        if self.survey(context, recipes) || !self.uncorrected.is_empty() {
            self.announce_mass_failure(context);
            self.correct(context);
        }
        self.fleet.clone()
    }

    /// Returns whether it built the fleet anew.
    fn survey(&mut self, context: &Context<'_>, recipes: &Rc<Recipes>) -> bool {
        let (cache, now) = (context.cache, context.now);
        let versions = [cache.nodes.version(), cache.reports.version(), cache.leases.version()];
        let seen = self.surveyed.filter(|_| Rc::ptr_eq(&self.fleet.recipes, recipes));
        let is_of_same = seen.is_some_and(|(_, seen)| seen == versions);
        let only_reports_differ =
            seen.is_some_and(|(_, [nodes, _, leases])| [nodes, versions[1], leases] == versions);
        let age = self.surveyed.map_or(Duration::MAX, |(at, _)| between(at, now));
        if is_of_same && age < RESURVEY {
            return false;
        }
        if age > OUTAGE {
            self.listening_since = now;
        }
        let nodes = cache.nodes.all().into_iter().map(|node| {
            let name = node.name_any();
            FleetNode::new(
                node,
                cache.reports.get("", &name),
                cache.leases.get(&context.options.namespace, &name),
                recipes,
                now,
            )
        });
        let mut fleet = Fleet::new(nodes.collect(), recipes.clone(), now);
        let has_changed = !only_reports_differ || !fleet.has_verdicts_of(&self.fleet);
        fleet.version = self.fleet.version + u64::from(has_changed);
        if has_changed {
            export(context, &fleet);
        }
        self.fleet = Rc::new(fleet);
        self.surveyed = Some((now, versions));
        true
    }

    fn correct(&mut self, context: &Context<'_>) {
        let (options, now) = (context.options, context.now);
        let earlier = std::mem::take(&mut self.uncorrected);
        for node in &self.fleet.nodes {
            let Some(correction) =
                Correction::of(node, &options.label_key, !options.observe_only, now)
            else {
                continue;
            };
            let since = earlier.get(node.name()).copied().unwrap_or(now);
            self.uncorrected.insert(node.name().to_owned(), since);
            if correction.is_certain(node, between(since, now), between(self.listening_since, now))
            {
                write(context, node, correction);
            }
        }
    }

    fn announce_mass_failure(&mut self, context: &Context<'_>) {
        let failed: Vec<_> =
            self.fleet.nodes.iter().filter(|node| node.is_in_mass_failure).collect();
        let was_announced =
            std::mem::replace(&mut self.has_announced_mass_failure, !failed.is_empty());
        let Some(first) = failed.first().filter(|_| !was_announced) else { return };
        let message = format!(
            "{} nodes fell silent or faulted at once. They take no new work, but no label is stripped, and jobs on faulted GPUs are held for {}. Look for one cause.",
            failed.len(),
            lattice_common::duration::brief(context.options.mass_failure_hold)
        );
        tracing::error!("{message}");
        let write = Target::new("mass failure", "", "").write("announce", Priority::Work);
        context.writes.submit(write, || {
            Change::of([Step::Publish(event(&*first.node, true, "MassFailure", &message))])
        });
    }
}

/// The label comes first, and the condition in a later pass, so that neither waits for the other.
fn write(context: &Context<'_>, node: &FleetNode, correction: Correction) {
    let object = object(context.cache.nodes.kind, &*node.node);
    let EffectiveVerdict { verdict, reason, .. } = &node.standing;
    let message = format!("{} is {verdict}: {reason}", node.name());
    let message = message.trim_end_matches([':', ' ']);
    if correction.strips_label {
        let patch = json!({"metadata": {"labels": {&context.options.label_key: "false"}}});
        context.writes.submit(object.target().write("label", Priority::NodeSafety), || {
            Change::of([object.clone().patch(patch)])
                .noting(format!("stripped its compliance label; {message}"))
        });
    }
    let Some(condition) = correction.condition else { return };
    context.writes.submit(object.target().write("condition", Priority::Report), || {
        let word = condition.reason.as_deref().unwrap_or_default();
        let news = correction
            .changes_verdict
            .then(|| event(&*node.node, *verdict != Verdict::Compliant, word, message));
        let step = Step::Send(
            object,
            Verb::PatchConditions(json!({"status": {"conditions": [condition]}})),
        );
        Change::of([step]).announcing(news).noting(format!("set its condition; {message}"))
    });
}

fn export(context: &Context<'_>, fleet: &Fleet) {
    let metrics = context.metrics;
    let nodes: Vec<_> = fleet.gpu_nodes().collect();
    let count = |holds: &dyn Fn(&FleetNode) -> bool| {
        sample(nodes.iter().filter(|node| holds(node)).count())
    };
    for verdict in [Verdict::Compliant, Verdict::NonCompliant, Verdict::Unknown] {
        metrics
            .nodes
            .with_label_values(&[verdict.to_string()])
            .set(count(&|node| node.standing.verdict == verdict));
    }
    metrics
        .silent_nodes
        .with_label_values(NO_LABELS)
        .set(count(&|node| node.standing.trust == Freshness::Silent));
    metrics
        .in_mass_failure
        .with_label_values(NO_LABELS)
        .set(count(&|node| node.is_in_mass_failure));
    metrics.node_verdict.reset();
    for node in &nodes {
        metrics
            .node_verdict
            .with_label_values(&[node.name(), &node.standing.verdict.to_string()])
            .set(1.0);
    }
}
