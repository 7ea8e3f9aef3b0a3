//! A DriftWatch's result: its status, its ConfigMap, an Event and metrics.

use std::collections::BTreeSet;

use kube::{Resource, api::ObjectMeta};
use lattice_common::{
    api::{DriftReport, DriftWatch, DriftWatchStatus, condition_holds, set_condition},
    metrics::sample,
};

use crate::{
    drift::{self, Comparison},
    metrics::Metrics,
    reconcile::{
        Context,
        context::{event, named},
    },
};

const VALID: &str = "Valid";
const DRIFTED: &str = "Drifted";

pub(super) fn write(
    context: &Context<'_>,
    watch: &DriftWatch,
    mut status: DriftWatchStatus,
    outcome: Result<(), String>,
) {
    let problem = outcome.and_then(|()| publish(context, watch, &status)).err();
    let headline =
        status.report.as_ref().map_or_else(|| "reading the cluster".to_owned(), drift::headline);
    status.observed_generation = watch.metadata.generation;
    status.message = problem.clone().unwrap_or_else(|| headline.clone());
    let is_valid = problem.is_none();
    let reason = if is_valid { VALID } else { "Invalid" };
    set_condition(
        &mut status.conditions,
        VALID,
        is_valid,
        reason,
        &problem.unwrap_or_default(),
        context.now,
    );
    if let Some(has_drifted) = status.report.as_ref().map(DriftReport::drifted) {
        let reason = if has_drifted { DRIFTED } else { "InSync" };
        set_condition(&mut status.conditions, DRIFTED, has_drifted, reason, &headline, context.now);
    }
    let before = watch.status.clone().unwrap_or_default();
    if status == before {
        return;
    }
    let news = match (is_valid, condition_holds(&status.conditions, DRIFTED)) {
        _ if status.message == before.message => None,
        (false, _) => Some((true, "InvalidDriftWatch")),
        (true, true) => Some((true, "DriftDetected")),
        (true, false) => {
            condition_holds(&before.conditions, DRIFTED).then_some((false, "DriftResolved"))
        }
    };
    let news = news.map(|(is_warning, reason)| event(watch, is_warning, reason, &status.message));
    context.write_status(context.cache.drift_watches.kind, watch, &status, news);
}

fn publish(
    context: &Context<'_>,
    watch: &DriftWatch,
    status: &DriftWatchStatus,
) -> Result<(), String> {
    let (Some(name), Some(report)) = (&watch.spec.config_map, &status.report) else {
        return Ok(());
    };
    let metadata = ObjectMeta {
        owner_references: watch.owner_ref(&()).map(|owner| vec![owner]),
        ..named(name)
    };
    if context.publish(metadata, "report.json", serde_json::json!(report).to_string()) {
        Ok(())
    } else {
        Err(format!("spec.configMap: {name} exists and is not this DriftWatch's"))
    }
}

/// Each watch's name, with its latest comparison.
pub(super) fn export(metrics: &Metrics, runs: &[(String, &Comparison)]) {
    let components: Vec<_> =
        runs.iter().flat_map(|(_, run)| run.report.components.clone()).collect();
    metrics.drift.show(runs.iter().flat_map(|(_, run)| &run.worst), &components);
    metrics.drift_nodes.reset();
    metrics.odd_nodes.reset();
    for (name, Comparison { report, .. }) in runs {
        let summary = report.summary;
        for (verdict, nodes) in [
            ("compliant", summary.compliant),
            ("non-compliant", summary.non_compliant),
            ("unknown", summary.unknown),
        ] {
            metrics.drift_nodes.with_label_values(&[name.as_str(), verdict]).set(sample(nodes));
        }
        let odd: BTreeSet<_> = report.odd_ones_out.iter().flat_map(|odd| &odd.nodes).collect();
        metrics.odd_nodes.with_label_values(&[name]).set(sample(odd.len()));
    }
}
