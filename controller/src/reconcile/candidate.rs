//! What the reconcilers of jobs are handed.

use std::{collections::BTreeMap, rc::Rc, sync::LazyLock};

use lattice_common::api::{Backfill, LatticeJob};

use super::{
    Context,
    compiler::Compiler,
    job_status::{self, Assumption},
};
use crate::{
    admission::{Policy, Shape},
    cache::{Child, JobIndex, JobInfo, Store},
    fleet::{Fleet, pods::PodFacts},
    scheduler::{AdmittedJob, Repairs, Snapshot},
    workload::resource_quota::{Quota, Quotas},
};

/// A job that only admission keeps from starting.
pub(crate) struct Candidate<'a> {
    pub(super) info: &'a JobInfo,
    pub(super) shape: &'a Shape,
}

/// Gangs of other kinds, as the scheduler is handed them.
#[derive(Default)]
pub(crate) struct Gangs {
    pub(super) waiting: Vec<WaitingGang>,
    pub(super) admitted: Vec<AdmittedGang>,
    pub(super) expected: Vec<PodFacts>,
    /// The jobs that their GPUs are held for.
    pub(super) nominations: Vec<String>,
}

impl Gangs {
    pub(super) fn add_to<'a>(&'a self, snapshot: &mut Snapshot<'a>) {
        snapshot.expected = &self.expected;
        snapshot.admitted.extend(self.admitted.iter().filter_map(|gang| {
            Some(AdmittedJob {
                job: &gang.job,
                status: gang.job.status.as_ref()?,
                admission: gang.job.admission()?,
                shape: None,
                is_writable: gang.is_writable,
                is_endless: gang.is_endless,
            })
        }));
    }
}

/// Its fields mean what [`AdmittedJob`]'s do.
pub(super) struct AdmittedGang {
    pub(super) job: LatticeJob,
    pub(super) is_writable: bool,
    pub(super) is_endless: bool,
}

pub(super) struct WaitingGang {
    pub(super) job: LatticeJob,
    pub(super) shape: Rc<Shape>,
    pub(super) queue: usize,
    pub(super) arrival: u64,
    /// Its record has been written, so its admission can be too.
    pub(super) is_stored: bool,
}

/// What the scheduler decided, by a gang's place among the waiting or the admitted.
pub(crate) enum GangDecision {
    Admit { waiting: usize, queue: String, nodes: Vec<(String, u32)>, backfill: Option<Backfill> },
    Wait { waiting: usize, queue: String, reason: &'static str, message: String },
    Preempt { admitted: usize, message: String, nomination: String },
}

#[derive(Clone)]
pub(crate) struct QueuePolicy {
    /// Or why no job can be admitted.
    pub(super) parsed: Result<Rc<Policy>, Rc<str>>,
    pub(super) version: u64,
}

impl QueuePolicy {
    /// For its timeouts, which hold even while it is invalid.
    pub(super) fn or_default(&self) -> &Policy {
        static DEFAULT: LazyLock<Policy> = LazyLock::new(Policy::default);
        self.parsed.as_deref().unwrap_or(&DEFAULT)
    }
}

/// The store of the Jobs that attempts compile to.
pub(super) fn job_store<'a>(context: &Context<'a>, uses_volcano: bool) -> &'a Store<Child> {
    if uses_volcano { &context.cache.volcano_jobs } else { &context.cache.batch_jobs }
}

/// What the quotas have left, with every admitted job counted.
pub(crate) fn quotas_left<'a>(
    context: &Context<'_>,
    quotas: &'a [Rc<Quota>],
    jobs: &JobIndex,
) -> Quotas<'a> {
    let mut left = Quotas::new(quotas.iter().map(|quota| &**quota));
    for info in jobs.iter() {
        let admission = info.assumed_status().and_then(|status| status.admission.as_ref());
        let Some((usage, admission)) = info.quota_usage.as_ref().zip(admission) else { continue };
        let pods = context.index.pods.of_job(info.namespace(), info.name()).iter();
        let own = pods.filter(|pod| admission.child.is_none() || pod.attempt == admission.child);
        let count = |pods: usize| u32::try_from(pods).unwrap_or(u32::MAX);
        let ended = own.clone().filter(|pod| pod.has_ended()).count();
        left.charge(info.namespace(), usage, count(own.count()), count(ended));
    }
    left
}

/// Why the job's namespace has no room for it.
pub(super) fn shortage(quotas: &Quotas<'_>, info: &JobInfo) -> Option<String> {
    Some(quotas.shortage(info.namespace(), info.quota_usage.as_ref()?)?.message)
}

/// For a job that our queues have no say in. `None` if its namespace has no room, or nothing can be written now.
pub(super) fn start(
    context: &Context<'_>,
    compiler: &Compiler,
    quotas: &mut Quotas<'_>,
    info: &JobInfo,
) -> Option<Assumption> {
    if let Some(why) = shortage(quotas, info) {
        job_status::over_quota(context, info, &why);
        return None;
    }
    if let Some(usage) = &info.quota_usage {
        quotas.charge(info.namespace(), usage, 0, 0);
    }
    job_status::admit(context, compiler, info, None, BTreeMap::new(), None)
}

/// Also returns the admitted jobs, in the snapshot's order.
pub(super) fn snapshot<'a>(
    context: &Context<'a>,
    fleet: &'a Fleet,
    jobs: &'a JobIndex,
    repairs: &'a Repairs,
) -> (Snapshot<'a>, Vec<&'a JobInfo>) {
    let (mut admitted, mut infos) = (Vec::new(), Vec::new());
    let hangs = context.writes.queue.hangs(job_status::KIND, context.writes.now);
    // A job that is being deleted counts for its pods alone.
    for info in jobs.iter().filter(|info| !info.is_deleting()) {
        let Some(status) = info.assumed_status() else { continue };
        let Some(admission) = &status.admission else { continue };
        let is_writable = info.assumed.is_none()
            && !hangs.contains_key(info.namespace())
            && !job_status::has_failed(context, info);
        admitted.push(AdmittedJob {
            job: &info.job,
            status,
            admission,
            shape: info.shape.as_deref(),
            is_writable,
            is_endless: false,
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
        expected: &[],
        repairs,
        now: context.now,
    };
    (snapshot, infos)
}
