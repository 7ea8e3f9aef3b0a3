//! The NodeRepairs of one node: which of them has the turn, and what the others record.

use std::{sync::LazyLock, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{CheckOutcome, CheckResult, NodeRepair, NodeRepairStatus, RepairPhase, Time, names},
    duration::between,
};

use super::Settings;

/// Records that are kept besides those that a decision still needs.
const KEPT: usize = 10;

/// Why a repair was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Person,
    Fault,
    NewNode,
    Suspect,
    Schedule,
}

impl Cause {
    const LABELLED: [(Self, &str); 4] = [
        (Self::Fault, "fault"),
        (Self::NewNode, "new-node"),
        (Self::Suspect, "suspect"),
        (Self::Schedule, "schedule"),
    ];

    pub(super) fn of(repair: &NodeRepair) -> Self {
        let label = repair.labels().get(names::CAUSE_LABEL).map(String::as_str);
        let found = Self::LABELLED.into_iter().find(|(_, word)| Some(*word) == label);
        found.map_or(Self::Person, |(cause, _)| cause)
    }

    pub(super) fn label(self) -> Option<&'static str> {
        Self::LABELLED.into_iter().find(|(cause, _)| *cause == self).map(|(_, word)| word)
    }
}

pub(super) fn status(repair: &NodeRepair) -> &NodeRepairStatus {
    static NONE: LazyLock<NodeRepairStatus> = LazyLock::new(NodeRepairStatus::default);
    repair.status.as_ref().unwrap_or(&NONE)
}

pub(super) fn name(repair: &NodeRepair) -> &str {
    repair.metadata.name.as_deref().unwrap_or_default()
}

pub(super) fn time(stored: Option<&Time>) -> Timestamp {
    stored.map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

pub(super) fn created(repair: &NodeRepair) -> Timestamp {
    time(repair.metadata.creation_timestamp.as_ref())
}

/// A scheduled check leaves its node in service, unless it fails.
pub(super) fn fences(repair: &NodeRepair, status: &NodeRepairStatus) -> bool {
    match status.phase {
        _ if status.completion_time.is_some() => false,
        RepairPhase::Pending | RepairPhase::Succeeded => false,
        RepairPhase::NeedsPerson => true,
        _ => Cause::of(repair) != Cause::Schedule,
    }
}

pub(super) fn has_failed_a_check(status: &NodeRepairStatus) -> bool {
    status.checks.iter().any(|result| result.outcome == CheckOutcome::Failed)
}

pub(super) fn rollout(repair: &NodeRepair) -> Option<&str> {
    repair.labels().get(names::ROLLOUT_LABEL).map(String::as_str)
}

fn counts(repair: &NodeRepair, window: Duration, now: Timestamp) -> bool {
    let status = status(repair);
    Cause::of(repair) != Cause::Person
        && !status.findings.is_empty()
        && status.start_time.as_ref().is_some_and(|start| between(start.0, now) < window)
}

/// The oldest comes first.
#[derive(Default)]
pub(super) struct History<'a>(pub(super) Vec<&'a NodeRepair>);

impl<'a> History<'a> {
    pub(super) fn sort(&mut self) {
        self.0.sort_by_key(|repair| (created(repair), name(repair).len(), name(repair)));
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &'a NodeRepair> + Clone {
        self.0.iter().copied().filter(|repair| repair.is_open())
    }

    /// The repair that took over from this one, once it has come to an end of its own.
    pub(super) fn successor(&self, repair: &NodeRepair) -> Option<&'a NodeRepair> {
        self.0.iter().copied().find(|other| {
            status(other).follows.as_deref() == Some(name(repair))
                && created(other) >= created(repair)
                && matches!(other.phase(), RepairPhase::Succeeded | RepairPhase::NeedsPerson)
        })
    }

    pub(super) fn needing_a_person(&self) -> Option<&'a NodeRepair> {
        self.open().find(|repair| {
            repair.phase() == RepairPhase::NeedsPerson && self.successor(repair).is_none()
        })
    }

    /// The one whose turn it is.
    pub(super) fn current(&self) -> Option<&'a NodeRepair> {
        let mut pending = self.open().filter(|repair| repair.phase() == RepairPhase::Pending);
        let is_active = |repair: &&NodeRepair| {
            !matches!(repair.phase(), RepairPhase::Pending | RepairPhase::NeedsPerson)
        };
        if let Some(active) = self.open().find(is_active) {
            return Some(active);
        }
        let Some(stopped) = self.needing_a_person() else {
            let of_fault = pending.clone().find(|repair| Cause::of(repair) == Cause::Fault);
            let is_answer = |repair: &&NodeRepair| {
                Cause::of(repair) == Cause::Person
                    && of_fault.is_some_and(|fault| created(repair) >= created(fault))
            };
            // A fault goes before planned work, but not before what a person has asked for since.
            return pending.clone().find(is_answer).or(of_fault).or(pending.next());
        };
        // Only a person who has named this very node, since it stopped, can mean to take over.
        let takes_over = |repair: &&NodeRepair| {
            Cause::of(repair) == Cause::Person
                && rollout(repair).is_none()
                && created(repair) >= time(status(stopped).since.as_ref())
        };
        pending.find(takes_over).or(Some(stopped))
    }

    /// The others that count towards `maxRepairs`.
    pub(super) fn recent(&self, besides: &str, window: Duration, now: Timestamp) -> usize {
        self.0
            .iter()
            .filter(|repair| name(repair) != besides && counts(repair, window, now))
            .count()
    }

    pub(super) fn has_one_since(&self, since: Timestamp) -> bool {
        self.0.last().is_some_and(|repair| created(repair) >= since)
    }

    /// Of the repairs that have ended.
    pub(super) fn last_result(&self, check: &str) -> Option<&'a CheckResult> {
        let ended = self.0.iter().filter(|repair| !repair.is_open());
        let results = ended.flat_map(|repair| &status(repair).checks);
        results.filter(|result| result.name == check).max_by_key(|result| result.time.0)
    }

    /// Two passes that decide alike choose the same name, so only one repair is made.
    pub(super) fn next_name(&self, node: &str) -> String {
        let stem = node.get(..200).unwrap_or(node).trim_end_matches(['.', '-']);
        let number = |repair: &&NodeRepair| {
            name(repair).strip_prefix(stem)?.strip_prefix("-repair-")?.parse::<u32>().ok()
        };
        let last = self.0.iter().filter_map(number).max().unwrap_or(0);
        format!("{stem}-repair-{}", u64::from(last) + 1)
    }

    /// The records to delete. Scheduled checks push out no other.
    pub(super) fn surplus(&self, settings: &Settings, now: Timestamp) -> Vec<&'a NodeRepair> {
        let is_last_word = |result: &CheckResult| {
            settings.check(&result.name).is_some()
                && self.last_result(&result.name).is_some_and(|last| std::ptr::eq(last, result))
        };
        let (mut scheduled, mut counted, mut others) = (0, 0, 0);
        let mut surplus = Vec::new();
        for repair in self.0.iter().rev().filter(|repair| !repair.is_open()) {
            let (seen, most) = match Cause::of(repair) {
                _ if counts(repair, settings.window, now) => {
                    (&mut counted, KEPT.max(settings.max_repairs))
                }
                Cause::Schedule if repair.phase() == RepairPhase::Succeeded => (&mut scheduled, 1),
                _ => (&mut others, KEPT),
            };
            *seen += 1;
            if *seen > most && !status(repair).checks.iter().any(is_last_word) {
                surplus.push(*repair);
            }
        }
        surplus
    }
}
