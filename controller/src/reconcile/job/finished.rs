//! What a finished or deleted job leaves behind: workers that still run, and quota that Kueue still counts.

use crate::{
    cache::{FinishedJob, JobIndex, JobInfo, Key, split_key},
    config::AdmissionMode,
    fleet::{Fleet, pods::PodFacts},
    lifecycle,
    reconcile::{Context, candidate::job_store, children},
    writer::{Change, Object, Priority, Target},
};

/// Returns whether a later pass must look at the job again.
pub(super) fn tidy(context: &Context<'_>, key: &Key, job: &FinishedJob) -> bool {
    let has_workers = stop_workers(context, key, job);
    has_workers || may_hold_quota(context, job)
}

/// Deletes the jobs whose `ttlSecondsAfterFinished` has passed.
pub(super) fn expire(context: &Context<'_>, jobs: &JobIndex) {
    for ((_, uid), key) in jobs.expiring.iter().take_while(|((at, _), _)| *at <= context.now) {
        let (namespace, name) = split_key(key);
        let object = Object::new(context.cache.jobs.kind, namespace, name);
        let write = Target::new("expired job", namespace, name).write("expire", Priority::Report);
        context.writes.submit(write, || {
            Change::of([object.delete(uid)])
                .noting("deleted, as its ttlSecondsAfterFinished has passed")
        });
    }
}

/// While a finalizer keeps a deleted job, Kubernetes leaves its Job alone.
pub(super) fn stop_if_kept(context: &Context<'_>, info: &JobInfo) {
    let deleted = info.job.metadata.deletion_timestamp.as_ref();
    if !deleted.is_some_and(|time| lifecycle::is_overdue(time.0, context.now)) {
        return;
    }
    let kind = job_store(context, info.uses_volcano()).kind;
    let Some(child) = context.index.children.one(info.uid(), kind) else { return };
    delete_pods(
        context,
        &context.index.pods.of_attempt(info.namespace(), info.name(), Some(&child.uid)),
    );
    if !child.is_deleting {
        let write = children::of_job(&info.key).write("stop", Priority::Work);
        context.writes.submit(write, || {
            Change::of([children::delete(kind, child)])
                .noting("deleted the Job of a job that was deleted, and that a finalizer keeps")
        });
    }
}

fn stop_workers(context: &Context<'_>, key: &Key, job: &FinishedJob) -> bool {
    let store = job_store(context, job.used_volcano);
    let Some(child) = context.index.children.one(&job.uid, store.kind) else {
        return !context.cache.knows(store);
    };
    let (namespace, name) = split_key(key);
    let pods = context.index.pods.of_attempt(namespace, name, Some(&child.uid));
    if !child.is_deleting && lifecycle::must_stop(job.has_timed_out, job.at, &pods, context.now) {
        let notice = "deleted its Job, to stop the workers of a job that has ended";
        let write = children::of_job(key).write("stop", Priority::Work);
        context.writes.submit(write, || {
            Change::of(
                super::last_lines::keep(context, child)
                    .into_iter()
                    .chain([children::delete(store.kind, child)]),
            )
            .noting(notice)
        });
    }
    if lifecycle::is_overdue(job.at, context.now) {
        delete_pods(context, &pods);
    }
    job.has_timed_out || pods.iter().any(|pod| !pod.has_ended())
}

fn may_hold_quota(context: &Context<'_>, job: &FinishedJob) -> bool {
    let store = &context.cache.workloads;
    if context.options.admission != AdmissionMode::Kueue {
        return false;
    }
    match context.index.children.one(&job.uid, store.kind).and_then(|child| child.workload()) {
        Some(workload) => !workload.is_finished(),
        None => !context.cache.knows(store),
    }
}

/// For an attempt whose Job does not go, and so does not take its pods with it.
pub(super) fn delete_pods(context: &Context<'_>, pods: &[&PodFacts]) {
    for pod in pods.iter().filter(|pod| !pod.has_ended() && pod.deleting.is_none()) {
        context.stop_pod(pod, "deleted, since its attempt has ended and its Job stays", None);
    }
}

/// Of every job, whether or not that still exists or has an admission.
pub(super) fn abandon_stranded_workers(context: &Context<'_>, fleet: &Fleet) {
    let stopping = context.index.pods.live().filter(|pod| pod.deleting.is_some() && !pod.is_forced);
    for pod in stopping.filter(|pod| pod.job.is_some() && pod.workload.is_some()) {
        let Some(node) = &pod.node else { continue };
        let state = lifecycle::node_state(fleet, node, Some(pod), true, context.now);
        if lifecycle::is_stranded(pod, &state, context.now) {
            context.abandon_pod(pod);
        }
    }
}
