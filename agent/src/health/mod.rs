//! Judging a machine with no recipe. Everything here is a pure function of what was observed.
//!
//! The `inventory` says which GPUs there should be, and the `baseline` what else the machine has had.
//! `driver`, `gpu`, `logged`, `rdma` and `host` give the findings, and the operator's `policy` has the last word.

mod baseline;
mod counters;
mod driver;
mod fabric;
mod finding;
mod gpu;
mod host;
mod inventory;
mod links;
mod logged;
mod policy;
mod rdma;
mod throttling;

use std::time::Duration;

pub(crate) use baseline::Baseline;
pub(crate) use finding::Finding;
pub(crate) use inventory::Inventory;
use jiff::Timestamp;
use lattice_common::{
    api::GpuReport,
    text::counted,
    verdict::{Check, Status},
};

pub(crate) use policy::FindingPolicy;

use crate::{
    gpu::Load,
    host::sensor::Alarm,
    kernel_log::{FaultLog, LogError, XidPolicy},
    probe::Observation,
};

/// The time that links and ports get to come up, after a boot or after the driver is loaded.
const STARTING: Duration = Duration::from_mins(10);
const BY_RETURN: &str = "its return, or `lattice node accept-hardware` if the change was meant";
const BY_CLEARING: &str = "a reboot, or `lattice node clear-faults` once it is mended";

pub(crate) struct Evidence<'a> {
    pub(crate) observation: &'a Observation,
    pub(crate) inventory: &'a Inventory,
    pub(crate) fault_log: &'a FaultLog,
    pub(crate) log_error: Option<&'a LogError>,
    pub(crate) xid_policy: &'a XidPolicy,
    pub(crate) finding_policy: &'a FindingPolicy,
    pub(crate) has_lost_records: bool,
    pub(crate) baseline: &'a Baseline,
    pub(crate) alarms: &'a [Alarm],
    pub(crate) now: Timestamp,
}

fn is_booting(observation: &Observation) -> bool {
    observation.uptime().is_some_and(|uptime| uptime < STARTING)
}

impl Evidence<'_> {
    fn is_driver_starting(&self) -> bool {
        let loaded = Duration::from_secs(self.fault_log.driver_loaded.unwrap_or(0));
        self.observation.uptime().is_some_and(|uptime| uptime.saturating_sub(loaded) < STARTING)
    }

    fn is_rising(&self, device: &str, counter: &str) -> bool {
        self.baseline.this_boot.counters.is_rising(device, counter, self.now)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Health {
    pub(crate) checks: Vec<Check>,
    pub(crate) gpus: Vec<GpuState>,
}

#[derive(Debug, Clone)]
pub(crate) struct GpuState {
    /// `healthy` says only whether it was read, until it is settled.
    pub(crate) report: GpuReport,
    pub(crate) load: Load,
}

pub(crate) fn assess(evidence: &Evidence<'_>) -> Health {
    let expected_gpus = inventory::match_gpus(evidence);
    let mut checks = driver::findings(evidence.observation);
    checks.extend(expected_gpus.iter().flat_map(|member| gpu::findings(member, evidence)));
    checks.extend(logged::findings(evidence, &expected_gpus));
    checks.extend(fabric::of_node(evidence));
    checks.extend(rdma::findings(evidence));
    checks.extend(host::findings(evidence));
    evidence.finding_policy.apply(&mut checks);
    if !checks.iter().any(Check::blocks) {
        checks.push(Check {
            name: "health.gpus".to_owned(),
            expected: "every GPU healthy".to_owned(),
            actual: counted(expected_gpus.len(), "healthy GPU"),
            status: Status::Pass,
            ..Check::default()
        });
    }
    Health { checks, gpus: expected_gpus.iter().map(inventory::ExpectedGpu::state).collect() }
}

impl GpuState {
    /// A GPU is healthy if it was read and none of the final `checks` holds it back.
    pub(crate) fn settle(&mut self, checks: &[Check]) {
        let names_it = |check: &Check| {
            check.gpu.as_ref().is_some_and(|gpu| gpu.address == self.report.id.address)
        };
        self.report.healthy &= !checks.iter().any(|check| check.blocks() && names_it(check));
    }
}
