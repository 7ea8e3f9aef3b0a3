//! The `aicr_drift_*` family, which both binaries export, and short ways to declare a metric.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result};

use crate::verdict::{Check, ComponentCheck, Status};

pub fn gauge(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
    let metric = GaugeVec::new(Opts::new(name, help), labels)?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

pub fn counter(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> Result<IntCounterVec> {
    let metric = IntCounterVec::new(Opts::new(name, help), labels)?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

pub fn histogram(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> Result<HistogramVec> {
    let buckets = vec![0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];
    let metric = HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// A count as a sample.
pub fn sample(count: usize) -> f64 {
    u32::try_from(count).map_or(f64::from(u32::MAX), f64::from)
}

pub const NO_LABELS: &[&str] = &[];

#[derive(Clone)]
pub struct DriftMetrics {
    constraint: GaugeVec,
    component: GaugeVec,
    runs: IntCounterVec,
    last_run: GaugeVec,
    duration: HistogramVec,
    /// Constraints passed and failed; components as pinned and drifted.
    summaries: [GaugeVec; 4],
}

impl DriftMetrics {
    pub fn register(registry: &Registry) -> Result<Self> {
        let plain = |name, help| gauge(registry, name, help, NO_LABELS);
        Ok(Self {
            constraint: gauge(
                registry,
                "aicr_recipe_constraint_status",
                "1 passes, 0 fails, -1 cannot be judged",
                &["name", "severity"],
            )?,
            component: gauge(
                registry,
                "aicr_component_drift_status",
                "1 as pinned, 0 another version, -1 not observed",
                &["component", "namespace"],
            )?,
            runs: counter(
                registry,
                "aicr_drift_check_total",
                "Drift checks run",
                &["mode", "result"],
            )?,
            last_run: plain(
                "aicr_drift_last_check_timestamp_seconds",
                "When drift was last checked",
            )?,
            duration: histogram(
                registry,
                "aicr_drift_check_duration_seconds",
                "Time that a drift check took",
                NO_LABELS,
            )?,
            summaries: [
                plain("aicr_drift_constraints_passed", "Constraints that passed the last check")?,
                plain("aicr_drift_constraints_failed", "Constraints that failed the last check")?,
                plain("aicr_drift_components_ok", "Components at their pinned version")?,
                plain("aicr_drift_components_drifted", "Components at another version")?,
            ],
        })
    }

    /// `result` is `ok`, `drift` or `error`.
    pub fn count_run(&self, result: &str, took: Duration, now: Timestamp) {
        self.runs.with_label_values(&["recipe", result]).inc();
        self.duration.with_label_values(NO_LABELS).observe(took.as_secs_f64());
        self.last_run.with_label_values(NO_LABELS).set(now.as_duration().as_secs_f64().floor());
    }

    /// Replaces every series, so that those of removed constraints go away.
    pub fn show<'a>(
        &self,
        checks: impl IntoIterator<Item = &'a Check>,
        components: &[ComponentCheck],
    ) {
        let checks: Vec<_> = checks.into_iter().filter(|check| !check.is_health()).collect();
        let constraints = checks
            .iter()
            .map(|check| ([check.name.clone(), check.severity.to_string()], check.status));
        refill(&self.constraint, constraints);
        refill(
            &self.component,
            components.iter().map(|c| ([c.name.clone(), c.namespace.clone()], c.status)),
        );
        let of_checks = |status| checks.iter().filter(|check| check.status == status).count();
        let of_components =
            |status| components.iter().filter(|component| component.status == status).count();
        let counts = [
            of_checks(Status::Pass),
            of_checks(Status::Fail),
            of_components(Status::Pass),
            of_components(Status::Fail),
        ];
        for (summary, count) in self.summaries.iter().zip(counts) {
            summary.with_label_values(NO_LABELS).set(sample(count));
        }
    }
}

/// Two constraints can share a name; the worse result is the one shown.
fn refill(metric: &GaugeVec, results: impl Iterator<Item = ([String; 2], Status)>) {
    let mut worst = BTreeMap::new();
    for (labels, status) in results {
        let entry = worst.entry(labels).or_insert(status);
        *entry = status.max(*entry);
    }
    metric.reset();
    for (labels, status) in worst {
        let value = match status {
            Status::Pass => 1.0,
            Status::Fail => 0.0,
            Status::Unknown => -1.0,
            Status::Skipped => continue,
        };
        metric.with_label_values(&labels).set(value);
    }
}
