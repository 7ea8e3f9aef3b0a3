//! What the reconcilers of jobs are handed.

use std::rc::Rc;

use super::Context;
use crate::{
    admission::{Policy, Shape},
    cache::{Child, JobIndex, JobInfo, Store},
    fleet::Fleet,
    scheduler::{AdmittedJob, Snapshot},
};

/// A job that only admission keeps from starting.
pub(crate) struct Candidate<'a> {
    pub(super) info: &'a JobInfo,
    pub(super) shape: &'a Shape,
}

#[derive(Clone)]
pub(crate) struct QueuePolicy {
    /// Or why no job can be admitted.
    pub(super) parsed: Result<Rc<Policy>, Rc<str>>,
    pub(super) version: u64,
}

/// The store of the Jobs that attempts compile to.
pub(super) fn job_store<'a>(context: &Context<'a>, uses_volcano: bool) -> &'a Store<Child> {
    if uses_volcano { &context.cache.volcano_jobs } else { &context.cache.batch_jobs }
}

/// Also returns the admitted jobs, in the snapshot's order.
pub(super) fn snapshot<'a>(
    context: &Context<'a>,
    fleet: &'a Fleet,
    jobs: &'a JobIndex,
) -> (Snapshot<'a>, Vec<&'a JobInfo>) {
    let (mut admitted, mut infos) = (Vec::new(), Vec::new());
    for info in jobs.iter() {
        let Some(status) = info.assumed_status() else { continue };
        let Some(admission) = &status.admission else { continue };
        let has_failed = || {
            context.writes.error(&super::job_status::target(info), super::context::STATUS).is_some()
        };
        let is_writable = info.job.spec.preemptible && info.assumed.is_none() && !has_failed();
        admitted.push(AdmittedJob {
            job: &info.job,
            status,
            admission,
            shape: info.shape.as_deref(),
            is_writable,
        });
        infos.push(info);
    }
    let cache = context.cache;
    // Without the claims, every device would look free.
    let knows_dra = cache.dra_claims.is_fresh() && cache.dra_devices.is_fresh();
    let snapshot = Snapshot {
        fleet,
        pods: &context.index.pods,
        dra_devices: if knows_dra { cache.dra_devices.all() } else { Vec::new() },
        dra_claims: cache.dra_claims.all(),
        admitted,
        now: context.now,
    };
    (snapshot, infos)
}
