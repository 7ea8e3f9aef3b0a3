//! One node as a repair sees it: its faults, and the work on it.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{NodeReportStatus, RepairAction},
    verdict::{Action, Check, Status, Verdict},
};

use crate::fleet::{FleetNode, PodInfo, devices, fence};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WorkKind {
    /// Of a job that we admitted, and can stop with no retry spent.
    Job,
    /// It never ends, and is replaced elsewhere.
    Replica,
    #[default]
    Other,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Work<'a> {
    /// With its namespace.
    pub(crate) name: String,
    /// Absent for a job that is admitted here, and has no pod here yet.
    pub(crate) pod: Option<&'a PodInfo>,
    pub(crate) kind: WorkKind,
    pub(crate) has_gpus: bool,
    pub(crate) is_preemptible: bool,
    pub(crate) checkpoints_until: Option<Timestamp>,
    /// A GPU that it may hold has a fatal fault.
    pub(crate) is_faulted: bool,
    /// Why it cannot be evicted.
    pub(crate) refusal: Option<String>,
}

pub(crate) struct Site<'a> {
    pub(crate) node: &'a FleetNode,
    pub(crate) work: Vec<Work<'a>>,
    /// The pods of checks, and those that stop by the GPU Operator's labels.
    pub(crate) clients: Vec<&'a PodInfo>,
    pub(crate) idle_for: Duration,
}

impl<'a> Site<'a> {
    pub(super) fn name(&self) -> &'a str {
        self.node.name()
    }

    pub(super) fn created(&self) -> Timestamp {
        self.node.node.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    /// If it describes the node as it is now.
    pub(super) fn report(&self) -> Option<&'a NodeReportStatus> {
        self.node.member().current_report(&self.node.standing)
    }

    /// Findings that call for an action. What is unknown, drift, and whatever shows during maintenance are none.
    pub(super) fn faults(&self) -> Vec<&'a Check> {
        let checks = self.report().map_or(&[][..], |report| &report.checks);
        let is_fault = |check: &&Check| {
            check.is_fault()
                && check.status == Status::Fail
                && check.action.is_some_and(|action| action != Action::None)
        };
        let mut faults: Vec<_> = checks.iter().filter(is_fault).collect();
        if checks.iter().any(|check| check.name == "health.maintenance") {
            faults.clear();
        }
        faults.sort_by_key(|fault| std::cmp::Reverse((remedy(fault), fault.fatal)));
        faults
    }

    pub(super) fn is_proven(&self) -> bool {
        self.node.standing.verdict == Verdict::Compliant
            && self.node.member().not_ready_since().is_none()
    }

    /// Nothing but its fence could keep work off it.
    pub(super) fn is_usable(&self) -> bool {
        self.node.member().unfit_but_for_fence(&self.node.standing).is_none()
    }

    pub(super) fn is_fenced(&self) -> bool {
        fence::is_fenced(&self.node.node)
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.work.iter().any(|work| work.has_gpus)
    }

    /// Why its agent can take no step now.
    pub(super) fn agents_obstacle(&self) -> Option<String> {
        match self.report() {
            None => Some(format!("its agent is not heard: {}", self.node.standing.reason)),
            Some(report) if report.repair.is_none() => {
                Some("its agent lacks --allow-repair".to_owned())
            }
            Some(_) => None,
        }
    }

    /// Equal for nodes that should be equally fast.
    pub(super) fn class(&self) -> (Option<&'a str>, u32) {
        let product = self.node.node.labels().get(devices::PRODUCT_LABEL).map(String::as_str);
        (product, self.node.member().report.map_or(0, |report| report.expected_gpus))
    }
}

/// What takes a person, short of a replacement, comes last, since a reset or a reboot often ends it too.
pub(super) fn remedy(fault: &Check) -> RepairAction {
    match fault.action {
        Some(Action::Replace) => RepairAction::Replace,
        Some(Action::Reboot) => RepairAction::Reboot,
        Some(Action::Reset) => RepairAction::Reset,
        _ => RepairAction::Drain,
    }
}
