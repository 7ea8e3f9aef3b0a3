//! Project storage: writing what is decided about `volumes`, `attachments` and `holders`.

mod attachments;
mod holders;
mod volumes;

use std::rc::Rc;

use kube::{Resource, ResourceExt};
use lattice_common::api::{AttachmentTarget, StorageAttachment, TargetKind, names};
use serde_json::json;

use super::{Context, context::object};
use crate::{
    cache::{Cache, CachedJob, JobIndex, Kind},
    compile::Attachments,
    fleet::Fleet,
    storage::{self, Attachee, Claim, Lookup, PersistentVolume},
    writer::{Change, Priority, Step},
};

#[derive(Default)]
pub(crate) struct StorageReconciler {
    holders: holders::Holders,
}

impl StorageReconciler {
    /// Returns what workloads are compiled with.
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
    ) -> Attachments {
        let cache = context.cache;
        let declaring = declaring_attachments(cache, jobs);
        if declaring.is_empty() && cache.storages.is_empty() && cache.attachments.is_empty() {
            return Attachments::new();
        }
        let all = cache.attachments.all();
        let volumes = volumes::ensure_claims(context);
        attachments::follow_specs(context, &all, &declaring);
        let verdicts = attachments::grant(context, &all, &volumes);
        let mounts = self.holders.reconcile(context, fleet, &all, &volumes);
        attachments::report(context, &all, &volumes, &mounts, &verdicts);
        volumes::report(context, &all, &volumes, &mounts);
        storage::attached(cache, &all, &declaring, &volumes, &mounts, &verdicts)
    }
}

fn declaring_attachments(cache: &Cache, jobs: &JobIndex) -> Vec<Attachee> {
    let services = cache.services.all();
    let services = services.iter().filter(|service| !service.spec.attachments.is_empty());
    let jobs = jobs.linked().filter(|job| !job.spec.attachments.is_empty()).map(Attachee::from);
    jobs.chain(services.map(|service| Attachee::from(&***service)))
        .filter(|found| !found.has_ended)
        .collect()
}

impl Lookup for Cache {
    fn claim(&self, namespace: &str, name: &str) -> Option<Rc<Claim>> {
        self.claims.get(namespace, name)
    }

    fn persistent_volume(&self, name: &str) -> Option<Rc<PersistentVolume>> {
        self.volumes.get("", name)
    }

    fn attachment(&self, namespace: &str, name: &str) -> Option<Rc<StorageAttachment>> {
        self.attachments.get(namespace, name)
    }

    fn workload(
        &self,
        namespace: &str,
        AttachmentTarget { kind, name }: &AttachmentTarget,
    ) -> Option<Attachee> {
        if *kind == TargetKind::LatticeService {
            return Some(Attachee::from(&**self.services.get(namespace, name)?));
        }
        Some(match &*self.jobs.get(namespace, name)? {
            CachedJob::Unfinished(job) => Attachee::from(&***job),
            CachedJob::Finished(job) => Attachee::of_finished_job(namespace, name, &job.uid),
        })
    }
}

fn has_finalizer(resource: &impl Resource) -> bool {
    resource.finalizers().iter().any(|name| name == names::STORAGE_FINALIZER)
}

fn finalizer_step(kind: Kind, resource: &impl Resource, is_present: bool) -> Step {
    let ours = names::STORAGE_FINALIZER;
    let others = resource.finalizers().iter().map(String::as_str).filter(|name| *name != ours);
    let finalizers: Vec<_> = others.chain(is_present.then_some(ours)).collect();
    object(kind, resource).patch(json!({"metadata": {"resourceVersion": resource.resource_version(), "finalizers": finalizers}}))
}

/// Returns whether it is stored so already.
fn set_finalizer(
    context: &Context<'_>,
    kind: Kind,
    resource: &impl Resource,
    is_present: bool,
) -> bool {
    let is_so = has_finalizer(resource) == is_present;
    if !is_so {
        let write = object(kind, resource).target().write("finalizer", Priority::Work);
        context.writes.submit(write, || Change::of([finalizer_step(kind, resource, is_present)]));
    }
    is_so
}
