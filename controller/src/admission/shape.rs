//! What a gang needs, and which nodes could give it. Gangs of one shape are judged once in a pass.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::Write,
    hash::{DefaultHasher, Hasher},
};

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
};
use kube::ResourceExt;
use lattice_common::{api::LatticeJob, model::node_label};

use super::NodeInfo;
use crate::{
    compile::{
        Platform,
        gpu::{GpuRequest, Grant, requirement},
    },
    fleet::{
        devices::{self, Amounts},
        fence, pods,
        selection::{self, allows, holds},
    },
    workload::{Gang, PodSet, lattice_job},
};

/// What a job's bound claim means for where it can run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct VolumeAffinity {
    /// A node must match one of them. Empty: any node.
    pub terms: Vec<NodeSelectorTerm>,
    /// Only one node at a time can mount it.
    pub one_node: bool,
}

/// The needs of a gang's first pod set, with those of any `others`.
#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Shape {
    pub workers: u32,
    pub gpu: GpuRequest,
    /// Of each worker, with its GPUs.
    pub(super) requests: Amounts,
    pub(super) model: Option<String>,
    pub(super) by_load: bool,
    pub(super) one_node: bool,
    pub(super) fills_drains: bool,
    /// Nodes to use only when no others fit.
    pub(super) avoided: Vec<String>,
    /// A node label, of which all its nodes must have one value.
    pub(super) required_level: Option<String>,
    requirements: Vec<NodeSelectorRequirement>,
    /// A node must match one of them. Empty: any node.
    affinity: Vec<NodeSelectorTerm>,
    pub(super) is_one_per_node: bool,
    tolerations: Vec<Toleration>,
    volumes: Vec<VolumeAffinity>,
    /// The name, version and node label of each model that must be on its nodes.
    models: Vec<[String; 3]>,
    /// Equal for shapes that may use the same nodes, and the same resource on them.
    pub(crate) selection_key: u64,
    pub key: u64,
    others: Vec<Shape>,
}

/// Why a node cannot take a shape, however much is free on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch<'a> {
    Label(&'a str),
    Affinity,
    SplitGpus,
    Taint(&'a str),
    Volume,
    /// The only one that passes with time.
    Model {
        name: &'a str,
        version: &'a str,
    },
}

fn digest(value: &impl std::fmt::Debug) -> u64 {
    struct Hashing(DefaultHasher);
    impl Write for Hashing {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.write(text.as_bytes());
            Ok(())
        }
    }
    let mut hashing = Hashing(DefaultHasher::new());
    write!(hashing, "{value:?}").map_or(0, |()| hashing.0.finish())
}

impl Shape {
    pub fn of(
        job: &LatticeJob,
        gpu: GpuRequest,
        volumes: Vec<VolumeAffinity>,
        platform: &Platform,
    ) -> Self {
        Self::of_gang(lattice_job::gang(job, Some(gpu), platform), volumes)
    }

    /// The pod set with the most GPUs for each pod comes first, as the hardest to place.
    pub(crate) fn of_gang(mut gang: Gang, volumes: Vec<VolumeAffinity>) -> Self {
        let mut pod_sets = std::mem::take(&mut gang.pod_sets);
        pod_sets.sort_by_key(|set| Reverse(set.gpu.as_ref().map_or(0, |gpu| gpu.milli)));
        let mut pod_sets = pod_sets.into_iter();
        let first = pod_sets.next().unwrap_or_default();
        let others: Vec<_> =
            pod_sets.map(|set| Self::of_pod_set(set, &gang, volumes.clone())).collect();
        let first = Self::of_pod_set(first, &gang, volumes);
        let key = others.iter().fold(first.key, |key, other| digest(&(key, other.key)));
        Self { key, others, ..first }
    }

