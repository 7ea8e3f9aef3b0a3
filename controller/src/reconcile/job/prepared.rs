//! A job checked and reduced to its shape and queue, once for each change that bears on them.

use std::{collections::HashMap, rc::Rc, time::Duration};

use crate::{
    admission::{Shape, VolumeAffinity},
    cache::{Cache, JobInfo, Watched, digest},
    compile::{Platform, Workload, WorkloadKind, gpu::GpuRequest, job, placement::only_node},
    reconcile::{
        Context,
        candidate::QueuePolicy,
        compiler::{Compiler, check_claims, too_large},
        context::STATUS,
        job_status,
    },
    workload::{lattice_job, limit_range, resource_quota::GangUsage},
};

/// How long the watch has to show a write that got no answer.
const DOUBT: Duration = Duration::from_secs(2);

/// One copy of each shape, however many jobs have it.
#[derive(Default)]
pub(super) struct Shapes(HashMap<u64, Rc<Shape>>);

impl Shapes {
    fn share(&mut self, shape: Shape) -> Rc<Shape> {
        if let Some(known) = self.0.get(&shape.key).filter(|known| ***known == shape) {
            return known.clone();
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, known| Rc::strong_count(known) > 1);
        }
        self.0.entry(shape.key).insert_entry(Rc::new(shape)).get().clone()
    }
}

/// Undoes what was assumed of a job, once its write has failed.
pub(super) fn settle_assumption(context: &Context<'_>, info: &mut JobInfo) {
    if info.assumed.is_none() {
        return;
    }
    let (queue, target) = (context.writes.queue, job_status::target(info));
    let outcome = queue.outcome(&target, STATUS);
    let doubted = outcome.filter(|outcome| {
        outcome.error.as_ref().is_some_and(crate::writer::WriteError::is_in_doubt)
    });
    let may_show_soon = doubted.is_some_and(|outcome| context.writes.now < outcome.at + DOUBT);
    if queue.current(&target).is_some() || may_show_soon {
        return;
    }
    let admission = info.assumed.take().and_then(|status| status.admission);
    if doubted.is_some() && info.job.admission().is_none() {
        info.abandoned.extend(admission);
        info.abandoned.drain(..info.abandoned.len().saturating_sub(8));
    }
}

/// Changes with everything that `check` reads besides the job.
pub(super) fn inputs(context: &Context<'_>, compiler: &Compiler) -> u64 {
    let cache = context.cache;
    let stores: [&dyn Watched; 5] = [
        &*cache.device_classes,
        &*cache.claims,
        &*cache.volumes,
        &*cache.quotas,
        &*cache.limit_ranges,
    ];
    let attachments = format!("{:?}", compiler.platform.attachments);
    digest(&(compiler.platform_version, stores.map(Watched::version), attachments))
}

pub(super) fn check(
    context: &Context<'_>,
    compiler: &Compiler,
    shapes: &mut Shapes,
    info: &mut JobInfo,
) {
    let (cache, job) = (context.cache, &info.job);
    let mut basis = compiler.check_basis(WorkloadKind::Job, &job.metadata);
    if !job.spec.resource_claims.is_empty() {
        basis = digest(&(basis, cache.device_classes.version()));
    }
    if job.spec.storage.is_some()
        || !job.spec.volumes.is_empty()
        || info.is_linked
        || basis != compiler.platform_version
    {
        basis = digest(&(basis, cache.claims.version(), cache.volumes.version()));
    }
    let has_quota = !cache.quotas.in_namespace(info.namespace()).is_empty();
    let ranges = cache.limit_ranges.in_namespace(info.namespace());
    if has_quota || !ranges.is_empty() {
        basis = digest(&(basis, has_quota, cache.limit_ranges.version()));
    }
    if info.checked.replace(basis) == Some(basis) {
        return;
    }
    let platform = compiler.platform.for_job(&info.job);
    let (gpu, volumes) = match resolve(cache, info, &platform) {
        Ok(resolved) => resolved,
        Err(why) => {
            info.refusal = Some(lattice_common::text::shortened(&why, 1500));
            return;
        }
    };
    let has_gpus = gpu.is_some();
    let mut gang = lattice_job::gang(&info.job, gpu, &platform);
    let mut pods = gang.pod_sets.iter_mut().filter_map(|set| set.template.spec.as_mut());
    info.forbidden =
        pods.find_map(|pod| limit_range::apply(ranges.iter().map(|range| &**range), pod).err());
    info.quota_usage = has_quota.then(|| Box::new(GangUsage::of(&gang)));
    info.shape = has_gpus.then(|| shapes.share(Shape::of_gang(gang, volumes)));
    info.refusal = None;
}

pub(super) fn find_queue(policy: &QueuePolicy, info: &mut JobInfo) {
    let is_known = info.queue.as_ref().is_some_and(|(version, _)| *version == policy.version);
    if let (false, Ok(parsed)) = (is_known, &policy.parsed) {
        info.queue = Some((policy.version, parsed.queue_of(&info.job)));
    }
}

/// Its GPUs and where its volumes let it run, or why it is refused.
fn resolve(
    cache: &Cache,
    info: &JobInfo,
    platform: &Platform,
) -> Result<(Option<GpuRequest>, Vec<VolumeAffinity>), String> {
    let found = &**info.job;
    if let Some(bytes) = info.job.oversize {
        return Err(too_large(bytes));
    }
    let gpu = job::check(found, platform).map_err(|error| error.to_string())?;
    check_claims(cache, platform, &Workload::from(found))?;
    let attached = platform.attached(&Workload::from(found)).unwrap_or_default();
    let settled = attached.iter().filter_map(|attached| attached.only_node.as_deref());
    let mut volumes: Vec<_> = settled
        .map(|node| VolumeAffinity { terms: vec![only_node(node)], one_node: true })
        .collect();
    let of_storage = attached.into_iter().map(|attached| (attached.claim, false));
    for (name, is_ours) in job::claim_names(found).chain(of_storage) {
        match cache.claims.get(info.namespace(), &name) {
            Some(claim) => {
                let bound = claim.volume.as_ref().and_then(|volume| cache.volumes.get("", volume));
                let terms = bound.map(|volume| volume.terms.clone()).unwrap_or_default();
                volumes.push(VolumeAffinity { terms, one_node: claim.one_node });
            }
            None if is_ours => {}
            None => {
                return Err(format!("the PersistentVolumeClaim {name} does not exist; create it"));
            }
        }
    }
    Ok((gpu, volumes))
}
