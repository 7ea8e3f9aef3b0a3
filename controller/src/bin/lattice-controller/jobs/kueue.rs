//! `--admission kueue`: carrying out the steps of Kueue's protocol.

use std::{collections::HashMap, rc::Rc};

use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use lattice_common::{
    api::{JobPhase, LatticeJobStatus},
    cluster::{ClusterError, call},
};
use lattice_controller::{
    kueue::{self, Step, Wish},
    lifecycle,
};
use serde_json::Value;

use super::{Candidate, Pass, Update, start, store_all};
use crate::{
    AdmissionMode,
    children::{self, ChildError},
    context::{Context, MOST_WRITES, concurrently},
    roster::Roster,
    world::{
        Kind,
        facts::{Child, JobEntry},
    },
};

const KIND: &Kind = &Kind::KUEUE_WORKLOAD;

fn workload_of(context: &Context<'_>, entry: &JobEntry) -> Option<Rc<Child>> {
    context
        .world
        .children(KIND)
        .get(entry.namespace(), &kueue::workload_name(&entry.job))
        .filter(|child| child.owner.as_deref() == Some(entry.uid()))
}

/// Whether Kueue may still count the job's Workload.
pub(crate) fn may_hold_quota(context: &Context<'_>, entry: &JobEntry) -> bool {
    context.options.admission == AdmissionMode::Kueue
        && workload_of(context, entry).map_or(!context.world.children(KIND).is_synced(), |found| {
            found.workload.as_ref().is_some_and(|workload| !workload.is_finished())
        })
}

/// Why a GPU job must not be offered to Kueue.
pub(super) fn obstacle(pass: &Pass<'_>, entry: &JobEntry) -> Option<String> {
    entry.job.spec.gpu.as_ref()?;
    pass.context.world.default_queues.get(entry.namespace(), kueue::DEFAULT_QUEUE)?;
    kueue::missing_label(&entry.job)
        .filter(|_| !pass.scene.platform.for_job(&entry.job).uses_volcano())
}

/// Ends an attempt that Kueue has admitted, and whose Job or pods it holds back all the same.
pub(super) fn judge(
    pass: &Pass<'_>,
    entry: &JobEntry,
    child: Option<&Child>,
    status: &mut LatticeJobStatus,
) {
    let Some(child) = child.filter(|_| status.phase == JobPhase::Pending) else { return };
    let is_open = status.admission.as_ref().is_some_and(|admission| admission.ending.is_none());
    if !is_open || workload_of(pass.context, entry).is_none() {
        return;
    }
    let is_gated =
        pass.pods.iter().any(|pod| pod.awaits_kueue && pod.attempt.as_ref() == Some(&child.uid));
    if is_gated || child.is_suspended {
        status.admission.iter_mut().for_each(|admission| admission.child = Some(child.uid.clone()));
        let why = kueue::charged_twice(pass.scene.platform.for_job(&entry.job).uses_volcano());
        lifecycle::back_off(status, kueue::CHARGED_TWICE, &why, &[], pass.context.now);
    }
}

pub(super) async fn pass<'a>(
    pass: &Pass<'a>,
    roster: &'a Roster,
    candidates: &[Candidate<'a>],
) -> Result<(), ClusterError> {
    let context = pass.context;
    if context.world.has_crd(KIND) && !context.world.children(KIND).is_synced() {
        return Ok(());
    }
    let offered: HashMap<_, _> =
        candidates.iter().map(|candidate| (candidate.listed.entry.uid(), candidate)).collect();
    let mut steps = Vec::new();
    for entry in roster.unfinished().chain(roster.holding_quota()) {
        let (candidate, stored) = (offered.get(entry.uid()).copied(), workload_of(context, entry));
        let ending = entry.job.status.as_ref().and_then(|status| status.last_ending.as_ref());
        let is_charged_twice = ending.is_some_and(|ending| ending.reason == kueue::CHARGED_TWICE);
        let wish = match candidate {
            Some(_) => Wish::Start,
            None if entry.job.phase() == JobPhase::Pending || is_charged_twice => Wish::Nothing,
            None => Wish::Pause,
        };
        let workload = stored.as_ref().and_then(|child| child.workload.as_deref());
        steps.extend(
            kueue::next(&entry.job, wish, workload, context.now)
                .map(|step| (entry, candidate, step)),
        );
    }
    let (of_jobs, mut writes): (Vec<_>, Vec<_>) = steps
        .into_iter()
        .partition(|(.., step)| matches!(step, Step::Start | Step::Wait(_) | Step::Stop(_)));
    writes.sort_by_key(|(.., step)| *step == Step::Create);
    let all = of_jobs.into_iter().chain(writes.into_iter().take(MOST_WRITES));
    let updates =
        concurrently(all.map(|(entry, candidate, step)| take(pass, entry, candidate, step))).await;
    store_all(context, updates.into_iter().flatten()).await
}

async fn take<'a>(
    pass: &Pass<'_>,
    entry: &'a JobEntry,
    candidate: Option<&Candidate<'_>>,
    step: Step,
) -> Option<Update<'a>> {
    let (context, now) = (pass.context, pass.context.now);
    let waits =
        |message: &str| Update::of(entry, |status| lifecycle::queue(status, "Kueue", message, now));
    let (api, name) =
        (children::api(context, KIND, entry.namespace()), kueue::workload_name(&entry.job));
    let (params, remember) =
        (PatchParams::default(), |stored| context.world.children(KIND).saw(&stored));
    let written = match step {
        Step::Start => return start(pass, entry, Some(&candidate?.shape)),
        Step::Wait(message) => return waits(&message),
        Step::Stop(message) => {
            return Update::of(entry, |status| lifecycle::preempt(status, &message, None, now));
        }
        Step::Create => {
            let platform = pass.scene.platform.for_job(&entry.job);
            let objects = kueue::workload_objects(&entry.job, &platform, &candidate?.shape.gpu);
            let error = pass.children.ensure(context, entry.uid(), &objects).await.err()?;
            return waits(&error.to_string());
        }
        Step::Delete => children::delete(context, KIND, &*workload_of(context, entry)?).await,
        Step::Patch(patch) => {
            call(api.patch(&name, &params, &Patch::Merge(patch))).await.map(remember)
        }
        Step::PatchStatus(patch) => {
            call(api.patch_status(&name, &params, &Patch::Merge(patch))).await.map(remember)
        }
    };
    context.note("a Workload", &name, written);
    None
}

/// Adds what Kueue has assigned to the attempt's Job.
pub(super) async fn assign(
    pass: &Pass<'_>,
    entry: &JobEntry,
    job: &mut Value,
) -> Result<(), ChildError> {
    let stored = workload_of(pass.context, entry);
    let Some(workload) = stored.as_ref().and_then(|child| child.workload.as_deref()) else {
        return Ok(());
    };
    let api =
        Api::<DynamicObject>::all_with(pass.context.client.clone(), &Kind::KUEUE_FLAVOR.resource());
    let mut flavors = Vec::new();
    for name in workload.flavors() {
        let mut flavor = call(api.get(name)).await.map_err(|cause| ChildError::Write {
            what: format!("a Job of ResourceFlavor {name}"),
            cause,
        })?;
        flavors.push(serde_json::from_value(flavor.data["spec"].take()).unwrap_or_default());
    }
    kueue::assign(job, workload, &flavors);
    Ok(())
}
