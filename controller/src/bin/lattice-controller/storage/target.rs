//! A job or a service, as storage sees it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use lattice_common::api::{
    Attach, AttachmentTarget, LatticeJob, LatticeService, StorageAttachment, TargetKind,
};
use lattice_controller::compile::{Workload, WorkloadId};

use crate::{roster::Roster, world::World};

pub(super) struct Target {
    pub(super) id: WorkloadId,
    pub(super) named: AttachmentTarget,
    pub(super) reference: OwnerReference,
    pub(super) owner: Option<String>,
    pub(super) most_pods: u32,
    pub(super) awaits_first_start: bool,
    pub(super) has_ended: bool,
    pub(super) declared: Vec<Attach>,
}

impl From<&LatticeJob> for Target {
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

impl From<&LatticeService> for Target {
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

impl Target {
    pub(super) fn declaring_attachments(world: &World, roster: &Roster) -> Vec<Self> {
        let services = world.services.all();
        let jobs = roster.linked().filter(|job| !job.spec.attachments.is_empty()).map(Self::from);
        let services = services
            .iter()
            .filter(|service| !service.spec.attachments.is_empty())
            .map(|service| Self::from(&**service));
        jobs.chain(services).filter(|target| !target.has_ended).collect()
    }

    /// Always of the attachment's own namespace. Once it is granted, only that very workload.
    pub(super) fn of(world: &World, attachment: &StorageAttachment) -> Option<Self> {
        let (namespace, AttachmentTarget { kind, name }) =
            (attachment.metadata.namespace.as_deref()?, &attachment.spec.target);
        let target = match kind {
            TargetKind::LatticeJob => Self::from(&world.jobs.get(namespace, name)?.job),
            TargetKind::LatticeService => Self::from(&*world.services.get(namespace, name)?),
        };
        attachment
            .grant()
            .is_none_or(|grant| grant.target_uid == target.reference.uid)
            .then_some(target)
    }

    pub(super) fn accepts(&self, attachment: &StorageAttachment) -> bool {
        self.owner.is_none() || self.owner == attachment.spec.owner
    }

    pub(super) fn live(world: &World, attachment: &StorageAttachment) -> Option<Self> {
        Self::of(world, attachment).filter(|target| !target.has_ended)
    }
}
