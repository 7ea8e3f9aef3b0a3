//! DriftWatches: each is re-run on its schedule and when the fleet changes. They only report.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use croner::Cron;
use futures::FutureExt;
use jiff::{Timestamp, tz::TimeZone};
use kube::{
    Resource, ResourceExt,
    api::ObjectMeta,
    core::{Selector, SelectorExt},
};
use lattice_common::{
    api::{
        DriftReport, DriftWatch, DriftWatchStatus, condition_holds, names, parse_selector,
        set_condition, stored_time,
    },
    duration::between,
    metrics::sample,
    recipe::Recipe,
    snapshot::{Readings, kubernetes, section},
    verdict::Verdict,
};
use lattice_controller::drift::{self, Comparison};
use tokio::task::JoinSet;

use crate::{
    context::{Context, named},
    nodes::Fleet,
    recipes::{InForce, from_config_map},
};

const VALID: &str = "Valid";
const DRIFTED: &str = "Drifted";
/// While a fleet is changing, its reports are gathered for this long.
const LEAST_GAP: Duration = Duration::from_millis(900);

#[derive(Default)]
pub(crate) struct Drift {
    last_pass: Option<Timestamp>,
    /// By UID: what the last run was of, and its result.
    runs: HashMap<String, (Target, u64, Comparison)>,
    cluster: Option<(Timestamp, Readings)>,
    /// Listing every pod takes long, so it goes on beside the passes.
    reading: JoinSet<(Timestamp, Readings)>,
}

#[derive(PartialEq)]
struct Target {
    recipe: Option<Recipe>,
    selectors: Vec<Selector>,
}

fn target(
    context: &Context<'_>,
    watch: &DriftWatch,
    recipes: &InForce,
) -> Result<(Target, Cron), String> {
    let schedule =
        watch.spec.schedule.parse().map_err(|error| format!("spec.schedule: {error}"))?;
    let (recipe, selector) = match watch.spec.recipe.as_deref() {
        None => (None, None),
        Some(source) if source.contains('/') => {
            let file =
                from_config_map(context, source).map_err(|why| format!("spec.recipe: {why}"))?;
            (Some(file.recipe), file.node_selector)
        }
        Some(name) => {
            let version = recipes
                .get(name)
                .ok_or_else(|| format!("spec.recipe: no NodeRecipe {name} is in force"))?;
            (
                Some(Recipe::new(&version.content).map_err(|error| error.to_string())?),
                version.node_selector.clone(),
            )
        }
    };
    let selectors = [selector.as_ref(), watch.spec.node_selector.as_ref()]
        .map(parse_selector)
        .into_iter()
        .collect::<Result<_, _>>();
    Ok((
        Target { recipe, selectors: selectors.map_err(|error| error.under("spec").to_string())? },
        schedule,
    ))
}

impl Drift {
    pub(crate) async fn pass(&mut self, context: &Context<'_>, fleet: &Fleet, recipes: &InForce) {
        if self.last_pass.is_some_and(|last| between(last, context.now) < LEAST_GAP) {
            return;
        }
        self.last_pass = Some(context.now);
        if let Some(Some(Ok(read))) = self.reading.join_next().now_or_never() {
            self.cluster = Some(read);
        }
        let (mut wanted, mut earlier) = (BTreeSet::new(), std::mem::take(&mut self.runs));
        let watches = context.world.drift_watches.all();
        for watch in &watches {
            let mut status = watch.status.clone().unwrap_or_default();
            let outcome = target(context, watch, recipes).map(|(target, schedule)| {
                wanted.extend(
                    target
                        .recipe
                        .iter()
                        .flat_map(Recipe::readings)
                        .filter(|(_, name)| section::is_on_demand(&name.section))
                        .map(|(text, _)| text.to_owned()),
                );
                self.run(
                    context,
                    fleet,
                    watch,
                    (target, &schedule),
                    earlier.remove(&watch.uid().unwrap_or_default()),
                    &mut status,
                );
            });
            store(context, watch, status, outcome).await;
        }
        if !wanted.is_empty()
            || context
                .world
                .config_maps
                .get(&context.options.namespace, names::READINGS_CONFIG_MAP)
                .is_some()
        {
            context
                .publish(
                    named(names::READINGS_CONFIG_MAP),
                    names::READINGS_KEY,
                    Vec::from_iter(wanted).join("\n"),
                )
                .await;
        }
        self.export(context, watches.iter().map(|watch| &**watch));
    }

