//! `--admission kueue`: a Workload for each GPU job, and its part of Kueue's protocol.

use std::{collections::HashSet, rc::Rc};

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use lattice_common::{
    api::{Condition, JobPhase, LatticeJob, names, set_condition},
    cluster::{ClusterError, call},
};
use lattice_controller::{
    compile::{Placement, Workload, job},
    lifecycle,
};
use serde_json::{Value, json};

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
/// The job's generation that a Workload was made from.
const GENERATION: &str = "lattice.dev/generation";

fn workload_name(entry: &JobEntry) -> String {
    format!("latticejob-{}", entry.name())
}

fn workload_of(context: &Context<'_>, entry: &JobEntry) -> Option<Rc<Child>> {
    context
        .world
        .children(KIND)
        .get(entry.namespace(), &workload_name(entry))
        .filter(|child| child.owner.as_deref() == Some(entry.uid()))
}

fn conditions(workload: &Child) -> Vec<Condition> {
    serde_json::from_value(workload.object["status"]["conditions"].clone()).unwrap_or_default()
}

fn holding(workload: &Child, kind: &str) -> Option<Condition> {
    conditions(workload).into_iter().find(|found| found.type_ == kind && found.status == "True")
}

/// Whether Kueue may still count the job's Workload.
pub(crate) fn may_hold_quota(context: &Context<'_>, entry: &JobEntry) -> bool {
    context.options.admission == AdmissionMode::Kueue
        && workload_of(context, entry).map_or(!context.world.children(KIND).is_synced(), |found| {
            holding(&found, "Finished").is_none()
        })
}

pub(super) async fn pass<'a>(
    pass: &Pass<'a>,
    roster: &'a Roster,
    candidates: &[Candidate<'a>],
) -> Result<(), ClusterError> {
    let (context, now) = (pass.context, pass.context.now);
    let mut updates = orphans(pass, roster);
    let offered: HashSet<_> =
        candidates.iter().map(|candidate| candidate.listed.entry.uid()).collect();
    let jobs = roster.unfinished().chain(roster.holding_quota());
    for (entry, workload) in
        jobs.filter_map(|entry| Some((entry, workload_of(pass.context, entry)?)))
    {
        match (entry.job.admission(), holding(&workload, "Evicted")) {
            _ if entry.job.phase().is_finished() => finish(pass, entry, &workload).await,
            (Some(admission), Some(eviction)) if admission.ending.is_none() => {
                let message = format!("evicted by Kueue: {}", eviction.message);
                updates.extend(Update::of(entry, |status| {
                    lifecycle::preempt(status, &message, None, now);
                }));
            }
            // Only now are its pods gone.
            (None, Some(eviction)) if holding(&workload, "QuotaReserved").is_some() => {
                release(pass, &workload, &eviction).await;
            }
            // A job that is held must not keep quota that it cannot use.
            (None, None)
                if entry.job.phase() == JobPhase::Pending && !offered.contains(entry.uid()) =>
            {
                context.note(
                    "a Workload",
                    entry.name(),
                    children::delete(context, KIND, &workload).await,
                );
            }
            _ => {}
        }
    }
    let offer = async |candidate: &Candidate<'a>| {
        let entry = &*candidate.listed.entry;
        let waits = |message: &str| {
            Update::of(entry, |status| lifecycle::queue(status, "Kueue", message, now))
        };
        match workload_of(pass.context, entry) {
            Some(found)
                if holding(&found, "Admitted").is_some()
                    && holding(&found, "Evicted").is_none()
                    && is_current(entry, &found) =>
            {
                start(pass, entry, Some(&candidate.shape))
            }
            Some(found) if !is_current(entry, &found) => {
                context.note(
                    "a Workload",
                    entry.name(),
                    children::delete(context, KIND, &found).await,
                );
                None
            }
            Some(found) => waits(&format!(
                "waits for Kueue to admit Workload {} to LocalQueue {}",
                found.name,
                local_queue(&entry.job)
            )),
            None => pass
                .children
                .ensure(context, entry.uid(), &offer_to_kueue(pass, candidate))
                .await
                .err()
                .and_then(|error| waits(&error.to_string())),
        }
    };
    let (known, new): (Vec<_>, Vec<_>) = candidates
        .iter()
        .partition(|candidate| workload_of(pass.context, &candidate.listed.entry).is_some());
    updates.extend(
        concurrently(known.into_iter().chain(new.into_iter().take(MOST_WRITES)).map(offer))
            .await
            .into_iter()
            .flatten(),
    );
    store_all(context, updates).await
}

/// Running jobs whose Workload was deleted, so that Kueue no longer counts them.
fn orphans<'a>(pass: &Pass<'_>, roster: &'a Roster) -> Vec<Update<'a>> {
    let is_orphan = |entry: &&JobEntry| {
        entry.job.admission().is_some_and(|admission| {
            admission.milli_gpu > 0 && admission.nodes.is_empty() && admission.ending.is_none()
        }) && pass.context.world.children(KIND).is_synced()
            && workload_of(pass.context, entry).is_none()
    };
    let stop = |status: &mut _| {
        lifecycle::preempt(status, "its Workload was deleted", None, pass.context.now);
    };
    roster.unfinished().filter(is_orphan).filter_map(|entry| Update::of(entry, stop)).collect()
}

