//! Who holds each queue's quota, and which of them may be preempted.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{AdmittedJob, Snapshot};
use crate::admission::{Admitted, Policy};

#[derive(Default)]
pub(super) struct Usage {
    /// By attempt: its queue's name, and thousandths of a GPU. It is kept until the attempt's last pod
    /// has stopped. By then its job may be finished or deleted, and no longer says so itself.
    charges: HashMap<String, (String, i64)>,
    /// By a job's UID: since when its checkpoint has been putting off its preemption.
    checkpointing: HashMap<String, Timestamp>,
}

/// With its place among the snapshot's admitted jobs, unless only its pods are left.
pub(super) type Holder<'a> = (Option<usize>, Admitted<'a>);

fn charged_queue(policy: &Policy, admitted: &AdmittedJob<'_>) -> Option<usize> {
    match &admitted.status.queue {
        Some(name) => policy.queue(name),
        None => policy.queue_of(admitted.job).ok(),
    }
}

impl Usage {
    pub(super) fn holders<'a>(
        &mut self,
        snapshot: &'a Snapshot<'a>,
        policy: &Policy,
    ) -> Vec<Holder<'a>> {
        let earlier = std::mem::take(&mut self.checkpointing);
        let mut holders = Vec::new();
        let with_gpus =
            snapshot.admitted.iter().enumerate().filter(|(_, found)| found.admission.milli_gpu > 0);
        for (index, admitted) in with_gpus {
            let is_checkpointing = self.is_checkpointing(admitted, &earlier, policy, snapshot.now);
            let holder = Admitted {
                attempt: admitted.attempt(),
                queue: charged_queue(policy, admitted),
                priority: admitted.job.spec.priority,
                milli: admitted.admission.milli_gpu,
                since: admitted.admission.time.0,
                evictable: admitted.job.spec.preemptible
                    && admitted.is_writable
                    && !is_checkpointing,
                stopping: admitted.admission.ending.is_some(),
            };
            if let Some(queue) = holder.queue.filter(|_| !self.charges.contains_key(holder.attempt))
            {
                self.charges.insert(
                    holder.attempt.to_owned(),
                    (policy.queues[queue].name.clone(), holder.milli),
                );
            }
            holders.push((Some(index), holder));
        }
        self.add_terminating(snapshot, policy, &mut holders);
        holders
    }

    /// The bound runs from when the annotation came into force, so that renewing it does not help.
    fn is_checkpointing(
        &mut self,
        admitted: &AdmittedJob<'_>,
        earlier: &HashMap<String, Timestamp>,
        policy: &Policy,
        now: Timestamp,
    ) -> bool {
        if !policy.defers_preemption(admitted.job, now, now) {
            return false;
        }
        let since = earlier.get(admitted.uid()).copied().unwrap_or(now);
        self.checkpointing.insert(admitted.uid().to_owned(), since);
        policy.defers_preemption(admitted.job, since, now)
    }

    /// Adds the attempts that are no longer admitted but still have pods, and forgets the others.
    fn add_terminating<'a>(
        &mut self,
        snapshot: &'a Snapshot<'a>,
        policy: &Policy,
        holders: &mut Vec<Holder<'a>>,
    ) {
        let current: HashSet<_> = holders.iter().map(|(_, holder)| holder.attempt).collect();
        let bound = snapshot.pods.live().filter(|pod| pod.node.is_some());
        let with_pods: HashSet<_> = bound.filter_map(|pod| pod.attempt.as_deref()).collect();
        self.charges.retain(|attempt, (queue, milli)| {
            if current.contains(attempt.as_str()) {
                return true;
            }
            let Some(attempt) = with_pods.get(attempt.as_str()) else { return false };
            let holder = Admitted {
                attempt,
                queue: policy.queue(queue),
                priority: 0,
                milli: *milli,
                since: snapshot.now,
                evictable: false,
                stopping: true,
            };
            holders.push((None, holder));
            true
        });
    }
}
