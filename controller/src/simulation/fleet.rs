//! A simulation's nodes and jobs, in the planner's terms. Only GPUs are scarce.

use std::collections::{HashMap, hash_map::Entry};

use k8s_openapi::api::core::v1::Node;
use lattice_common::api::{LatticeClusterSpec, LatticeJob};
use serde_json::{from_value, json};

use super::TraceJob;
use crate::{
    admission::Shape,
    compile::{Found, Platform, gpu},
};

pub(super) fn nodes(count: u32, gpus: u32) -> serde_json::Result<Vec<Node>> {
    let room =
        json!({"cpu": "1M", "memory": "1Pi", "pods": "1M", "nvidia.com/gpu": gpus.to_string()});
    let node = |number: u32| {
        from_value(
            json!({"metadata": {"name": number.to_string()}, "status": {"allocatable": room}}),
        )
    };
    (0..count).map(node).collect()
}

/// By workers, and GPUs for each.
pub(super) fn shapes(jobs: &[TraceJob]) -> anyhow::Result<HashMap<(u32, u32), Shape>> {
    let platform = Platform::new(LatticeClusterSpec::default(), Found::default(), "");
    let mut shapes = HashMap::new();
    for &TraceJob { workers, gpus, .. } in jobs {
        if let Entry::Vacant(entry) = shapes.entry((workers, gpus)) {
            let spec = json!({"containers": {"main": {"image": "none"}}, "workers": workers, "gpu": {"count": gpus}});
            let job: LatticeJob = from_value(json!({"metadata": {}, "spec": spec}))?;
            let gpu = gpu::resolve(&job.spec.gpu.clone().unwrap_or_default(), &platform)?;
            entry.insert(Shape::of(&job, gpu, Vec::new(), &platform));
        }
    }
    Ok(shapes)
}
