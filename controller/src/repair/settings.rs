//! The cluster's repair settings, as numbers.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use lattice_common::{
    api::{RepairCheck, RepairMode, RepairSettings},
    duration,
    text::digest,
};

pub(crate) struct Settings {
    pub(super) mode: RepairMode,
    /// In nodes.
    pub(crate) max_unavailable: usize,
    pub(super) max_repairs: usize,
    pub(super) window: Duration,
    pub(super) drain_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) reboot_timeout: Duration,
    /// None, unless the mode is `auto`.
    pub(crate) checks: Vec<RepairCheck>,
    /// There are some, and the mode keeps them from running.
    pub(super) has_idle_checks: bool,
}

/// The CRD lets through only durations, so what does not parse is too long to count.
fn parsed(text: &str) -> Duration {
    duration::parse(text).unwrap_or(Duration::from_hours(1_000_000))
}

impl Settings {
    pub(crate) fn new(given: &RepairSettings, gpu_nodes: usize) -> Self {
        let max_unavailable = match &given.max_unavailable {
            IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
            IntOrString::String(share) => {
                gpu_nodes * share.trim_end_matches('%').parse().unwrap_or(0) / 100
            }
        };
        Self {
            mode: given.mode,
            has_idle_checks: given.mode != RepairMode::Auto && !given.checks.is_empty(),
            max_unavailable: max_unavailable.max(1),
            max_repairs: given.max_repairs as usize,
            window: parsed(&given.window),
            drain_timeout: parsed(&given.drain_timeout),
            idle_timeout: parsed(&given.idle_timeout),
            reboot_timeout: parsed(&given.reboot_timeout),
            checks: if given.mode == RepairMode::Auto { given.checks.clone() } else { Vec::new() },
        }
    }

    pub(super) fn is_auto(&self) -> bool {
        self.mode == RepairMode::Auto
    }

    pub(super) fn check(&self, name: &str) -> Option<&RepairCheck> {
        self.checks.iter().find(|check| check.name == name)
    }

    pub(super) fn checks_digest(&self) -> String {
        digest(&serde_json::json!(self.checks).to_string(), 8)
    }
}

pub(super) fn timeout(check: &RepairCheck) -> Duration {
    check.timeout.as_deref().map_or(Duration::from_mins(10), parsed)
}

pub(super) fn every(check: &RepairCheck) -> Option<Duration> {
    check.every.as_deref().map(parsed)
}
