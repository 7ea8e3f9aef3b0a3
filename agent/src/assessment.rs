//! What one pass of the validator found.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::api::NodeReportStatus;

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
