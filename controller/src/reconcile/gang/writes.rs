//! The writes for a gang of another kind: its record, its pods' gates, and its owner's suspension.

use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;
use lattice_common::api::{LatticeGang, names};
use serde_json::{Value, json};

use crate::{
    fleet::{Fleet, PodInfo, selection::HOSTNAME_LABEL},
    lifecycle::{self, gang::Action},
    reconcile::Context,
    workload::foreign::ForeignGang,
    writer::{Change, Event, Object, Priority, Step, Target, Verb, Write, encoded},
};

pub(super) const KIND: &str = "LatticeGang";

pub(super) fn storing(namespace: &str, id: &str, priority: Priority) -> Write {
    Target::new(KIND, namespace, id).write("store", priority)
}

/// What its user would describe.
pub(super) fn subject(gang: &ForeignGang<'_>) -> Option<ObjectReference> {
    let of_pod = || gang.pods.first().map(|(_, pod)| ("v1", "Pod", &pod.name, &pod.uid));
    let of_owner = gang.top.as_ref().map(|top| (top.api_version, top.kind, &top.name, &top.uid));
    let (api_version, kind, name, uid) = of_owner.or_else(of_pod)?;
    let [api_version, kind, name, uid, namespace] =
        [api_version, kind, name, uid, &gang.namespace].map(|text| Some(text.to_owned()));
    Some(ObjectReference { api_version, kind, name, uid, namespace, ..ObjectReference::default() })
}

pub(super) fn new_record(gang: &ForeignGang<'_>) -> LatticeGang {
    let spec = lattice_common::api::LatticeGangSpec {
        kind: gang.kind.clone(),
        name: gang.name.clone(),
        ..Default::default()
    };
    let mut record = LatticeGang::new(&gang.id, spec);
    record.metadata.namespace = Some(gang.namespace.clone());
    record.metadata.owner_references = gang.top.as_ref().map(|top| {
        vec![OwnerReference {
            api_version: top.api_version.to_owned(),
            kind: top.kind.to_owned(),
            name: top.name.clone(),
            uid: top.uid.clone(),
            ..OwnerReference::default()
        }]
    });
    record
}

/// Returns whether the write was taken. It fails if the record has changed since `reason_before` was read.
pub(super) fn store(
    context: &Context<'_>,
    about: Option<ObjectReference>,
    record: &LatticeGang,
    reason_before: &str,
    priority: Priority,
) -> bool {
    let object = Object::new(
        context.cache.gangs.kind,
        &record.namespace().unwrap_or_default(),
        &record.name_any(),
    );
    context.writes.submit(storing(&object.namespace, &object.name, priority), || {
        let step = if record.metadata.resource_version.is_some() {
            Step::Send(object, Verb::Replace(encoded(record)))
        } else {
            object.create(record)
        };
        let status = record.status.clone().unwrap_or_default();
        tracing::debug!(phase = %status.phase, reason = status.reason, "{}", status.message);
        let is_news =
            ![reason_before, lifecycle::REQUEUED, "Running", ""].contains(&status.reason.as_str());
        let is_queued = status.admission.is_none()
            && status.phase != lattice_common::api::JobPhase::Pending
            && !status.phase.is_finished();
        let reason = if is_queued { lifecycle::QUEUED.to_owned() } else { status.reason };
        let is_warning =
            ![lifecycle::QUEUED, lifecycle::ADMITTED, "NotWhole"].contains(&reason.as_str());
        let event = about.clone().filter(|_| is_news).map(|about| Event {
            about,
            is_warning,
            reason,
            message: status.message,
        });
        Change { tells_of_failure: about, ..Change::of([step]).announcing(event) }
    })
}

fn pod_object(context: &Context<'_>, pod: &PodInfo) -> Object {
    Object::new(context.cache.pods.kind, &pod.namespace, &pod.name)
}

fn without_gate(pod: &PodInfo) -> Value {
    let others = pod.gate().into_iter().flat_map(|gate| &gate.other_gates);
    let gates: Vec<_> = others.map(|name| json!({"name": name})).collect();
    json!({"metadata": {"resourceVersion": pod.gate().map(|gate| &gate.version)}, "spec": {"schedulingGates": gates}})
}

/// For a pod that our queues have no say in.
pub(super) fn lift_gate(context: &Context<'_>, pod: &PodInfo, why: &str) {
    let object = pod_object(context, pod);
    context.writes.submit(object.target().write("lift", Priority::Work), || {
        Change::of([object.patch(without_gate(pod))])
            .noting(format!("lifted its gate, since {why}"))
    });
}

fn letting_through(
    context: &Context<'_>,
    fleet: &Fleet,
    record: &LatticeGang,
    pod: &PodInfo,
    index: usize,
) -> Option<Step> {
    let (slot, status) = (record.spec.slots.get(index)?, record.status.as_ref()?);
    let mut patch = without_gate(pod);
    patch["spec"]["nodeSelector"] = json!({HOSTNAME_LABEL: fleet.get(&slot.node)?.node.labels().get(HOSTNAME_LABEL).unwrap_or(&slot.node)});
    patch["metadata"]["annotations"] = json!({
        names::ADMISSION_GATE: status.admission.as_ref()?.child,
        names::SLOT_ANNOTATION: index.to_string(),
        names::QUEUE_ANNOTATION: status.queue,
        names::MILLI_GPU_ANNOTATION: slot.milli_gpu.to_string(),
    });
    Some(pod_object(context, pod).patch(patch))
}

pub(super) fn act(
    context: &Context<'_>,
    fleet: &Fleet,
    gang: &ForeignGang<'_>,
    record: &LatticeGang,
    action: Action<'_>,
) {
    // One target for all its pods, so that two never take one slot.
    let write = |purpose| {
        Target::new("LatticeGang's pod", &gang.namespace, &gang.id).write(purpose, Priority::Work)
    };
    let why = record.status.as_ref().map_or("", |status| &status.reason);
    let what = format!("{} {}", gang.kind, gang.name);
    match action {
        Action::LetThrough(pods) => {
            context.writes.submit(write("let through"), || {
                Change::of(
                    pods.into_iter().filter_map(|(pod, slot)| {
                        letting_through(context, fleet, record, pod, slot)
                    }),
                )
            });
        }
        Action::DeletePods(pods) => {
            for pod in pods {
                context.stop_pod(pod, &format!("deleted, to stop {what}: {why}"), None);
            }
        }
        Action::Abandon(pods) => {
            for pod in pods {
                context.abandon_pod(pod);
            }
        }
        Action::Suspend(suspends) => {
            context.writes.submit(write("suspend"), || {
                let Some((top, store)) = gang.suspendable().zip(context.cache.owners(&gang.kind))
                else {
                    return Change::default();
                };
                let mut patch = top
                    .suspend
                    .iter()
                    .rev()
                    .fold(Value::from(suspends), |inner, field| json!({*field: inner}));
                patch["metadata"] = json!({"uid": top.uid});
                let step = Object::new(store.kind, &gang.namespace, &top.name).patch(patch);
                Change::of([step]).noting(if suspends {
                    format!("suspended {what}: {why}")
                } else {
                    format!("resumed {what}")
                })
            });
        }
        Action::Forget => {
            let object = Object::new(context.cache.gangs.kind, &gang.namespace, &gang.id);
            context.writes.submit(object.target().write("forget", Priority::Work), || {
                Change::of(record.uid().map(|uid| object.delete(&uid)))
            });
        }
    }
}
