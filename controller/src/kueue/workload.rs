//! Kueue's Workload: the one that we ask for, and the little that we read of it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kube::ResourceExt;
use lattice_common::api::{Condition, LatticeJob};
use serde::Deserialize;
use serde_json::{Value, json};

use super::local_queue;
use crate::compile::{self, Placement, Platform, gpu::GpuRequest, job};

/// The job's generation that a Workload was made from.
const GENERATION: &str = "lattice.dev/generation";
pub(super) const POD_SET: &str = "main";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct KueueWorkload {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Metadata {
    pub(super) name: String,
    pub(super) resource_version: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    pub(super) queue_name: String,
    pub(super) priority: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    pub(super) conditions: Vec<Condition>,
    admission: Admission,
    pub(super) admission_checks: Vec<AdmissionCheck>,
    reclaimable_pods: Vec<Reclaimable>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Admission {
    pod_set_assignments: Vec<Assignment>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Assignment {
    flavors: BTreeMap<String, String>,
    topology_assignment: Option<Unread>,
}

/// An object of which only the presence matters.
#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Unread {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct AdmissionCheck {
    pub(super) name: String,
    pub(super) state: String,
    pub(super) message: String,
    pub(super) pod_set_updates: Vec<PodSetUpdate>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PodSetUpdate {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) node_selector: BTreeMap<String, String>,
    pub(super) tolerations: Vec<Toleration>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Reclaimable {
    count: u32,
}

impl KueueWorkload {
    pub(super) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|found| found.type_ == kind)
    }

    pub(super) fn holding(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|found| found.status == "True")
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.holding("Finished").is_some()
    }

    /// The names of the ResourceFlavors that it was given.
    pub(crate) fn flavors(&self) -> std::collections::BTreeSet<&str> {
        let assignments = self.status.admission.pod_set_assignments.iter();
        assignments.flat_map(|found| found.flavors.values()).map(String::as_str).collect()
    }

    pub(super) fn has_topology(&self) -> bool {
        self.status
            .admission
            .pod_set_assignments
            .iter()
            .any(|found| found.topology_assignment.is_some())
    }

    /// Workers whose quota Kueue has taken back.
    pub(super) fn reclaimed(&self) -> u32 {
        self.status.reclaimable_pods.first().map_or(0, |pods| pods.count)
    }

    pub(super) fn made_from(&self) -> Option<i64> {
        self.metadata.annotations.get(GENERATION)?.parse().ok()
    }
}

fn workload_name(job: &LatticeJob) -> String {
    format!("latticejob-{}", job.name_any())
}

/// The Workload, after the DRA claim template that Kueue reads to count its devices.
pub(crate) fn workload_objects(
    found: &LatticeJob,
    platform: &Platform,
    gpu: &GpuRequest,
) -> Vec<Value> {
    let owner = compile::Workload::from(found);
    let template = job::pod_template(found, &owner, platform, Some(gpu), &Placement::Compliant);
    let spec = json!({
        "queueName": local_queue(found),
        "priority": found.spec.priority,
        "podSets": [{"name": POD_SET, "count": found.spec.workers, "template": template}],
    });
    let mut workload =
        owner.child("kueue.x-k8s.io/v1beta2", "Workload", &workload_name(found), spec);
    workload["metadata"]["annotations"] =
        json!({GENERATION: found.metadata.generation.unwrap_or(0).to_string()});
    owner.claim_template(Some(gpu)).into_iter().chain([workload]).collect()
}
