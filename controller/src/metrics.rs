//! The controller's metrics. Only the leader has any about the cluster.

use lattice_common::metrics::{DriftMetrics, NO_LABELS, counter, gauge, histogram};
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, Registry};

pub(crate) struct Metrics {
    pub(crate) leader: GaugeVec,
    pub(crate) pass_seconds: HistogramVec,
    pub(crate) write_errors: IntCounterVec,
    pub(crate) write_backlog: GaugeVec,
    pub(crate) dropped_events: IntCounterVec,
    pub(crate) compilations: IntCounterVec,
    pub(crate) nodes: GaugeVec,
    pub(crate) node_verdict: GaugeVec,
    pub(crate) silent_nodes: GaugeVec,
    pub(crate) in_mass_failure: GaugeVec,
    pub(crate) suspect_nodes: GaugeVec,
    pub(crate) recipe_valid: GaugeVec,
    pub(crate) drift: DriftMetrics,
    pub(crate) drift_nodes: GaugeVec,
    pub(crate) odd_nodes: GaugeVec,
    pub(crate) jobs: GaugeVec,
    pub(crate) job_events: IntCounterVec,
    pub(crate) policy_valid: GaugeVec,
    pub(crate) queue_gpus: GaugeVec,
    pub(crate) queue_jobs: GaugeVec,
    pub(crate) unmet_gpus: GaugeVec,
    pub(crate) gpus: GaugeVec,
    pub(crate) lost_gpu_seconds: IntCounterVec,
    pub(crate) model_pinned: GaugeVec,
    pub(crate) model_nodes: GaugeVec,
    pub(crate) model_bytes: GaugeVec,
    pub(crate) repairs: RepairMetrics,
}

pub(crate) struct RepairMetrics {
    pub(crate) open: GaugeVec,
    pub(crate) of_node: GaugeVec,
    pub(crate) steps: GaugeVec,
    pub(crate) check: GaugeVec,
    pub(crate) bandwidth: GaugeVec,
    pub(crate) budget: GaugeVec,
    pub(crate) paused: GaugeVec,
}

impl RepairMetrics {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, help, labels| gauge(registry, name, help, labels);
        Ok(Self {
            open: gauge("lattice_repairs", "NodeRepairs that have not ended", &["phase"])?,
            of_node: gauge(
                "lattice_node_repair",
                "1 for each NodeRepair that has not ended",
                &["node", "action", "phase", "reason"],
            )?,
            steps: gauge(
                "lattice_node_repair_steps",
                "Resets and reboots in the node's records",
                &["node", "action"],
            )?,
            check: gauge(
                "lattice_node_check",
                "1 for the last outcome of a check",
                &["node", "check", "outcome"],
            )?,
            bandwidth: gauge(
                "lattice_node_check_bandwidth_bytes_per_second",
                "The bus bandwidth that a check last measured",
                &["node", "check"],
            )?,
            budget: gauge(
                "lattice_repair_budget_nodes",
                "What maxUnavailable comes to",
                NO_LABELS,
            )?,
            paused: gauge(
                "lattice_repairs_paused",
                "1 while a mass failure pauses repairs",
                NO_LABELS,
            )?,
        })
    }

    pub(crate) fn reset(&self) {
        let Self { open, of_node, steps, check, bandwidth, budget, paused } = self;
        [open, of_node, steps, check, bandwidth, budget, paused]
            .into_iter()
            .for_each(GaugeVec::reset);
    }
}

