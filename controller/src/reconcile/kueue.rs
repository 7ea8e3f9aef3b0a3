//! `--admission kueue`: carrying out the steps of Kueue's protocol.

use std::collections::HashMap;

use lattice_common::api::JobPhase;

use super::{
    Context,
    candidate::{self, Candidate},
    children,
    compiler::Compiler,
    job_status::{self, Assumption},
};
use crate::{
    cache::{Child, JobIndex, JobInfo, Key},
    kueue::{self, Step, Wish},
    lifecycle,
    workload::resource_quota::Quotas,
    writer::{self, Change, Object, Priority, Target, Verb, Write},
};

const CREATE: &str = "create";

fn write(key: &Key, purpose: &'static str) -> Write {
    Target { kind: "Workload", key: key.clone() }.write(purpose, Priority::Work)
}

pub(crate) fn reconcile(
    context: &Context<'_>,
    compiler: &Compiler,
    jobs: &JobIndex,
    candidates: &[Candidate<'_>],
    quotas: &mut Quotas<'_>,
) -> Vec<Assumption> {
    let cache = context.cache;
    if !cache.knows(&cache.workloads)
        || !cache.knows(&cache.default_queues)
        || !cache.knows(&cache.flavors)
    {
        return Vec::new();
    }
    let workload_of = |uid| context.index.children.one(uid, cache.workloads.kind);
    for (key, job) in &jobs.finishing {
        let Some(stored) = workload_of(&job.uid) else { continue };
        if let Some(step) =
            stored.workload().and_then(|workload| kueue::finish(job.phase, workload, context.now))
        {
            change_workload(context, key, stored, step);
        }
    }
    let offered: HashMap<_, _> =
        candidates.iter().map(|candidate| (candidate.info.uid(), candidate)).collect();
    let mut assumed = Vec::new();
    // Quota must not be given back while an admission is being written.
    for info in jobs.iter().filter(|info| info.assumed.is_none()) {
        let (candidate, stored) = (offered.get(info.uid()), workload_of(info.uid()));
        let step = kueue::next(
            &info.job,
            wish(info, candidate.is_some()),
            stored.and_then(Child::workload),
            context.now,
        );
        match (step, candidate, stored) {
            (Some(Step::Start), ..) => {
                assumed.extend(candidate::start(context, compiler, quotas, info));
            }
            (Some(Step::Wait(message)), ..) => wait(context, info, &message),
            (Some(Step::Stop(message)), ..) => {
                assumed.extend(job_status::update(context, info, Priority::Work, |status| {
                    lifecycle::preempt(status, &message, None, context.now);
                }));
            }
            (Some(Step::Create), Some(candidate), _) => create(context, compiler, candidate),
            (Some(step), _, Some(stored)) => change_workload(context, &info.key, stored, step),
            _ => {}
        }
    }
    assumed
}

fn wish(info: &JobInfo, is_candidate: bool) -> Wish {
    let ending = info.job.status.as_ref().and_then(|status| status.last_ending.as_ref());
    let is_charged_twice = ending.is_some_and(|ending| ending.reason == kueue::CHARGED_TWICE);
    let backs_off = lifecycle::Backoff::of(&info.job).is_some_and(|backoff| backoff.is_lasting);
    let is_over_quota =
        info.job.status.as_ref().is_some_and(|status| status.reason == job_status::OVER_QUOTA);
    if is_candidate {
        Wish::Start
    } else if info.job.phase() == JobPhase::Pending
        || is_charged_twice
        || backs_off
        || is_over_quota
    {
        Wish::Nothing
    } else {
        Wish::Pause
    }
}

fn wait(context: &Context<'_>, info: &JobInfo, message: &str) {
    job_status::update(context, info, Priority::Report, |status| {
        lifecycle::queue(status, "Kueue", message, context.now);
    });
}

fn create(context: &Context<'_>, compiler: &Compiler, Candidate { info, shape }: &Candidate<'_>) {
    let write = write(&info.key, CREATE);
    if let Some(error) = context.writes.error(&write.target, CREATE) {
        wait(context, info, &error.to_string());
    }
    context.writes.submit(write, || {
        let objects =
            kueue::workload_objects(&info.job, &compiler.platform.for_job(&info.job), &shape.gpu);
        Change::of(children::steps(context, info.uid(), objects))
    });
}

fn change_workload(context: &Context<'_>, key: &Key, stored: &Child, step: Step) {
    let object = Object::new(context.cache.workloads.kind, &stored.namespace, &stored.name);
    let (purpose, step) = match step {
        Step::Delete if !stored.is_deleting => ("delete", object.delete(&stored.uid)),
        Step::Patch(patch) => ("patch", object.patch(patch)),
        Step::PatchStatus(patch) => {
            ("status", writer::Step::Send(object, Verb::PatchStatus(patch)))
        }
        _ => return,
    };
    context.writes.submit(write(key, purpose), || Change::of([step]));
}