    fn run(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        watch: &DriftWatch,
        (target, schedule): (Target, &Cron),
        earlier: Option<(Target, u64, Comparison)>,
        status: &mut DriftWatchStatus,
    ) {
        let (uid, now) = (watch.uid().unwrap_or_default(), context.now);
        let last = status.last_check_time.as_ref().map(|time| time.0.to_zoned(TimeZone::UTC));
        let next = last.map_or(Some(Timestamp::MIN), |last| {
            schedule.find_next_occurrence(&last, false).ok().map(|next| next.timestamp())
        });
        let due = next.filter(|next| *next <= now);
        let is_new = earlier.as_ref().is_none_or(|(before, ..)| *before != target);
        let is_recent = |(read, _): &(Timestamp, Readings)| {
            due.is_none_or(|due| *read >= due) && (!is_new || between(*read, now) < 5 * LEAST_GAP)
        };
        let needs_cluster = target.recipe.as_ref().is_some_and(Recipe::needs_cluster_readings);
        let is_ready = !needs_cluster || self.cluster.as_ref().is_some_and(is_recent);
        if !is_ready && self.reading.is_empty() {
            let (client, nodes) = (context.client.clone(), context.world.nodes.all());
            self.reading.spawn_local(async move {
                let read =
                    kubernetes::cluster_wide(&client, nodes.iter().map(|node| &**node)).await;
                // Dated by its end, or a slow reading would never count as recent.
                (Timestamp::now(), read)
            });
        }
        let is_unchanged = !is_new
            && due.is_none()
            && earlier.as_ref().is_some_and(|(_, version, _)| *version == fleet.version);
        let run = if !is_ready || is_unchanged {
            earlier
        } else {
            let (started, none) = (Instant::now(), Readings::default());
            let selected = fleet.gpu_nodes().filter(|known| {
                target.selectors.iter().all(|s| s.matches(known.member().node.labels()))
            });
            let nodes: Vec<_> = selected.map(|known| (known.member(), &known.standing)).collect();
            let mut comparison = drift::compare(
                &nodes,
                target.recipe.as_ref(),
                self.cluster.as_ref().map_or(&none, |(_, readings)| readings),
            );
            comparison.report = drift::bounded(comparison.report);
            let result = if comparison.report.verdict == Verdict::Unknown {
                "error"
            } else if comparison.report.drifted() {
                "drift"
            } else {
                "ok"
            };
            context.metrics.drift.count_run(result, started.elapsed(), now);
            Some((target, fleet.version, comparison))
        };
        if let Some(run) = run {
            if (is_ready && due.is_some()) || status.report.as_ref() != Some(&run.2.report) {
                status.last_check_time = Some(stored_time(now));
                status.report = Some(run.2.report.clone());
            }
            self.runs.insert(uid, run);
        }
    }

    fn export<'a>(&self, context: &Context<'_>, watches: impl Iterator<Item = &'a DriftWatch>) {
        let metrics = context.metrics;
        let comparisons = || self.runs.values().map(|(.., comparison)| comparison);
        let components: Vec<_> =
            comparisons().flat_map(|comparison| comparison.report.components.clone()).collect();
        metrics.drift.show(comparisons().flat_map(|comparison| &comparison.worst), &components);
        metrics.drift_nodes.reset();
        metrics.odd_nodes.reset();
        for (name, (.., Comparison { report, .. })) in
            watches.filter_map(|watch| Some((watch.name_any(), self.runs.get(&watch.uid()?)?)))
        {
            let summary = report.summary;
            for (verdict, nodes) in [
                ("compliant", summary.compliant),
                ("non-compliant", summary.non_compliant),
                ("unknown", summary.unknown),
            ] {
                metrics.drift_nodes.with_label_values(&[name.as_str(), verdict]).set(sample(nodes));
            }
            let odd: BTreeSet<_> = report.odd_ones_out.iter().flat_map(|odd| &odd.nodes).collect();
            metrics.odd_nodes.with_label_values(&[&name]).set(sample(odd.len()));
        }
    }
}

async fn store(
    context: &Context<'_>,
    watch: &DriftWatch,
    mut status: DriftWatchStatus,
    mut outcome: Result<(), String>,
) {
    if let (Ok(()), Some(name), Some(report)) = (&outcome, &watch.spec.config_map, &status.report) {
        let metadata = ObjectMeta {
            owner_references: watch.owner_ref(&()).map(|owner| vec![owner]),
            ..named(name)
        };
        if !context.publish(metadata, "report.json", serde_json::json!(report).to_string()).await {
            outcome = Err(format!("spec.configMap: {name} exists and is not this DriftWatch's"));
        }
    }
    let before = watch.status.clone().unwrap_or_default();
    status.observed_generation = watch.metadata.generation;
    let headline =
        status.report.as_ref().map_or_else(|| "reading the cluster".to_owned(), drift::headline);
    status.message = outcome.clone().err().unwrap_or_else(|| headline.clone());
    let problem = outcome.as_ref().err().map_or("", String::as_str);
    set_condition(
        &mut status.conditions,
        VALID,
        outcome.is_ok(),
        if outcome.is_ok() { VALID } else { "Invalid" },
        problem,
        context.now,
    );
    if let Some(drifted) = status.report.as_ref().map(DriftReport::drifted) {
        set_condition(
            &mut status.conditions,
            DRIFTED,
            drifted,
            if drifted { DRIFTED } else { "InSync" },
            &headline,
            context.now,
        );
    }
    if status == before {
        return;
    }
    let updated = DriftWatch { status: Some(status.clone()), ..watch.clone() };
    let written = context.note(
        "a DriftWatch",
        &watch.name_any(),
        context.write_status(&context.world.drift_watches, &updated).await,
    );
    let event = match (outcome.is_ok(), condition_holds(&status.conditions, DRIFTED)) {
        _ if written.is_none() || status.message == before.message => return,
        (false, _) => "InvalidDriftWatch",
        (true, true) => "DriftDetected",
        (true, false) if condition_holds(&before.conditions, DRIFTED) => "DriftResolved",
        (true, false) => return,
    };
    context.event(watch, event != "DriftResolved", event, &status.message).await;
}
