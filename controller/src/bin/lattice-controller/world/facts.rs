//! What is kept of objects that have no type of their own in the library.

use std::{
    cell::RefCell,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::api::core::v1::{
    Event, Node, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim,
};
use lattice_common::{
    api::{LatticeJob, NodeReport, names},
    cluster::trimmed,
    quantity,
    snapshot::SectionPool,
};
use lattice_controller::{kueue, lifecycle::ChildJob};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Kind;

pub(super) fn report(report: NodeReport) -> NodeReport {
    thread_local!(static SECTIONS: RefCell<SectionPool> = RefCell::default());
    let mut report = trimmed(report);
    if let Some(status) = &mut report.status {
        SECTIONS.with_borrow_mut(|pool| pool.share(&mut status.readings));
        status.checks.shrink_to_fit();
    }
    report
}

/// Without what changes with every heartbeat and image pull.
pub(super) fn node(node: Node) -> Node {
    let mut node = trimmed(node);
    node.metadata.resource_version = None;
    if let Some(status) = &mut node.status {
        (status.images, status.volumes_attached, status.volumes_in_use) = (None, None, None);
        status
            .conditions
            .iter_mut()
            .flatten()
            .for_each(|condition| condition.last_heartbeat_time = None);
    }
    node
}

#[derive(Debug, PartialEq)]
pub(crate) struct JobEntry {
    pub(crate) job: LatticeJob,
    /// The resource version at which we first saw it. Creation times are only whole seconds.
    pub(crate) arrival: u64,
}

impl JobEntry {
    pub(super) fn new(mut job: LatticeJob) -> Self {
        // Nothing is compiled from it again, and finished jobs pile up.
        if job.phase().is_finished() {
            job.spec.containers = std::collections::BTreeMap::new();
        }
        Self { arrival: super::store::resource_version(&job.metadata), job: trimmed(job) }
    }

    pub(crate) fn uid(&self) -> &str {
        self.job.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.job.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.job.metadata.name.as_deref().unwrap_or_default()
    }
}

/// An object that the controller may have made. Each job has several, so little of one is kept.
#[derive(Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) owner: Option<String>,
    /// Of its owner's kind and name, which an earlier workload of the same name shares.
    pub(crate) owner_name: u64,
    pub(crate) is_deleting: bool,
    /// Of what we set, as the API server holds it.
    pub(crate) digest: u64,
    pub(crate) job: Option<Box<ChildJob>>,
    pub(crate) is_suspended: bool,
    pub(crate) workload: Option<Box<kueue::Workload>>,
    /// All of a Deployment, and an autoscaler's conditions.
    pub(crate) object: Value,
}

pub(crate) fn owner_name(object: &Value) -> u64 {
    digest(&["kind", "name"].map(|field| &object["metadata"]["ownerReferences"][0][field]))
}

pub(crate) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Child {
    /// The items of a list come without their kind.
    pub(super) fn reducer(kind: &Kind) -> fn(Value) -> Self {
        match kind.name {
            "Job" => |job| Self { job: Some(Box::new(ChildJob::from(&job))), ..Self::new(&job) },
            "Deployment" => |object| Self { object: object.clone(), ..Self::new(&object) },
            "HorizontalPodAutoscaler" => |found| Self {
                object: json!({"conditions": found["status"]["conditions"]}),
                ..Self::new(&found)
            },
            "Workload" => |found| Self {
                workload: kueue::Workload::deserialize(&found).ok().map(Box::new),
                ..Self::new(&found)
            },
            _ => |object| Self::new(&object),
        }
    }

    /// What children of every kind have.
    pub(crate) fn new(object: &Value) -> Self {
        let (metadata, text) =
            (&object["metadata"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            owner: owners
                .find(|owner| owner["controller"] == true)
                .map(|owner| text(&owner["uid"])),
            owner_name: owner_name(object),
            is_deleting: !metadata["deletionTimestamp"].is_null(),
            digest: digest(&[
                &metadata["uid"],
                &metadata["labels"],
                &object["spec"],
                &object["automountServiceAccountToken"],
            ]),
            job: None,
            is_suspended: object["spec"]["suspend"] == true,
            workload: None,
            object: Value::Null,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    pub(crate) volume: Option<String>,
    pub(crate) one_node: bool,
    /// The job that we made it for.
    pub(crate) made_for: Option<String>,
    /// The ProjectStorage that we made it for.
    pub(crate) storage: Option<String>,
    pub(crate) uid: String,
    pub(crate) class: Option<String>,
    /// Bytes.
    pub(crate) requested: Option<i64>,
    pub(crate) capacity: Option<String>,
    pub(crate) is_deleting: bool,
}

impl Claim {
    pub(super) fn new(
        PersistentVolumeClaim { metadata, spec, status }: PersistentVolumeClaim,
    ) -> Self {
        let (spec, label) =
            (spec.unwrap_or_default(), |key| metadata.labels.as_ref()?.get(key).cloned());
        Self {
            one_node: !spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
            volume: spec.volume_name,
            made_for: label(names::JOB_LABEL),
            storage: label(names::STORAGE_LABEL),
            class: spec.storage_class_name,
            requested: spec
                .resources
                .and_then(|resources| quantity::whole(&resources.requests?.get("storage")?.0).ok()),
            capacity: status.and_then(|status| Some(status.capacity?.remove("storage")?.0)),
            is_deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid.unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    pub(crate) terms: Vec<NodeSelectorTerm>,
    pub(crate) host_path: Option<String>,
}

impl Volume {
    pub(super) fn new(volume: PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Self {
            terms: required.unwrap_or_default().node_selector_terms,
            host_path: spec.host_path.map(|source| source.path),
        }
    }
}

/// A warning that explains why pods do not start, and the UID of the object that it is about.
pub(super) fn start_up_warning(event: Event) -> Option<(String, String)> {
    const REASONS: [&str; 6] = [
        "PodGroupPending",
        "FailedCreate",
        "FailedMount",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "ProvisioningFailed",
    ];
    let reason = event.reason.filter(|reason| REASONS.contains(&reason.as_str()))?;
    Some((
        event.involved_object.uid?,
        format!("{reason}: {}", lattice_common::text::shortened(&event.message?, 500)),
    ))
}
