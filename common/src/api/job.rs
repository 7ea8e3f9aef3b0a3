use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use kube::{CustomResource, core::Rule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backends, Condition, Dependency, GpuSpec, SecretName, Time, rules};
use crate::quantity::Quantity;

/// Work that runs to its end. All its workers start together, on proven nodes, or none does.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "LatticeJob",
    shortname = "lj",
    namespaced,
    status = "LatticeJobStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "Work that runs to its end. All its workers start together, on proven nodes, or none does."
)]
#[kube(validation = rules::service_name(), validation = name_fits_its_pods(), validation = fixed_after_start())]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Workers", type_ = "integer", json_path = ".spec.workers"))]
#[kube(printcolumn(name = "Active", type_ = "integer", json_path = ".status.active"))]
#[kube(printcolumn(name = "GPUs", type_ = "integer", json_path = ".spec.gpu.count"))]
#[kube(printcolumn(name = "Queue", type_ = "string", json_path = ".status.queue"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::pod_rules, extend("x-kubernetes-validations" = [
    {"rule": "!has(self.completions) || self.completions <= self.workers", "message": "completions cannot be above workers", "fieldPath": ".completions"}
]))]
#[allow(clippy::struct_excessive_bools, reason = "they are a resource's fields")]
pub struct LatticeJobSpec {
    /// The containers of each worker, by name.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub containers: super::Containers,
    /// Absent: a CPU job, which starts without admission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuSpec>,
    /// Pods that run together.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 10_000))]
    pub workers: u32,
    /// Workers that must succeed; the others are then stopped. Absent: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub completions: Option<u32>,
    /// Restarts of the whole gang after a worker fails. Preemption and node faults spend none.
    #[serde(default = "three")]
    #[schemars(range(max = 1_000_000))]
    pub backoff_limit: u32,
    /// The longest that it may run, over all attempts, such as 6h30m. Waiting does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::duration)]
    pub timeout: Option<String>,
    /// Volumes, which are never deleted with the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<JobStorage>,
    /// Project storage that it has from its start. A pod's own disk is scratch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["storage"]))]
    pub attachments: Vec<super::Attach>,
    /// The user who, besides project admins, may attach and detach storage. Absent: whoever may update it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub owner: Option<String>,
    /// Whether traffic is encrypted by the mesh. Absent: where the cluster has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<bool>,
    /// Dependencies. All other traffic, but for DNS and that between workers, is denied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 128))]
    pub resources: BTreeMap<String, Dependency>,
    /// The annotation lattice.dev/queue goes before it. Absent: the namespace, else the default queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub queue_name: Option<String>,
    /// Higher goes first, and may preempt lower.
    #[serde(default)]
    pub priority: i32,
    /// Whether it may be stopped and queued again to make room.
    #[serde(default)]
    pub preemptible: bool,
    /// Prefer the nodes whose GPUs are least busy.
    #[serde(default)]
    pub live_telemetry: bool,
    /// Cached models, as ORG/NAME, that must be on a node before its GPUs are taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 253)))]
    pub models: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<SecretName>,
    /// Labels that its nodes must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that it tolerates, besides the GPU taint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// Time that workers get to stop, as for a last checkpoint. Absent: 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 3600))]
    pub termination_grace_period_seconds: Option<u32>,
    /// Gives workers the token of their ServiceAccount.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub automount_service_account_token: bool,
    /// Stops it and keeps it from starting. It keeps its place in the queue, and spends no retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    /// It is deleted so long after it has ended. Its volumes stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<u32>,
    /// The user's own. Absent: one is made, with no rights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// Labels for its pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub pod_labels: BTreeMap<String, String>,
    /// Annotations for its pods. Those that bear on the network must be in the LatticeCluster's network.allowedPodAnnotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub pod_annotations: BTreeMap<String, String>,
    /// As in a pod, but never a hostPath.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = rules::brief)]
    pub volumes: Vec<super::PodVolume>,
    /// Containers with a name, which run in this order before the others. They get no GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = rules::brief)]
    pub init_containers: Vec<super::ContainerSpec>,
    /// As in a pod. The one pod affinity that a GPU job may require is that no two of its workers share a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::brief)]
    pub affinity: Option<Box<Affinity>>,
    /// Devices other than GPUs, of the classes in the LatticeCluster's gpu.allowedDeviceClasses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_claims: Vec<super::PodClaim>,
    /// How close together its workers must be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology: Option<JobTopology>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobTopology {
    /// A node label, such as that of racks. The job waits until nodes with one value of it have room for all its workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub required: Option<String>,
}

fn one() -> u32 {
    1
}

#[allow(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn three() -> u32 {
    3
}

