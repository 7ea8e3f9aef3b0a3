//! Work on faulted GPUs during a mass failure. It is held for a while, in case the fault is one
//! mistake that someone can undo, and is then moved a few workloads at a time.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::{between, brief};

use super::NodeState;
use crate::fleet::Fleet;

const AT_A_TIME: usize = 3;
const PACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct FaultHold {
    hold: Duration,
    /// By node of a mass failure: since when it has had its fault.
    since: HashMap<String, Timestamp>,
    /// The UIDs of what was let go lately, and when.
    released: RefCell<Vec<(String, Timestamp)>>,
}

impl FaultHold {
    pub(crate) fn observe(&mut self, fleet: &Fleet, hold: Duration, now: Timestamp) {
        self.hold = hold;
        self.released.get_mut().retain(|(_, at)| between(*at, now) < PACE);
        let earlier = std::mem::take(&mut self.since);
        for node in fleet.nodes.iter().filter(|node| node.is_in_mass_failure) {
            let Some(reported) =
                node.member().report.and_then(|report| report.fault_since.as_ref())
            else {
                continue;
            };
            // The node's clock may be ahead.
            let first_seen = earlier.get(node.name()).copied().unwrap_or(now);
            self.since.insert(node.name().to_owned(), first_seen.min(reported.0));
        }
    }

    /// Confirms a held fault once it is the turn of the work with this UID.
    pub(crate) fn judge(
        &self,
        state: NodeState,
        node: &str,
        uid: &str,
        now: Timestamp,
    ) -> NodeState {
        match state {
            NodeState::Faulted { why, confirmed: false } => {
                let is_over =
                    self.since.get(node).is_some_and(|since| between(*since, now) >= self.hold);
                NodeState::Faulted { why, confirmed: is_over && self.take_turn(uid, now) }
            }
            other => other,
        }
    }

    fn take_turn(&self, uid: &str, now: Timestamp) -> bool {
        let mut released = self.released.borrow_mut();
        if released.iter().any(|(found, _)| found == uid) {
            return true;
        }
        let has_room = released.len() < AT_A_TIME;
        released.extend(has_room.then(|| (uid.to_owned(), now)));
        has_room
    }

    /// For work that stays on a faulted GPU of this node.
    pub(crate) fn explain(&self, state: &NodeState, node: &str) -> Option<String> {
        let NodeState::Faulted { why, confirmed: false } = state else { return None };
        self.since.contains_key(node).then(|| format!(
            "node {node} has a fatal fault, but so many nodes failed at once that a mass-failure hold of {} applies, after which work moves a few at a time: {why}",
            brief(self.hold)
        ))
    }
}
