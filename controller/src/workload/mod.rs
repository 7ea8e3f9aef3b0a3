//! Work as the planner sees it, whatever its kind: sets of alike pods that start together.
//!
//! Each kind has one adapter, which gives its [`Gang`] and its [`QueueRequest`].

pub(crate) mod foreign;
pub(crate) mod lattice_job;
pub(crate) mod limit_range;
pub(crate) mod resource_quota;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;

use crate::compile::gpu::GpuRequest;

#[derive(Clone, Default)]
pub(crate) struct PodSet {
    pub(crate) count: u32,
    /// Its requests, node selector and tolerations are read from this, and from nowhere else.
    pub(crate) template: PodTemplateSpec,
    /// What the template's GPU resources or claims come to.
    pub(crate) gpu: Option<GpuRequest>,
}

#[derive(Default)]
pub(crate) struct Gang {
    pub(crate) pod_sets: Vec<PodSet>,
    /// The GPU model, as its user named it.
    pub(crate) gpu_model: Option<String>,
    /// The version of each cached model that its nodes must have.
    pub(crate) models: BTreeMap<String, String>,
    pub(crate) prefers_idle_nodes: bool,
    /// It may use a node whose drain waits for other work.
    pub(crate) fills_drains: bool,
    /// Nodes to use only when no others fit.
    pub(crate) avoided_nodes: Vec<String>,
    /// A node label, of which all its nodes must have one value.
    pub(crate) required_level: Option<String>,
}

pub(crate) struct QueueRequest<'a> {
    /// Absent: the queue of its namespace, else the default.
    pub(crate) queue: Option<&'a str>,
    pub(crate) namespace: &'a str,
    pub(crate) priority: i32,
}