/// A Workload's pod sets cannot change, so an edit before the first start makes a new one.
fn is_current(entry: &JobEntry, workload: &Child) -> bool {
    let has_started = entry.job.status.as_ref().is_some_and(|status| status.attempts > 0);
    let made_from = workload.object["metadata"]["annotations"][GENERATION].as_str();
    has_started || made_from.and_then(|text| text.parse().ok()) == entry.job.metadata.generation
}

fn local_queue(job: &LatticeJob) -> &str {
    let given = [
        job.annotations().get(names::QUEUE_ANNOTATION),
        job.spec.queue_name.as_ref(),
        job.labels().get("kueue.x-k8s.io/queue-name"),
    ];
    given.into_iter().flatten().next().map_or("default", String::as_str)
}

/// The Workload, after the DRA claim template that Kueue reads to count its devices.
fn offer_to_kueue(pass: &Pass<'_>, Candidate { listed, shape }: &Candidate<'_>) -> Vec<Value> {
    let (entry, found) = (&listed.entry, &listed.entry.job);
    let mut objects = job::attempt(
        found,
        &pass.scene.platform.for_job(found),
        Some(&shape.gpu),
        &Placement::Compliant,
        1,
    );
    let runner = objects.pop().unwrap_or_default();
    let template = runner.pointer("/spec/template").or(runner.pointer("/spec/tasks/0/template"));
    let spec = json!({
        "queueName": local_queue(found),
        "priority": found.spec.priority,
        "podSets": [{"name": "main", "count": found.spec.workers, "template": template}],
    });
    let mut object = Workload::from(found).child(
        "kueue.x-k8s.io/v1beta2",
        KIND.name,
        &workload_name(entry),
        spec,
    );
    object["metadata"]["annotations"] =
        json!({GENERATION: found.metadata.generation.unwrap_or(0).to_string()});
    objects.push(object);
    objects
}

async fn patch_status(pass: &Pass<'_>, workload: &Child, status: Value) {
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": workload.object["metadata"]["resourceVersion"]}, "status": status}),
    );
    let (api, name) = (children::api(pass.context, KIND, &workload.namespace), &workload.name);
    let patched = call(api.patch_status(name, &PatchParams::default(), &patch)).await;
    pass.context.note(
        "a Workload",
        name,
        patched.map(|stored| pass.context.world.children(KIND).saw(&stored)),
    );
}

/// Kueue frees an evicted Workload's quota only when its owner says so.
async fn release(pass: &Pass<'_>, workload: &Child, eviction: &Condition) {
    let (mut all, now) = (conditions(workload), pass.context.now);
    set_condition(&mut all, "QuotaReserved", false, "Pending", &eviction.message, now);
    set_condition(
        &mut all,
        "Admitted",
        false,
        "NoReservation",
        "The workload has no reservation",
        now,
    );
    let at_once = ["Preempted", "NodeFailures"].contains(&eviction.reason.as_str());
    set_condition(&mut all, "Requeued", at_once, &eviction.reason, &eviction.message, now);
    patch_status(pass, workload, json!({"admission": null, "conditions": all})).await;
}

async fn finish(pass: &Pass<'_>, entry: &JobEntry, workload: &Child) {
    if holding(workload, "Finished").is_none() {
        let (mut all, reason) = (
            conditions(workload),
            if entry.job.phase() == JobPhase::Succeeded { "Succeeded" } else { "Failed" },
        );
        set_condition(
            &mut all,
            "Finished",
            true,
            reason,
            entry.job.status.as_ref().map_or("", |status| &status.message),
            pass.context.now,
        );
        patch_status(pass, workload, json!({"conditions": all})).await;
    }
}

/// The job with the node labels and tolerations of the flavors that Kueue assigned.
pub(super) async fn with_flavors(
    pass: &Pass<'_>,
    entry: &JobEntry,
) -> Result<LatticeJob, ChildError> {
    let mut found = entry.job.clone();
    let assigned = workload_of(pass.context, entry).and_then(|workload| {
        workload.object.pointer("/status/admission/podSetAssignments/0/flavors").cloned()
    });
    let names: std::collections::BTreeSet<_> = assigned
        .iter()
        .filter_map(Value::as_object)
        .flat_map(|flavors| flavors.values())
        .filter_map(Value::as_str)
        .collect();
    let api =
        Api::<DynamicObject>::all_with(pass.context.client.clone(), &Kind::KUEUE_FLAVOR.resource());
    for name in names {
        let flavor = call(api.get(name)).await.map_err(|cause| ChildError::Write {
            what: format!("a Job of ResourceFlavor {name}"),
            cause,
        })?;
        let spec = &flavor.data["spec"];
        found
            .spec
            .node_selector
            .append(&mut serde_json::from_value(spec["nodeLabels"].clone()).unwrap_or_default());
        found
            .spec
            .tolerations
            .append(&mut serde_json::from_value(spec["tolerations"].clone()).unwrap_or_default());
    }
    Ok(found)
}