fn name_fits_its_pods() -> Rule {
    Rule::new(
        "size(self.metadata.name) + size('-worker-') + size(string(self.spec.workers - 1)) <= 63",
    )
    .message("metadata.name is too long: NAME-worker-INDEX must fit in 63 characters")
}

fn fixed_after_start() -> Rule {
    const FIXED: [&str; 17] = [
        "containers",
        "gpu",
        "workers",
        "completions",
        "storage",
        "mesh",
        "queueName",
        "models",
        "nodeSelector",
        "tolerations",
        "serviceAccountName",
        "podLabels",
        "podAnnotations",
        "volumes",
        "initContainers",
        "affinity",
        "resourceClaims",
    ];
    let unchanged = FIXED.map(|field| rules::unchanged(&format!("spec.{field}"))).join(" && ");
    let is_new =
        "!has(oldSelf.status) || !has(oldSelf.status.attempts) || oldSelf.status.attempts == 0";
    let holds_nothing = "!has(oldSelf.status.completionTime) && (!has(oldSelf.status.admission) || \
        (!has(oldSelf.spec.gpu) && !has(self.spec.gpu) && !has(oldSelf.status.admission.runningSince)))";
    let keeps_queue = rules::unchanged("spec.queueName");
    // The rule also runs on every write of the status, which the first test settles cheaply.
    let rule = format!(
        "self.spec == oldSelf.spec || {is_new} || ({holds_nothing} && {keeps_queue}) || ({unchanged})"
    );
    let message = format!(
        "these cannot change after the job has started: {}; all but queueName can again while it waits and holds no GPUs",
        FIXED.join(", ")
    );
    Rule::new(rule).message(message.as_str())
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobStorage {
    /// Written to: checkpoints and results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<JobVolume>,
    /// Mounted read-only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset: Option<JobVolume>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.size) != has(self.claimName)", "message": "give size for a new claim, or claimName for an existing one"}
]))]
pub struct JobVolume {
    /// The size of a new claim, named JOB-output or JOB-dataset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// With several workers, it must offer ReadWriteMany.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// An existing PersistentVolumeClaim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,
    #[schemars(regex(pattern = "^/."))]
    pub mount_path: String,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum JobPhase {
    #[default]
    Pending,
    Queued,
    Running,
    Preempted,
    Succeeded,
    Failed,
}

crate::display_as_serialized!(JobPhase);

impl JobPhase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
// It has one writer, and tracking each of its fields would slow every write.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LatticeJobStatus {
    pub phase: JobPhase,
    /// One word for the message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why it is in this phase, and what would change that.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Fixed at the first admission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// When a waiting job should start, if all work runs to its timeout. Absent if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Time>,
    /// When a worker first ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Workers of the latest attempt.
    pub active: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Times that it has been admitted.
    pub attempts: u32,
    /// How much of backoffLimit is spent.
    pub retries: u32,
    /// Attempts in a row that ended before they could work. Each doubles the pause before the next.
    #[serde(skip_serializing_if = "is_zero")]
    pub false_starts: u32,
    /// Nodes on which it has failed. They are used only when no others fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoided_nodes: Vec<String>,
    /// How long earlier attempts ran.
    pub run_seconds: u64,
    /// What it started with, and keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<Backends>,
    /// The attempt that holds capacity. It is stored before any pod exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission: Option<Admission>,
    /// How the attempt before ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_ending: Option<Ending>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub time: Time,
    /// Workers planned for each node. Empty when the scheduler chooses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, u32>,
    /// What it counts for in its queue.
    #[serde(default, rename = "milliGPU")]
    pub milli_gpu: i64,
    /// The UID of this attempt's Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_since: Option<Time>,
    /// When a worker failed, while it is not yet known whether another's node is to blame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Time>,
    /// Set while the attempt's pods are being stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// Set if it runs on room that is reserved for another job. It is stopped if it could outlast that job's wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Box<Backfill>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backfill {
    /// The UID of that job.
    pub reserved_for: String,
    /// When that job was to start. Absent if that was not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub reason: String,
    pub message: String,
    pub time: Time,
    /// For a preemption: the UID and attempt of the job that the freed GPUs are held for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_for: Option<String>,
    /// It is not admitted again before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// Of the spec, when the attempt ended. An edit since then ends the pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
}

impl LatticeJob {
    pub fn phase(&self) -> JobPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    /// Whether it waits for another attempt, and has been edited since the last.
    pub fn was_corrected(&self) -> bool {
        let waiting = self.status.as_ref().filter(|status| status.admission.is_none());
        let ending = waiting.and_then(|status| status.last_ending.as_ref());
        ending.is_some_and(|ending| ending.generation != self.metadata.generation)
    }

    pub fn admission(&self) -> Option<&Admission> {
        self.status.as_ref()?.admission.as_ref()
    }
}
