//! What holds a waiting job back besides its queue and the nodes: its namespace, and its own false starts.

use jiff::Timestamp;
use lattice_common::duration::after;

use super::WaitingJob;
use crate::{
    admission::{Limits, Policy, Waiting},
    lifecycle::Backoff,
    workload::resource_quota::Quotas,
};

pub(super) struct JobLimits<'a, 'q> {
    pub(super) jobs: &'a [WaitingJob<'a>],
    pub(super) waiting: &'a [Waiting<'a>],
    pub(super) policy: &'a Policy,
    pub(super) quotas: &'a mut Quotas<'q>,
    pub(super) now: Timestamp,
    /// Each job that a ResourceQuota keeps out, with why.
    pub(super) over_quota: Vec<(usize, String)>,
}

impl WaitingJob<'_> {
    fn namespace(&self) -> &str {
        self.job.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Its priority, and since when it has waited. After a false start it goes behind all others,
    /// until it has been passed for as long as any job may be.
    pub(super) fn rank(&self, policy: &Policy, now: Timestamp) -> (i32, Timestamp) {
        let priority = self.job.spec.priority;
        if let Some(backoff) = Backoff::of(self.job).filter(|backoff| backoff.is_lasting) {
            let is_behind = now < after(backoff.until, policy.reserve_after);
            return (if is_behind { i32::MIN } else { priority }, backoff.until);
        }
        let ending = self.job.status.as_ref().and_then(|status| status.last_ending.as_ref());
        let since =
            ending.map(|ending| &ending.time).or(self.job.metadata.creation_timestamp.as_ref());
        (priority, since.map_or(now, |time| time.0))
    }
}

impl Limits for JobLimits<'_, '_> {
    fn may_start(&mut self, index: usize) -> bool {
        let job = &self.jobs[index];
        let Some(shortage) =
            job.quota_usage.and_then(|usage| self.quotas.shortage(job.namespace(), usage))
        else {
            return true;
        };
        // Or smaller jobs of its namespace would pass it for ever.
        if shortage.passes
            && after(self.waiting[index].since, self.policy.reserve_after) <= self.now
        {
            self.charge(index);
        }
        self.over_quota.push((index, shortage.message));
        false
    }

    fn may_preempt(&self, index: usize) -> bool {
        Backoff::of(self.jobs[index].job).is_none_or(|backoff| !backoff.is_lasting)
    }

    fn charge(&mut self, index: usize) {
        let job = &self.jobs[index];
        if let Some(usage) = job.quota_usage {
            self.quotas.charge(job.namespace(), usage, 0, 0);
        }
    }
}