    fn of_pod_set(
        PodSet { count, template, gpu }: PodSet,
        gang: &Gang,
        volumes: Vec<VolumeAffinity>,
    ) -> Self {
        let pod = template.spec.unwrap_or_default();
        let affinity = selection::required(pod.affinity.as_ref()).to_vec();
        let labels = template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default();
        let is_one_per_node = selection::is_one_per_node(pod.affinity.as_ref(), &labels);
        let mut requests = pods::requests(&pod);
        requests.insert("pods".to_owned(), 1);
        // These are fitted card by card.
        requests.retain(|name, _| name != devices::VGPU_MEMORY && name != devices::VGPU_CORES);
        let mut requirements = Vec::new();
        if let Some(gpu) = &gpu {
            // Under DRA the pod has a claim, and no request.
            requests.insert(gpu.resource(), gpu.count);
            requirements = gpu.node_requirements();
        }
        let selector = pod.node_selector.into_iter().flatten();
        requirements.extend(selector.map(|(key, value)| requirement(&key, "In", [value])));
        requirements.extend(gang.required_level.iter().map(|key| NodeSelectorRequirement {
            key: key.clone(),
            operator: "Exists".to_owned(),
            values: None,
        }));
        let tolerations = pod.tolerations.unwrap_or_default();
        let models: Vec<_> = gang
            .models
            .iter()
            .map(|(name, version)| [name.clone(), version.clone(), node_label(version)])
            .collect();
        let gpu = gpu.unwrap_or(GpuRequest {
            grant: Grant::Whole,
            count: 0,
            milli: 0,
            products: Vec::new(),
            least_memory_mib: None,
        });
        let of_gpus = (gpu.resource(), gpu.count > 0, gpu.grant == Grant::Whole, gang.fills_drains);
        let selection_key =
            digest(&(&requirements, &affinity, &tolerations, &volumes, &models, of_gpus));
        let preferences =
            (gang.prefers_idle_nodes, &gang.avoided_nodes, is_one_per_node, &gang.required_level);
        Self {
            key: digest(&(selection_key, count, preferences, &requests, &gpu)),
            workers: count,
            model: gang.gpu_model.clone(),
            by_load: gang.prefers_idle_nodes,
            avoided: gang.avoided_nodes.clone(),
            required_level: gang.required_level.clone(),
            one_node: volumes.iter().any(|volume| volume.one_node),
            fills_drains: gang.fills_drains,
            others: Vec::new(),
            gpu,
            requests,
            requirements,
            affinity,
            is_one_per_node,
            tolerations,
            volumes,
            models,
            selection_key,
        }
    }

    /// A placement lists their nodes in this order.
    pub(crate) fn pod_sets(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    /// What all its pods count for in a queue.
    pub fn milli(&self) -> i64 {
        self.pod_sets().map(|set| set.gpu.milli * i64::from(set.workers)).sum()
    }

    /// The resource by which nodes are ranked for it.
    pub(super) fn scarce_resource(&self) -> String {
        if self.gpu.count > 0 { self.gpu.resource() } else { "pods".to_owned() }
    }

    /// Whether it could run on the node, once the node has its models.
    pub(crate) fn suits(&self, node: &Node) -> bool {
        let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
        let mismatch = self.mismatch_with(&node.name_any(), node.labels(), taints);
        mismatch.is_none_or(|why| matches!(why, Mismatch::Model { .. }))
    }

    pub(super) fn mismatch<'a>(&'a self, site: &'a NodeInfo<'_>) -> Option<Mismatch<'a>> {
        self.mismatch_with(site.name, &site.labels, site.taints)
    }

    fn mismatch_with<'a>(
        &'a self,
        node: &str,
        labels: &BTreeMap<String, String>,
        taints: &'a [Taint],
    ) -> Option<Mismatch<'a>> {
        let label = |key: &str| labels.get(key).map(String::as_str);
        if let Some(unmet) =
            self.requirements.iter().find(|wanted| !holds(wanted, label(&wanted.key)))
        {
            return Some(Mismatch::Label(&unmet.key));
        }
        if !allows(&self.affinity, node, labels) {
            return Some(Mismatch::Affinity);
        }
        let is_split = |product: &str| product.contains("-MIG-") || product.ends_with("-SHARED");
        let wants_whole = self.gpu.grant == Grant::Whole && self.gpu.count > 0;
        if wants_whole && label(devices::PRODUCT_LABEL).is_some_and(is_split) {
            return Some(Mismatch::SplitGpus);
        }
        let repels = |taint: &&Taint| {
            // A fence makes its node unfit, whatever is tolerated.
            taint.effect != "PreferNoSchedule"
                && !fence::is_fence(taint)
                && !self.tolerations.iter().any(|t| tolerates(t, taint))
        };
        if let Some(taint) = taints.iter().find(repels) {
            return Some(Mismatch::Taint(&taint.key));
        }

        self.volumes
            .iter()
            .any(|volume| !allows(&volume.terms, node, labels))
            .then_some(Mismatch::Volume)
            .or_else(|| {
                self.models
                    .iter()
                    .find(|[.., key]| label(key).is_none())
                    .map(|[name, version, _]| Mismatch::Model { name, version })
            })
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let open_or = |field: &Option<String>, actual: &str| {
        field.as_deref().is_none_or(|text| text.is_empty() || text == actual)
    };
    let any_value = toleration.operator.as_deref() == Some("Exists");
    open_or(&toleration.effect, &taint.effect)
        && open_or(&toleration.key, &taint.key)
        && (any_value
            || toleration.value.as_deref().unwrap_or_default()
                == taint.value.as_deref().unwrap_or_default())
}
