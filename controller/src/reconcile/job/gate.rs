//! Which waiting jobs are offered for admission. The others are held, and told why.

use super::launch;
use crate::{
    cache::{JobIndex, JobInfo},
    config::AdmissionMode,
    kueue,
    lifecycle::{self, Backoff},
    reconcile::{
        Context,
        candidate::{self, Candidate},
        children,
        compiler::Compiler,
        job_status::{self, Assumption},
    },
    workload::resource_quota::Quotas,
    writer::{Change, Priority},
};

/// Jobs that need no admission are started.
pub(crate) fn candidates<'a>(
    context: &Context<'_>,
    compiler: &Compiler,
    jobs: &'a JobIndex,
    quotas: &mut Quotas<'_>,
) -> (Vec<Candidate<'a>>, Vec<Assumption>) {
    let cache = context.cache;
    let knows_volcano = cache.knows(&cache.volcano_jobs);
    let hangs = context.writes.queue.hangs(children::OF_JOB, context.writes.now);
    let (mut candidates, mut started) = (Vec::new(), Vec::new());
    for info in jobs.iter().filter(|info| info.is_waiting()) {
        // Or each job of the namespace in turn would keep its GPUs for as long as a request may take.
        let is_doubted = hangs
            .get(info.namespace())
            .is_some_and(|since| !launch::has_passed_since(context, info, *since));
        if is_doubted {
            info.awaits_dry_run.set(true);
        }
        if let Some((reason, why)) = obstacle(context, compiler, info) {
            job_status::update(context, info, Priority::Report, |status| {
                lifecycle::hold(status, reason, &why);
            });
            continue;
        }
        let is_pausing = Backoff::of(&info.job).is_some_and(|backoff| backoff.until > context.now)
            || is_resting(context, info);
        if is_doubted || is_pausing || (!knows_volcano && uses_volcano(compiler, info)) {
            continue;
        }
        let mode = context.options.admission;
        let Some(shape) = info.shape.as_deref().filter(|_| mode != AdmissionMode::Off) else {
            started.extend(
                candidate::start(context, compiler, quotas, info)
                    .filter(|_| info.quota_usage.is_some()),
            );
            continue;
        };
        // Kueue would keep quota, and preempt, for a job that cannot start.
        match (mode == AdmissionMode::Kueue).then(|| candidate::shortage(quotas, info)).flatten() {
            Some(why) => job_status::over_quota(context, info, &why),
            None => candidates.push(Candidate { info, shape }),
        }
    }
    (candidates, started)
}

/// For a job of which no pod is left: whether Volcano might yet forget its next Job.
fn is_resting(context: &Context<'_>, info: &JobInfo) -> bool {
    let Some(status) = info.job.status.as_ref().filter(|_| info.uses_volcano()) else {
        return false;
    };
    let known = info.pods_gone.get().filter(|(attempt, _)| *attempt == status.attempts);
    let (attempt, gone) = known.unwrap_or((status.attempts, context.now));
    info.pods_gone.set(Some((attempt, gone)));
    context.now < lifecycle::name_is_free_at(&info.job, gone)
}

fn uses_volcano(compiler: &Compiler, info: &JobInfo) -> bool {
    let has_started = info.job.status.as_ref().is_some_and(|status| status.backends.is_some());
    if has_started { info.uses_volcano() } else { compiler.platform.uses_volcano() }
}

/// A Job whose creation got no answer can appear after its admission was given back. Returns whether there is one.
fn stop_unadmitted_job(context: &Context<'_>, info: &JobInfo) -> bool {
    if info.job.status.is_none() {
        return false;
    }
    let mut owned = context.index.children.of(info.uid()).iter();
    let Some((kind, child)) = owned.find(|(_, child)| child.job().is_some()) else { return false };
    if !child.is_deleting {
        let write = children::of_job(&info.key).write("stop", Priority::Work);
        context.writes.submit(write, || {
            Change::of([children::delete(*kind, child)])
                .noting("deleted a Job that has no admission")
        });
    }
    true
}

/// A reason, and its message.
fn obstacle(
    context: &Context<'_>,
    compiler: &Compiler,
    info: &JobInfo,
) -> Option<(&'static str, String)> {
    if stop_unadmitted_job(context, info) {
        let why = "the Job of an earlier attempt still exists; if it stays, look at its finalizers and at webhooks";
        return Some(("EarlierJob", why.to_owned()));
    }
    if info.job.spec.suspend {
        return Some((
            lifecycle::SUSPENDED,
            format!("it is suspended; `lattice resume {}` lets it start", info.name()),
        ));
    }
    if let Some(why) = Backoff::of(&info.job).and_then(|backoff| backoff.needs_edit) {
        return Some((
            "CannotStart",
            format!("correct it with `kubectl edit latticejob {}`: {why}", info.name()),
        ));
    }
    if let Some(why) = &info.refusal {
        return Some(("Refused", why.clone()));
    }
    if let Some(why) = &info.forbidden {
        return Some(("LimitRange", why.clone()));
    }
    let spec = &info.job.spec;
    let is_planned = context.options.admission == AdmissionMode::Native && spec.gpu.is_some();
    if !is_planned && spec.topology.as_ref().is_some_and(|topology| topology.required.is_some()) {
        let why = "spec.topology.required: only a GPU job under native admission is placed by Lattice; use a pod affinity";
        return Some(("Refused", why.to_owned()));
    }
    if uses_volcano(compiler, info) {
        if let Some(pod) = context.index.pods.of_job(info.namespace(), info.name()).first() {
            return Some(("EarlierPods", lifecycle::leftover(pod)));
        }
    } else if let Some(why) = missing_queue_label(context, info) {
        return Some(("NeedsQueueLabel", why));
    }
    launch::still_blocked(context, compiler, info).map(|why| (lifecycle::BLOCKED, why))
}

fn missing_queue_label(context: &Context<'_>, info: &JobInfo) -> Option<String> {
    let queues = &context.cache.default_queues;
    if queues.is_empty() || info.job.spec.gpu.is_none() {
        return None;
    }
    queues.get(info.namespace(), kueue::DEFAULT_QUEUE)?;
    kueue::missing_label(&info.job)
}
