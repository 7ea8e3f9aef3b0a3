//! What one pass of the validator found.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::{NodeReportStatus, Telemetry},
    judgement::Judgement,
};

use crate::health::GpuState;

#[derive(Debug, Clone)]
pub(crate) struct Assessment {
    pub(crate) report: NodeReportStatus,
    pub(crate) gpus: Vec<GpuState>,
    pub(crate) notes: Vec<String>,
    /// When the result changes by itself, because an override expires.
    pub(crate) expires: Option<Timestamp>,
    pub(crate) taken: Timestamp,
    pub(crate) took: Duration,
}

impl Assessment {
    pub(crate) fn judgement(&self) -> Judgement {
        Judgement::new(self.report.checks.clone(), Vec::new(), self.notes.clone())
    }

    pub(crate) fn telemetry(&self) -> Telemetry {
        let loads = || self.gpus.iter().map(|gpu| &gpu.load);
        let (sum, count) = loads()
            .filter_map(|load| load.utilization_percent)
            .fold((0, 0), |(sum, n), p| (sum + p.min(100), n + 1));
        Telemetry {
            utilization: u32::checked_div(sum, count),
            memory_used_mib: loads()
                .filter_map(|load| load.memory_used_bytes)
                .map(|bytes| bytes >> 20)
                .reduce(u64::saturating_add),
        }
    }
}
