//! The fleet as one view, and what follows for each Node: its label, its condition and an Event.

use std::{collections::HashMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use lattice_common::{
    api::{NodeReport, names, stored_time},
    cluster::call,
    duration::between,
    metrics::{NO_LABELS, sample},
    verdict::Verdict,
};
use lattice_controller::fleet::{Heartbeat, Member, Standing, Trust, spared_nodes};
use serde_json::{Value, json};

use crate::{
    context::{Context, MOST_WRITES, concurrently, patch_params},
    recipes::InForce,
};

/// A report, its Lease and the label are three writes, which we may see in any order.
const SETTLING: Duration = Duration::from_secs(1);
const RESURVEY: Duration = Duration::from_millis(500);

pub(crate) struct Known {
    node: Rc<Node>,
    report: Option<Rc<NodeReport>>,
    heartbeat: Option<Rc<Heartbeat>>,
    pub(crate) standing: Standing,
    /// It failed together with much of the fleet.
    pub(crate) spared: bool,
}

impl Known {
    pub(crate) fn member(&self) -> Member<'_> {
        Member {
            node: &self.node,
            report: self.report.as_ref().and_then(|report| report.status.as_ref()),
            heartbeat: self.heartbeat.as_deref(),
        }
    }
}

/// Every Node, by name.
#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) nodes: Vec<Known>,
    /// Grows when a Node, a report or a standing changes.
    pub(crate) version: u64,
}

impl Fleet {
    pub(crate) fn get(&self, name: &str) -> Option<&Known> {
        self.nodes
            .binary_search_by(|known| known.member().name().cmp(name))
            .ok()
            .map(|index| &self.nodes[index])
    }

    pub(crate) fn gpu_nodes(&self) -> impl Iterator<Item = &Known> {
        self.nodes.iter().filter(|known| known.member().belongs())
    }
}

#[derive(Default)]
pub(crate) struct Nodes {
    fleet: Rc<Fleet>,
    surveyed: Option<(Timestamp, [u64; 3], Rc<InForce>)>,
    listening_since: Option<Timestamp>,
    /// Since when each node has needed a write that we put off.
    unsettled: HashMap<String, Timestamp>,
    in_mass_event: bool,
}

impl Nodes {
    pub(crate) fn survey(&mut self, context: &Context<'_>, recipes: &Rc<InForce>) -> Rc<Fleet> {
        let (world, now) = (context.world, context.now);
        let versions = [world.nodes.version(), world.reports.version(), world.leases.version()];
        let before = self
            .surveyed
            .as_ref()
            .filter(|(_, seen, by)| *seen == versions && Rc::ptr_eq(by, recipes));
        if before.is_some_and(|(at, ..)| between(*at, now) < RESURVEY) {
            return self.fleet.clone();
        }
        let known = |node: Rc<Node>| {
            let name = node.name_any();
            let (report, heartbeat) =
                (world.reports.get("", &name), world.leases.get(&context.options.namespace, &name));
            let member = Member {
                node: &node,
                report: report.as_ref().and_then(|r| r.status.as_ref()),
                heartbeat: heartbeat.as_deref(),
            };
            Known {
                standing: member.standing(recipes, now),
                spared: false,
                node,
                report,
                heartbeat,
            }
        };
        let mut nodes: Vec<_> = world.nodes.all().into_iter().map(known).collect();
        let spared = spared_nodes(&nodes.iter().map(Known::member).collect::<Vec<_>>(), now);
        for known in &mut nodes {
            known.spared = spared.contains(known.member().name());
        }
        let alike =
            |(new, old): (&Known, &Known)| new.standing == old.standing && new.spared == old.spared;
        let changed = before.is_none() || !nodes.iter().zip(&self.fleet.nodes).all(alike);
        self.fleet = Rc::new(Fleet { nodes, version: self.fleet.version + u64::from(changed) });
        self.surveyed = Some((now, versions, recipes.clone()));
        if changed {
            export(context, &self.fleet);
        }
        self.fleet.clone()
    }

    pub(crate) async fn pass(&mut self, context: &Context<'_>, fleet: &Fleet) {
        self.announce_mass_event(context, fleet).await;
        let listened = between(*self.listening_since.get_or_insert(context.now), context.now);
        let (mut unsettled, mut due) = (HashMap::new(), Vec::new());
        for known in &fleet.nodes {
            let Some(wanted) = Wanted::of(context, known) else { continue };
            let name = known.member().name();
            let since = *self.unsettled.get(name).unwrap_or(&context.now);
            unsettled.insert(name.to_owned(), since);
            // After an outage every Lease is old, and agents need a moment to renew theirs.
            let grace = known.heartbeat.as_ref().map_or(Duration::from_secs(10), |beat| {
                (beat.duration / 3).min(Duration::from_secs(30))
            });
            let is_certain = match known.standing.trust {
                Trust::Current => !wanted.strip_label || between(since, context.now) >= SETTLING,
                Trust::EarlierBoot => true,
                _ => listened > grace + 2 * SETTLING && between(since, context.now) >= SETTLING,
            };
            due.extend(is_certain.then_some((known, wanted)));
        }
        self.unsettled = unsettled;
        due.sort_by_key(|(_, wanted)| !wanted.strip_label);
        concurrently(
            due.into_iter().take(MOST_WRITES).map(|(known, wanted)| wanted.write(context, known)),
        )
        .await;
    }

