//! DriftWatches: each is re-run on its schedule and when the fleet changes. They only report.

mod readings;
mod report;

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use kube::{
    Client, ResourceExt,
    core::{Selector, SelectorExt},
};
use lattice_common::{
    api::{DriftWatch, DriftWatchStatus, names, parse_selector, stored_time},
    duration::between,
    recipe::Recipe,
    snapshot::{Readings, section},
    verdict::Verdict,
};
use readings::ClusterReadings;

use super::{Context, context::named};
use crate::{
    drift::{self, Comparison},
    fleet::{Fleet, Recipes},
};

/// While a fleet is changing, its reports are gathered for this long.
const LEAST_GAP: Duration = Duration::from_millis(900);
/// A new watch takes readings of the cluster that are no older than this.
const RECENT: Duration = Duration::from_millis(4500);

pub(crate) struct DriftReconciler {
    last_pass: Option<Timestamp>,
    /// By UID.
    runs: HashMap<String, Run>,
    cluster: ClusterReadings,
}

/// What a watch compares.
#[derive(PartialEq)]
struct Subject {
    recipe: Option<Recipe>,
    selectors: Vec<Selector>,
}

struct Run {
    subject: Subject,
    fleet_version: u64,
    comparison: Comparison,
    /// When a run last met the schedule, or found something new. The status follows it.
    checked_at: Option<Timestamp>,
}

fn subject(
    context: &Context<'_>,
    watch: &DriftWatch,
    recipes: &Recipes,
) -> Result<(Subject, Cron), String> {
    let schedule =
        watch.spec.schedule.parse().map_err(|error| format!("spec.schedule: {error}"))?;
    let (recipe, selector) = match watch.spec.recipe.as_deref() {
        None => (None, None),
        Some(source) if source.contains('/') => {
            let file = context.recipe_file(source).map_err(|why| format!("spec.recipe: {why}"))?;
            (Some(file.recipe), file.node_selector)
        }
        Some(name) => {
            let version = recipes
                .get(name)
                .ok_or_else(|| format!("spec.recipe: no NodeRecipe {name} is in force"))?;
            let recipe = Recipe::new(&version.content).map_err(|error| error.to_string())?;
            (Some(recipe), version.node_selector.clone())
        }
    };
    let selectors: Result<_, _> = [selector.as_ref(), watch.spec.node_selector.as_ref()]
        .map(parse_selector)
        .into_iter()
        .collect();
    let selectors = selectors.map_err(|error| error.under("spec").to_string())?;
    Ok((Subject { recipe, selectors }, schedule))
}

/// When a run fell due, if one has.
fn due(schedule: &Cron, last: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    let Some(last) = last else { return Some(Timestamp::MIN) };
    let next =
        schedule.find_next_occurrence(&last.to_zoned(TimeZone::UTC), false).ok()?.timestamp();
    (next <= now).then_some(next)
}

impl DriftReconciler {
    pub(crate) fn new(client: Client) -> Self {
        Self { last_pass: None, runs: HashMap::new(), cluster: ClusterReadings::new(client) }
    }

    pub(crate) fn reconcile(&mut self, context: &Context<'_>, fleet: &Fleet) {
        if self.last_pass.is_some_and(|last| between(last, context.now) < LEAST_GAP) {
            return;
        }
        self.last_pass = Some(context.now);
        self.cluster.collect();
        let mut earlier = std::mem::take(&mut self.runs);
        let mut on_demand = BTreeSet::new();
        let watches = context.cache.drift_watches.all();
        for watch in &watches {
            let uid = watch.uid().unwrap_or_default();
            let mut status = watch.status.clone().unwrap_or_default();
            let outcome = subject(context, watch, &fleet.recipes).map(|(subject, schedule)| {
                let readings = subject.recipe.iter().flat_map(Recipe::readings);
                let asked_for = readings.filter(|(_, name)| section::is_on_demand(&name.section));
                on_demand.extend(asked_for.map(|(text, _)| text.to_owned()));
                let run =
                    self.run(context, fleet, subject, &schedule, earlier.remove(&uid), &mut status);
                self.runs.extend(run.map(|run| (uid, run)));
            });
            report::write(context, watch, status, outcome);
        }
        if !on_demand.is_empty() || context.own_config_map(names::READINGS_CONFIG_MAP).is_some() {
            let text = Vec::from_iter(on_demand).join("\n");
            context.publish(named(names::READINGS_CONFIG_MAP), names::READINGS_KEY, text);
        }
        let named_runs = watches.iter().filter_map(|watch| {
            Some((watch.name_any(), &self.runs.get(&watch.uid()?)?.comparison))
        });
        report::export(context.metrics, &named_runs.collect::<Vec<_>>());
    }

    /// Compares again if anything calls for it, and brings `status` up to the latest run.
    fn run(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        subject: Subject,
        schedule: &Cron,
        earlier: Option<Run>,
        status: &mut DriftWatchStatus,
    ) -> Option<Run> {
        let now = context.now;
        let stored = status.last_check_time.as_ref().map(|time| time.0);
        let mut checked_at = stored.max(earlier.as_ref().and_then(|run| run.checked_at));
        let due = due(schedule, checked_at, now);
        let is_new = earlier.as_ref().is_none_or(|run| run.subject != subject);
        let is_recent = |read: Timestamp| {
            due.is_none_or(|due| read >= due) && (!is_new || between(read, now) < RECENT)
        };
        let needs_cluster = subject.recipe.as_ref().is_some_and(Recipe::needs_cluster_readings);
        let is_ready = !needs_cluster || self.cluster.read_at().is_some_and(is_recent);
        if !is_ready {
            self.cluster.read_again(context.cache.nodes.all());
        }
        let is_unchanged = !is_new
            && due.is_none()
            && earlier.as_ref().is_some_and(|run| run.fleet_version == fleet.version);
        let run = if !is_ready || is_unchanged {
            earlier?
        } else {
            let comparison = compare(context, fleet, &subject, self.cluster.readings());
            if due.is_some() || status.report.as_ref() != Some(&comparison.report) {
                checked_at = Some(now);
            }
            Run { subject, fleet_version: fleet.version, comparison, checked_at }
        };
        status.last_check_time = run.checked_at.map(stored_time);
        status.report = Some(run.comparison.report.clone());
        Some(run)
    }
}

fn compare(
    context: &Context<'_>,
    fleet: &Fleet,
    subject: &Subject,
    cluster: &Readings,
) -> Comparison {
    let started = Instant::now();
    let selected = fleet.gpu_nodes().filter(|node| {
        subject.selectors.iter().all(|selector| selector.matches(node.node.labels()))
    });
    let nodes: Vec<_> = selected.map(|node| (node.member(), &node.standing)).collect();
    let mut comparison = drift::compare(&nodes, subject.recipe.as_ref(), cluster);
    comparison.report = drift::bounded(comparison.report);
    let result = match &comparison.report {
        report if report.verdict == Verdict::Unknown => "error",
        report if report.drifted() => "drift",
        _ => "ok",
    };
    context.metrics.drift.count_run(result, started.elapsed(), context.now);
    comparison
}
