//! Who holds each queue's quota, and which of them may be preempted.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use lattice_common::duration::between;

use super::{AdmittedJob, Snapshot, timing};
use crate::{
    admission::{Admitted, Policy, Tenure},
    workload::QueueRequest,
};

#[derive(Default)]
pub(super) struct Usage {
    /// By a job's UID: its queue's name. Pods from before an upgrade do not name it themselves.
    queues: HashMap<String, String>,
    /// By a job's UID: since when its checkpoint has been putting off its preemption.
    checkpointing: HashMap<String, Timestamp>,
}

pub(super) struct Holder<'a> {
    /// Among the snapshot's admitted jobs, unless only its pods are left.
    pub(super) index: Option<usize>,
    pub(super) admitted: Admitted<'a>,
    pub(super) tenure: Tenure<'a>,
}

fn has_just_started(least_run: Duration, admitted: &AdmittedJob<'_>, now: Timestamp) -> bool {
    let since = admitted.admission.running_since.as_ref().unwrap_or(&admitted.admission.time);
    between(since.0, now) < least_run
}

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
        let takes_back = policy.has_preemptible_borrowers();
        let mut holders = Vec::new();
        let with_gpus =
            snapshot.admitted.iter().enumerate().filter(|(_, found)| found.admission.milli_gpu > 0);
        for (index, admitted) in with_gpus {
            let is_checkpointing = self.is_checkpointing(admitted, &earlier, policy, snapshot.now);
            let queue = charged_queue(policy, admitted);
            let least_run = policy.min_run_time(queue);
            let is_young = has_just_started(least_run, admitted, snapshot.now);
            let can_stop = admitted.is_writable && !is_checkpointing && !is_young;
            let holder = Admitted {
                attempt: admitted.attempt(),
                queue,
                priority: admitted.job.spec.priority,
                milli: admitted.admission.milli_gpu,
                since: admitted.admission.time.0,
                evictable: admitted.job.spec.preemptible && can_stop,
                stopping: admitted.admission.ending.is_some(),
            };
            if let Some(queue) = holder.queue.filter(|_| !self.queues.contains_key(admitted.uid()))
            {
                self.queues.insert(admitted.uid().to_owned(), policy.queues[queue].name.clone());
            }
            holders.push(Holder {
                index: Some(index),
                admitted: holder,
                tenure: Tenure {
                    is_reclaimable: can_stop && takes_back,
                    ..timing::tenure(admitted, least_run, is_young, snapshot.now)
                },
            });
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
            let gang = pod.admission().and_then(|(admission, _)| admission.split('/').next());
            let (Some(attempt), Some(job)) =
                (pod.attempt.as_deref(), gang.or(pod.workload.as_deref()))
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
        holders.extend(remaining.into_values().map(|(_, admitted)| Holder {
            index: None,
            admitted,
            tenure: Tenure::default(),
        }));
    }
}
