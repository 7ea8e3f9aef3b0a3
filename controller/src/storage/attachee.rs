//! A job or a service, as storage sees it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use lattice_common::api::{
    Attach, AttachmentTarget, LatticeJob, LatticeService, StorageAttachment, StorageAttachmentSpec,
    TargetKind,
};

use crate::compile::{Workload, WorkloadId};

pub(crate) struct Attachee {
    pub(crate) id: WorkloadId,
    pub(crate) named: AttachmentTarget,
    pub(crate) reference: OwnerReference,
    pub(crate) owner: Option<String>,
    pub(crate) most_pods: u32,
    pub(crate) awaits_first_start: bool,
    pub(crate) has_ended: bool,
    pub(crate) declared: Vec<Attach>,
}

impl From<&LatticeJob> for Attachee {
    fn from(job: &LatticeJob) -> Self {
        let id = Workload::from(job).id;
        Self {
            named: AttachmentTarget { kind: TargetKind::LatticeJob, name: id.name.clone() },
            reference: job.controller_owner_ref(&()).unwrap_or_default(),
            owner: job.spec.owner.clone(),
            most_pods: job.spec.workers,
            awaits_first_start: job.status.as_ref().is_none_or(|status| status.attempts == 0),
            has_ended: job.phase().is_finished() || job.metadata.deletion_timestamp.is_some(),
            declared: job.spec.attachments.clone(),
            id,
        }
    }
}

impl From<&LatticeService> for Attachee {
    fn from(service: &LatticeService) -> Self {
        let (id, replicas) = (Workload::from(service).id, &service.spec.replicas);
        Self {
            named: AttachmentTarget { kind: TargetKind::LatticeService, name: id.name.clone() },
            reference: service.controller_owner_ref(&()).unwrap_or_default(),
            owner: service.spec.owner.clone(),
            most_pods: replicas.max.unwrap_or(replicas.min),
            awaits_first_start: false,
            has_ended: service.metadata.deletion_timestamp.is_some(),
            declared: service.spec.attachments.clone(),
            id,
        }
    }
}

impl Attachee {
    /// Of a finished job, no more than its identity is known.
    pub(crate) fn of_finished_job(namespace: &str, name: &str, uid: &str) -> Self {
        let mut job = LatticeJob::new(name, lattice_common::api::LatticeJobSpec::default());
        job.metadata.namespace = Some(namespace.to_owned());
        job.metadata.uid = Some(uid.to_owned());
        Self { has_ended: true, awaits_first_start: false, ..Self::from(&job) }
    }

    pub(super) fn accepts(&self, attachment: &StorageAttachment) -> bool {
        self.owner.is_none() || self.owner == attachment.spec.owner
    }

    /// The attachment that one entry of its spec stands for.
    pub(crate) fn attachment(&self, Attach { storage, read_only }: &Attach) -> StorageAttachment {
        let spec = StorageAttachmentSpec {
            storage: storage.clone(),
            target: self.named.clone(),
            read_only: *read_only,
            owner: self.owner.clone(),
        };
        let mut attachment = spec.into_resource(&self.id.namespace);
        attachment.metadata.owner_references = Some(vec![self.reference.clone()]);
        attachment
    }
}
