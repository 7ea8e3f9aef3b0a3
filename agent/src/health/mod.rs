//! Judging the GPUs with no recipe. Everything here is a pure function of what was observed.
//!
//! The `expected_gpus` says which GPUs there should be; `driver`, `gpu` and `logged` then give the
//! findings about the node, about each GPU and from the kernel log.

mod driver;
mod finding;
mod gpu;
mod inventory;
mod logged;

pub(crate) use finding::Finding;
pub(crate) use inventory::Inventory;
use lattice_common::{
    api::GpuReport,
    text::counted,
    verdict::{Check, Status},
};

use crate::{
    gpu::Load,
    kernel_log::{FaultLog, LogError, XidPolicy},
    probe::Observation,
};

pub(crate) struct Evidence<'a> {
    pub(crate) observation: &'a Observation,
    pub(crate) inventory: &'a Inventory,
    pub(crate) fault_log: &'a FaultLog,
    pub(crate) log_error: Option<&'a LogError>,
    pub(crate) xid_policy: &'a XidPolicy,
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
    checks.extend(
        expected_gpus.iter().flat_map(|member| gpu::findings(member, evidence.observation)),
    );
    checks.extend(logged::findings(evidence, &expected_gpus));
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
