//! The agent's metrics. Each pass replaces every gauge, so no old reading is served as current.

use lattice_common::{
    metrics::{DriftMetrics, counter, gauge, histogram, sample},
    verdict::{Status, Verdict},
};
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, Registry};

use crate::{assessment::Assessment, health::GpuState};

type Reading<T> = fn(&T) -> Option<f64>;

const NODE_GAUGES: [(&str, &str, Reading<Assessment>); 5] = [
    ("aicr_node_compliant", "1 if the node is compliant, else 0", |a| {
        Some(u8::from(a.report.verdict == Verdict::Compliant).into())
    }),
    ("aicr_node_constraints_passed", "Constraints that pass on the node", |a| {
        Some(constraints(a, Status::Pass))
    }),
    ("aicr_node_constraints_failed", "Constraints that fail on the node", |a| {
        Some(constraints(a, Status::Fail))
    }),
    ("lattice_node_gpus_expected", "GPUs that the bus, NVML or a recipe call for", |a| {
        Some(a.report.expected_gpus.into())
    }),
    ("lattice_node_gpus_healthy", "GPUs that were read and have no fault", |a| {
        Some(a.report.healthy_gpus.into())
    }),
];

const GPU_GAUGES: [(&str, &str, Reading<GpuState>); 6] = [
    ("lattice_gpu_healthy", "1 if the GPU was read and has no fault, else 0", |g| {
        Some(u8::from(g.report.healthy).into())
    }),
    ("lattice_gpu_utilization_ratio", "Share of time that a kernel ran", |g| {
        Some(f64::from(g.load.utilization_percent?) / 100.0)
    }),
    ("lattice_gpu_memory_used_bytes", "GPU memory in use", |g| {
        bytes(g.load.memory_used_bytes? >> 20)
    }),
    ("lattice_gpu_memory_total_bytes", "GPU memory fitted", |g| bytes(g.report.memory_mib?)),
    ("lattice_gpu_temperature_celsius", "Temperature of the die", |g| {
        g.load.celsius.map(f64::from)
    }),
    ("lattice_gpu_power_watts", "Power drawn", |g| Some(f64::from(g.load.milliwatts?) / 1000.0)),
];

fn bytes(mib: u64) -> Option<f64> {
    Some(f64::from(u32::try_from(mib).ok()?) * f64::from(1 << 20))
}

fn constraints(assessment: &Assessment, status: Status) -> f64 {
    sample(
        assessment
            .report
            .checks
            .iter()
            .filter(|check| !check.is_health() && check.status == status)
            .count(),
    )
}

pub(crate) struct Metrics {
    node: String,
    drift: DriftMetrics,
    of_node: Vec<(GaugeVec, Reading<Assessment>)>,
    of_gpu: Vec<(GaugeVec, Reading<GpuState>)>,
    findings: GaugeVec,
    actions: GaugeVec,
    runs: IntCounterVec,
    duration: HistogramVec,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry, node: String) -> prometheus::Result<Self> {
        fn all<T>(
            registry: &Registry,
            gauges: &[(&str, &str, Reading<T>)],
            labels: &[&str],
        ) -> prometheus::Result<Vec<(GaugeVec, Reading<T>)>> {
            gauges
                .iter()
                .map(|(name, help, read)| Ok((gauge(registry, name, help, labels)?, *read)))
                .collect()
        }
        Ok(Self {
            node,
            drift: DriftMetrics::register(registry)?,
            of_node: all(registry, &NODE_GAUGES, &["node"])?,
            of_gpu: all(registry, &GPU_GAUGES, &["node", "address", "uuid"])?,
            findings: gauge(
                registry,
                "lattice_node_health_finding",
                "A health check that does not pass",
                &["node", "check", "severity", "address"],
            )?,
            actions: gauge(
                registry,
                "lattice_node_health_action",
                "What a health check that does not pass calls for, and on which device",
                &["node", "check", "severity", "action", "device"],
            )?,
            runs: counter(
                registry,
                "aicr_node_validation_total",
                "Passes over the node",
                &["node", "result"],
            )?,
            duration: histogram(
                registry,
                "aicr_node_validation_duration_seconds",
                "Time that a pass took",
                &["node"],
            )?,
        })
    }

    pub(crate) fn record(&self, assessment: &Assessment) {
        let (node, report) = (self.node.as_str(), &assessment.report);
        let (result, drift) = match report.verdict {
            Verdict::Compliant => ("compliant", "ok"),
            Verdict::NonCompliant => ("non-compliant", "drift"),
            Verdict::Unknown => ("error", "error"),
        };
        self.runs.with_label_values(&[node, result]).inc();
        self.duration.with_label_values(&[node]).observe(assessment.took.as_secs_f64());
        self.drift.count_run(drift, assessment.took, assessment.taken);
        self.drift.show(&report.checks, &[]);
        for (metric, read) in &self.of_node {
            metric.with_label_values(&[node]).set(read(assessment).unwrap_or_default());
        }
        for (metric, read) in &self.of_gpu {
            metric.reset();
            for (id, value) in
                assessment.gpus.iter().filter_map(|gpu| Some((&gpu.report.id, read(gpu)?)))
            {
                metric
                    .with_label_values(&[node, &id.address, id.uuid.as_deref().unwrap_or_default()])
                    .set(value);
            }
        }
        self.findings.reset();
        self.actions.reset();
        for check in report.checks.iter().filter(|check| check.is_health() && check.is_problem()) {
            let address = check.gpu.as_ref().map_or("", |gpu| &gpu.address);
            let severity = check.severity.to_string();
            self.findings.with_label_values(&[node, &check.name, &severity, address]).set(1.0);
            let action = check.action.unwrap_or_default().to_string();
            let device = check.device.as_deref().unwrap_or_default();
            self.actions
                .with_label_values(&[node, &check.name, &severity, &action, device])
                .set(1.0);
        }
    }
}
