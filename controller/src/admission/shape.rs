//! What a job needs, and which nodes could give it. Jobs of one shape are judged once in a pass.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};
use lattice_common::{api::LatticeJob, model::node_label};

use super::Site;
use crate::{
    compile::{
        Platform, Workload,
        gpu::{GpuRequest, Grant, requirement},
    },
    fleet::{
        devices::{self, Amounts},
        selection::{allows, holds},
    },
};

/// What a job's bound claim means for where it can run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Volume {
    /// A node must match one of them. Empty: any node.
    pub terms: Vec<NodeSelectorTerm>,
    /// Only one node at a time can mount it.
    pub one_node: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Shape {
    pub workers: u32,
    pub gpu: GpuRequest,
    /// Of each worker, with its GPUs.
    pub(super) requests: Amounts,
    pub(super) model: Option<String>,
    pub(super) by_load: bool,
    pub(super) one_node: bool,
    /// Nodes to use only when no others fit.
    pub(super) avoided: Vec<String>,
    requirements: Vec<NodeSelectorRequirement>,
    tolerations: Vec<Toleration>,
    volumes: Vec<Volume>,
    /// The name, version and node label of each model that must be on its nodes.
    models: Vec<[String; 3]>,
    /// Equal for shapes that may use the same nodes, and the same resource on them.
    pub(super) selection_key: u64,
    pub key: u64,
}

/// Why a node cannot take a shape, however much is free on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch<'a> {
    Label(&'a str),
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
    let mut hasher = DefaultHasher::new();
    format!("{value:?}").hash(&mut hasher);
    hasher.finish()
}

impl Shape {
    pub fn of(
        job: &LatticeJob,
        gpu: GpuRequest,
        volumes: Vec<Volume>,
        platform: &Platform,
    ) -> Self {
        let models: Vec<_> = platform
            .backends
            .models
            .iter()
            .map(|(name, version)| [name.clone(), version.clone(), node_label(version)])
            .collect();
        let mut requests = Amounts::from([("pods".to_owned(), 1), (gpu.resource(), gpu.count)]);
        for resources in job.spec.containers.values().flat_map(|container| &container.resources) {
            let limits_alone =
                resources.limits.iter().filter(|(name, _)| !resources.requests.contains_key(*name));
            for (name, quantity) in resources.requests.iter().chain(limits_alone) {
                let sum = requests.entry(name.clone()).or_default();
                *sum = sum.saturating_add(devices::amount(name, &quantity.0));
            }
        }
        let mut requirements = gpu.node_requirements();
        requirements.extend(
            job.spec
                .node_selector
                .iter()
                .map(|(key, value)| requirement(key, "In", [value.clone()])),
        );
        let (workers, by_load, tolerations) =
            (job.spec.workers, job.spec.live_telemetry, Workload::from(job).pod_tolerations());
        let selection_key = digest(&(
            &requirements,
            &tolerations,
            &volumes,
            &models,
            gpu.resource(),
            gpu.grant == Grant::Whole,
        ));
        let avoided =
            job.status.as_ref().map(|status| status.avoided_nodes.clone()).unwrap_or_default();
        Self {
            key: digest(&(selection_key, workers, by_load, &requests, &gpu, &avoided)),
            avoided,
            model: job.spec.gpu.as_ref().and_then(|gpu| gpu.model.clone()),
            one_node: volumes.iter().any(|volume| volume.one_node),
            workers,
            gpu,
            requests,
            by_load,
            requirements,
            tolerations,
            volumes,
            models,
            selection_key,
        }
    }

    /// What all its workers count for in a queue.
    pub fn milli(&self) -> i64 {
        self.gpu.milli * i64::from(self.workers)
    }

    pub(super) fn mismatch<'a>(&'a self, site: &'a Site<'_>) -> Option<Mismatch<'a>> {
        let label = |key: &str| site.labels.get(key).map(String::as_str);
        if let Some(unmet) =
            self.requirements.iter().find(|wanted| !holds(wanted, label(&wanted.key)))
        {
            return Some(Mismatch::Label(&unmet.key));
        }
        let is_split = |product: &str| product.contains("-MIG-") || product.ends_with("-SHARED");
        if self.gpu.grant == Grant::Whole && label(devices::PRODUCT_LABEL).is_some_and(is_split) {
            return Some(Mismatch::SplitGpus);
        }
        let repels = |taint: &&Taint| {
            taint.effect != "PreferNoSchedule"
                && !self.tolerations.iter().any(|t| tolerates(t, taint))
        };
        if let Some(taint) = site.taints.iter().find(repels) {
            return Some(Mismatch::Taint(&taint.key));
        }

        self.volumes
            .iter()
            .any(|volume| !allows(&volume.terms, site.name, &site.labels))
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