    async fn announce_mass_event(&mut self, context: &Context<'_>, fleet: &Fleet) {
        let spared: Vec<_> = fleet.nodes.iter().filter(|known| known.spared).collect();
        let was = std::mem::replace(&mut self.in_mass_event, !spared.is_empty());
        if let Some(first) = spared.first().filter(|_| !was) {
            let message = format!(
                "{} nodes fell silent or faulted at once. They take no new work, but no label is stripped and no job is requeued. Look for one cause.",
                spared.len()
            );
            tracing::error!("{message}");
            context.event(&*first.node, true, "MassFailure", &message).await;
        }
    }
}

/// What differs on a Node from what we know of it.
struct Wanted {
    strip_label: bool,
    condition: Option<Value>,
    verdict_changed: bool,
}

impl Wanted {
    fn of(context: &Context<'_>, known: &Known) -> Option<Self> {
        let Standing { verdict, trust, reason } = &known.standing;
        let label = known.node.labels().get(&context.options.label_key).map(String::as_str);
        // The agent is about to answer; until then admission alone holds back.
        if *trust == Trust::AwaitingRecipe || (label.is_none() && !known.member().belongs()) {
            return None;
        }
        let is_spared = known.spared && *trust != Trust::EarlierBoot;
        let strip_label = label == Some("true")
            && *verdict != Verdict::Compliant
            && !is_spared
            && !context.options.observe_only;
        let (status, word) = match (verdict, trust) {
            (Verdict::Compliant, _) => ("True", "Compliant"),
            (Verdict::NonCompliant, _) => ("False", "NonCompliant"),
            (_, Trust::Silent) => ("Unknown", "AgentSilent"),
            (_, Trust::EarlierBoot) => ("Unknown", "EarlierBoot"),
            (_, Trust::NoReport) => ("Unknown", "NoReport"),
            _ => ("Unknown", "Unknown"),
        };
        let mut conditions =
            known.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let stored = conditions.find(|condition| condition.type_ == names::COMPLIANT_CONDITION);
        let same_status = stored.filter(|stored| stored.status == status);
        let is_current = same_status.is_some_and(|stored| {
            stored.reason.as_deref() == Some(word)
                && stored.message.as_deref().unwrap_or_default() == reason
        });
        let condition = (!is_current).then(|| {
            let since = same_status.and_then(|stored| stored.last_transition_time.clone()).unwrap_or(stored_time(context.now));
            json!({"type": names::COMPLIANT_CONDITION, "status": status, "reason": word, "message": reason, "lastTransitionTime": since})
        });
        (strip_label || condition.is_some()).then_some(Self {
            strip_label,
            condition,
            verdict_changed: same_status.is_none(),
        })
    }

    async fn write(self, context: &Context<'_>, known: &Known) {
        let (api, name) = (Api::<Node>::all(context.client.clone()), known.member().name());
        let params = patch_params();
        let remember = |node| context.world.nodes.wrote(node);
        if self.strip_label {
            let patch = Patch::Merge(
                json!({"metadata": {"labels": {&context.options.label_key: "false"}}}),
            );
            context.note(
                "a Node",
                name,
                call(api.patch(name, &params, &patch)).await.map(remember),
            );
        }
        let Some(condition) = self.condition else { return };
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        let written = context.note(
            "a Node",
            name,
            call(api.patch_status(name, &params, &patch)).await.map(remember),
        );
        if written.is_some() && self.verdict_changed {
            let Standing { verdict, reason, .. } = &known.standing;
            let message = format!("{name} is {verdict}: {reason}");
            let word = condition["reason"].as_str().unwrap_or_default();
            context
                .event(
                    &*known.node,
                    *verdict != Verdict::Compliant,
                    word,
                    message.trim_end_matches([':', ' ']),
                )
                .await;
        }
    }
}

fn export(context: &Context<'_>, fleet: &Fleet) {
    let metrics = context.metrics;
    let count = |holds: &dyn Fn(&&Known) -> bool| sample(fleet.gpu_nodes().filter(holds).count());
    for verdict in [Verdict::Compliant, Verdict::NonCompliant, Verdict::Unknown] {
        metrics
            .nodes
            .with_label_values(&[verdict.to_string()])
            .set(count(&|known| known.standing.verdict == verdict));
    }
    metrics
        .silent_nodes
        .with_label_values(NO_LABELS)
        .set(count(&|known| known.standing.trust == Trust::Silent));
    metrics.spared_nodes.with_label_values(NO_LABELS).set(count(&|known| known.spared));
    metrics.node_verdict.reset();
    for known in fleet.gpu_nodes() {
        metrics
            .node_verdict
            .with_label_values(&[known.member().name(), &known.standing.verdict.to_string()])
            .set(1.0);
    }
}
