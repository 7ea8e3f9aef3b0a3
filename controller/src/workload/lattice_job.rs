//! The adapter for LatticeJobs.

use kube::ResourceExt;
use lattice_common::api::{LatticeJob, names};

use super::{Gang, PodSet, QueueRequest};
use crate::compile::{
    Placement, Platform, Workload,
    gpu::GpuRequest,
    job::{fills_drains, pod_template},
};

pub(crate) fn gang(job: &LatticeJob, gpu: Option<GpuRequest>, platform: &Platform) -> Gang {
    let nowhere_yet = Placement::Planned(std::collections::BTreeMap::new());
    let template = pod_template(job, &Workload::from(job), platform, gpu.as_ref(), &nowhere_yet);
    Gang {
        pod_sets: vec![PodSet { count: job.spec.workers, template, gpu }],
        gpu_model: job.spec.gpu.as_ref().and_then(|gpu| gpu.model.clone()),
        models: platform.backends.models.clone(),
        prefers_idle_nodes: job.spec.live_telemetry,
        fills_drains: fills_drains(job, platform),
        required_level: job.spec.topology.as_ref().and_then(|topology| topology.required.clone()),
        avoided_nodes: job
            .status
            .as_ref()
            .map(|status| status.avoided_nodes.clone())
            .unwrap_or_default(),
    }
}

pub(crate) fn queue_request(job: &LatticeJob) -> QueueRequest<'_> {
    let started = job.status.as_ref().filter(|status| status.attempts > 0);
    let fixed = started.and_then(|status| status.queue.as_ref());
    let given =
        [fixed, job.annotations().get(names::QUEUE_ANNOTATION), job.spec.queue_name.as_ref()];
    QueueRequest {
        queue: given.into_iter().flatten().map(String::as_str).find(|name| !name.is_empty()),
        namespace: job.metadata.namespace.as_deref().unwrap_or_default(),
        priority: job.spec.priority,
    }
}
