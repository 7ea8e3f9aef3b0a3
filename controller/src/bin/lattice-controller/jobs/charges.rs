//! What each attempt counts for in its queue, remembered until its last pod has stopped. By then
//! its job may be finished or deleted, and no longer says so itself.

use std::collections::{HashMap, HashSet};

use lattice_common::api::LatticeJob;
use lattice_controller::admission::{Admitted, Policy};

use super::{Pass, accounts::attempt_key};
use crate::roster::Roster;

/// By attempt: its queue's name, and thousandths of a GPU.
#[derive(Default)]
pub(super) struct Charges(HashMap<String, (String, i64)>);

pub(super) fn charged_queue(policy: &Policy, job: &LatticeJob) -> Option<usize> {
    let stored = job.status.as_ref().and_then(|status| status.queue.as_ref());
    stored.map_or_else(|| policy.queue_of(job).ok(), |name| policy.queue(name))
}

impl Charges {
    pub(super) fn note(&mut self, policy: &Policy, roster: &Roster) {
        for entry in roster.started().map(|listed| &listed.entry) {
            let milli = entry.job.admission().map_or(0, |admission| admission.milli_gpu);
            if milli > 0
                && !self.0.contains_key(attempt_key(entry))
                && let Some(queue) = charged_queue(policy, &entry.job)
            {
                let charge = (policy.queues[queue].name.clone(), milli);
                self.0.insert(attempt_key(entry).to_owned(), charge);
            }
        }
    }

    /// Adds the attempts that are no longer `admitted` but still have pods, and forgets the others.
    pub(super) fn add_stragglers<'a>(
        &mut self,
        pass: &'a Pass<'a>,
        policy: &Policy,
        admitted: &mut Vec<Admitted<'a>>,
    ) {
        let current: HashSet<_> = admitted.iter().map(|job| job.attempt).collect();
        self.0.retain(|attempt, (queue, milli)| {
            if current.contains(attempt.as_str()) {
                return true;
            }
            let live = pass
                .pods_of
                .get_key_value(attempt.as_str())
                .filter(|(_, pods)| pods.iter().any(|pod| pod.node.is_some() && !pod.has_ended()));
            admitted.extend(live.map(|(attempt, _)| Admitted {
                attempt,
                queue: policy.queue(queue),
                priority: 0,
                milli: *milli,
                since: pass.context.now,
                evictable: false,
                stopping: true,
            }));
            live.is_some()
        });
    }
}
