//! Who holds each queue's quota, and which of them may be preempted.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::{AdmittedJob, Snapshot};
use crate::{
    admission::{Admitted, Policy},
    workload::QueueRequest,
};

#[derive(Default)]
pub(super) struct Usage {
    /// By a job's UID: its queue's name. Pods from before an upgrade do not name it themselves.
    queues: HashMap<String, String>,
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
            if let Some(queue) = holder.queue.filter(|_| !self.queues.contains_key(admitted.uid()))
            {
                self.queues.insert(admitted.uid().to_owned(), policy.queues[queue].name.clone());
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

    /// Adds the pods that remain of jobs that have no admission: those deleted, and those finished.
    fn add_terminating<'a>(
        &mut self,
        snapshot: &'a Snapshot<'a>,
        policy: &Policy,
        holders: &mut Vec<Holder<'a>>,
    ) {
        let mut jobs: HashSet<_> = snapshot.admitted.iter().map(AdmittedJob::uid).collect();
        let mut remaining = BTreeMap::new();
        for pod in snapshot.pods.live().filter(|pod| pod.milli_gpu > 0 && !pod.is_forced) {
            let (Some(attempt), Some(job)) = (pod.attempt.as_deref(), pod.workload.as_deref())
            else {
                continue;
            };
            if jobs.contains(job) {
                continue;
            }
            let (_, holder) = remaining.entry(attempt).or_insert_with(|| {
                let queue = pod.queue.as_ref().or(self.queues.get(job)).map(String::as_str);
                let request = QueueRequest { queue, namespace: &pod.namespace, priority: i32::MIN };
                let queue = policy.queue_for(&request).ok();
                (
                    job,
                    Admitted {
                        attempt,
                        queue,
                        priority: 0,
                        milli: 0,
                        since: snapshot.now,
                        evictable: false,
                        stopping: true,
                    },
                )
            });
            holder.milli += pod.milli_gpu;
            holder.stopping &= pod.deleting.is_some();
        }
        jobs.extend(remaining.values().map(|(job, _)| *job));
        self.queues.retain(|job, _| jobs.contains(job.as_str()));
        holders.extend(remaining.into_values().map(|(_, holder)| (None, holder)));
    }
}
