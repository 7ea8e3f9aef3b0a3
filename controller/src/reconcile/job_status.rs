//! Writing a job's status, and knowing whether it can be written.

use std::collections::BTreeMap;

use kube::Resource;
use lattice_common::api::{JobPhase, LatticeJobStatus};

use super::{
    Context,
    compiler::Compiler,
    context::{STATUS, event, object},
};
use crate::{
    admission::Shape,
    cache::{JobInfo, Key},
    lifecycle::{self, AdmissionTerms},
    writer::{Change, Priority, Target},
};

pub(super) const KIND: &str = "LatticeJob";
pub(super) const OVER_QUOTA: &str = "ResourceQuota";
/// The purpose of a dry run of an admission.
pub(super) const PROBE: &str = "probe";

/// A status that is being written, and that planning is to count on meanwhile.
pub(crate) type Assumption = (Key, LatticeJobStatus);

pub(super) fn target(info: &JobInfo) -> Target {
    Target { kind: KIND, key: info.key.clone() }
}

/// Whether its last write, or the last dry run of one, failed.
pub(super) fn has_failed(context: &Context<'_>, info: &JobInfo) -> bool {
    let target = target(info);
    [STATUS, PROBE].iter().any(|purpose| context.writes.error(&target, purpose).is_some())
}

/// `None` if `change` changes nothing.
pub(super) fn changed(
    info: &JobInfo,
    change: impl FnOnce(&mut LatticeJobStatus),
) -> Option<LatticeJobStatus> {
    let mut status = info.job.status.clone().unwrap_or_default();
    status.observed_generation = info.job.metadata.generation;
    change(&mut status);
    (info.job.status.as_ref() != Some(&status)).then_some(status)
}

pub(super) fn accepts(context: &Context<'_>, info: &JobInfo, priority: Priority) -> bool {
    info.assumed.is_none() && context.writes.accepts(&target(info).write(STATUS, priority))
}

/// Changes the status if that can be done now, and returns it.
pub(super) fn update(
    context: &Context<'_>,
    info: &JobInfo,
    priority: Priority,
    change: impl FnOnce(&mut LatticeJobStatus),
) -> Option<Assumption> {
    let status = changed(info, change)?;
    write(context, info, priority, &status).then(|| (info.key.clone(), status))
}

/// Returns whether the write was taken.
pub(super) fn write(
    context: &Context<'_>,
    info: &JobInfo,
    priority: Priority,
    status: &LatticeJobStatus,
) -> bool {
    let job = &**info.job;
    let is_admission = status.admission.is_some() && job.admission().is_none();
    let change = || {
        tracing::debug!(phase = %status.phase, reason = status.reason, "{}", status.message);
        let version = job.metadata.resource_version.as_deref();
        let mut change = Change::of([
            object(context.cache.jobs.kind, job).replace_status(version, status, false)
        ]);
        change.tells_of_failure = Some(job.object_ref(&()));
        // A job that is requeued is announced once the planner has said why it waits.
        let reason_before = job.status.as_ref().map_or("", |before| &before.reason);
        if status.reason == reason_before || status.reason == lifecycle::REQUEUED {
            return change;
        }
        let is_queued = status.admission.is_none()
            && matches!(status.phase, JobPhase::Queued | JobPhase::Preempted);
        let reason = if is_queued { lifecycle::QUEUED } else { &status.reason };
        let is_routine =
            [lifecycle::QUEUED, lifecycle::ADMITTED, "Starting", "Running"].contains(&reason);
        change.job_event = Some(reason.to_owned());
        // A success needs nobody's attention, and its condition outlasts an Event.
        change.announcing(
            (status.phase != JobPhase::Succeeded)
                .then(|| event(job, !is_routine, reason, &status.message)),
        )
    };
    info.assumed.is_none()
        && context
            .writes
            .submit(target(info).write(STATUS, priority).holding_gpus(is_admission), change)
}

/// What is taken of a quota changes too often to rewrite a long queue for.
pub(super) fn over_quota(context: &Context<'_>, info: &JobInfo, why: &str) {
    let is_told = info.job.status.as_ref().is_some_and(|status| {
        status.reason == OVER_QUOTA && status.observed_generation == info.job.metadata.generation
    });
    let is_refreshed = context.now.as_second() % 10 == 0;
    if !is_told || is_refreshed {
        update(context, info, Priority::Report, |status| {
            lifecycle::queue(status, OVER_QUOTA, why, context.now);
        });
    }
}

/// `queue` and `nodes` are absent when others choose them.
pub(super) fn admit(
    context: &Context<'_>,
    compiler: &Compiler,
    info: &JobInfo,
    queue: Option<&str>,
    nodes: BTreeMap<String, u32>,
    backfill: Option<lattice_common::api::Backfill>,
) -> Option<Assumption> {
    if !accepts(context, info, Priority::Work) {
        return None;
    }
    let terms = AdmissionTerms {
        queue: queue.map(str::to_owned),
        nodes,
        milli_gpu: info.shape.as_deref().map_or(0, Shape::milli),
        backends: compiler.platform.for_job(&info.job).backends,
    };
    update(context, info, Priority::Work, |status| {
        // What it failed of may have been what was corrected, which is no evidence against a node.
        if info.job.was_corrected() {
            status.avoided_nodes.clear();
            status.false_starts = 0;
        }
        lifecycle::admit(status, terms, context.now);
        lifecycle::note_backfill(status, backfill);
    })
}

/// Asks whether an admission would be stored, without storing it.
pub(super) fn probe(context: &Context<'_>, info: &JobInfo, priority: Priority) {
    context.writes.submit(target(info).write(PROBE, priority), || {
        let mut status = info.job.status.clone().unwrap_or_default();
        let terms = AdmissionTerms {
            queue: Some(status.queue.clone().unwrap_or_default()),
            nodes: [("probe".to_owned(), info.job.spec.workers)].into(),
            milli_gpu: info.shape.as_deref().map_or(0, Shape::milli),
            backends: status.backends.clone().unwrap_or_default(),
        };
        lifecycle::admit(&mut status, terms, context.now);
        let version = info.job.metadata.resource_version.as_deref();
        let mut change = Change::of([
            object(context.cache.jobs.kind, &**info.job).replace_status(version, &status, true)
        ]);
        change.tells_of_failure = Some(info.job.object_ref(&()));
        change
    });
}