impl Metrics {
    #[allow(clippy::too_many_lines, reason = "it is a table")]
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, help, labels| gauge(registry, name, help, labels);
        Ok(Self {
            leader: gauge("lattice_controller_leader", "1 on the replica that leads", NO_LABELS)?,
            pass_seconds: histogram(
                registry,
                "lattice_controller_pass_duration_seconds",
                "Time that a pass took to decide",
                NO_LABELS,
            )?,
            write_errors: counter(
                registry,
                "lattice_controller_write_errors_total",
                "Writes that failed",
                &["object"],
            )?,
            write_backlog: gauge(
                "lattice_controller_write_backlog",
                "Writes that are queued, in flight or failing",
                &["state"],
            )?,
            dropped_events: counter(
                registry,
                "lattice_controller_dropped_events_total",
                "Events that were not written because too many waited",
                NO_LABELS,
            )?,
            compilations: counter(
                registry,
                "lattice_controller_compilations_total",
                "Times that a workload was compiled to its objects",
                NO_LABELS,
            )?,
            nodes: gauge("lattice_fleet_nodes", "GPU nodes by verdict", &["verdict"])?,
            node_verdict: gauge(
                "lattice_node_verdict",
                "1 for the verdict that the controller goes by",
                &["node", "verdict"],
            )?,
            silent_nodes: gauge(
                "lattice_fleet_silent_nodes",
                "Nodes whose agent's Lease has run out",
                NO_LABELS,
            )?,
            in_mass_failure: gauge(
                "lattice_fleet_mass_event_nodes",
                "Nodes that failed together, and so keep their labels and jobs",
                NO_LABELS,
            )?,
            suspect_nodes: gauge(
                "lattice_node_suspect",
                "1 while jobs fail on the node and run elsewhere",
                &["node"],
            )?,
            recipe_valid: gauge(
                "lattice_recipe_valid",
                "0 if an older version of the NodeRecipe, or none, is in force",
                &["recipe"],
            )?,
            drift: DriftMetrics::register(registry)?,
            drift_nodes: gauge(
                "lattice_drift_nodes",
                "Nodes of a DriftWatch by verdict",
                &["watch", "verdict"],
            )?,
            odd_nodes: gauge(
                "lattice_drift_odd_nodes",
                "Nodes of a DriftWatch that differ from most of their pool",
                &["watch"],
            )?,
            jobs: gauge("lattice_jobs", "LatticeJobs by phase", &["phase"])?,
            job_events: counter(
                registry,
                "lattice_job_events_total",
                "Admissions, preemptions, retries and endings",
                &["reason"],
            )?,
            policy_valid: gauge(
                "lattice_queue_policy_valid",
                "0 while the queue policy is missing or invalid",
                NO_LABELS,
            )?,
            queue_gpus: gauge(
                "lattice_queue_gpus",
                "GPUs that a queue uses, waits for, is guaranteed or is capped at",
                &["queue", "state"],
            )?,
            queue_jobs: gauge(
                "lattice_queue_jobs",
                "Jobs that a queue has admitted or keeps waiting",
                &["queue", "state"],
            )?,
            unmet_gpus: gauge(
                "lattice_unmet_demand_gpus",
                "GPUs of jobs that have quota and wait only for nodes",
                &["queue", "model"],
            )?,
            gpus: gauge(
                "lattice_fleet_gpus",
                "The fleet's GPUs by what they are doing",
                &["state", "queue"],
            )?,
            lost_gpu_seconds: counter(
                registry,
                "lattice_lost_gpu_seconds_total",
                "Work that was written off when its attempt was stopped",
                &["state"],
            )?,
            model_pinned: gauge(
                "lattice_model_pinned",
                "1 once a listed model has a commit",
                &["model"],
            )?,
            model_nodes: gauge(
                "lattice_model_nodes",
                "Nodes by the state of a listed model there",
                &["model", "state"],
            )?,
            model_bytes: gauge(
                "lattice_model_bytes",
                "Bytes of a listed model that nodes have, added up",
                &["model"],
            )?,
            repairs: RepairMetrics::register(registry)?,
        })
    }

    pub(crate) fn forget_models(&self) {
        [&self.model_pinned, &self.model_nodes, &self.model_bytes]
            .into_iter()
            .for_each(GaugeVec::reset);
    }

    /// A replica that stands by must not repeat what it knew as the leader.
    pub(crate) fn step_down(&self) {
        let of_fleet = [
            &self.nodes,
            &self.node_verdict,
            &self.silent_nodes,
            &self.in_mass_failure,
            &self.suspect_nodes,
            &self.recipe_valid,
            &self.drift_nodes,
            &self.odd_nodes,
        ];
        let of_queues =
            [&self.jobs, &self.policy_valid, &self.queue_gpus, &self.queue_jobs, &self.unmet_gpus];
        of_fleet.into_iter().chain(of_queues).for_each(GaugeVec::reset);
        self.gpus.reset();
        self.write_backlog.reset();
        self.forget_models();
        self.repairs.reset();
        self.drift.show([], &[]);
        self.leader.with_label_values(NO_LABELS).set(0.0);
    }
}
