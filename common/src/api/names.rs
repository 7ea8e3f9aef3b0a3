//! Labels, annotations and object names that more than one program relies on.

pub const DEFAULT_NAMESPACE: &str = "lattice-system";

/// On Nodes: `"true"` when compliant, else `"false"`. The key is a setting.
pub const COMPLIANT_LABEL: &str = "aicr.nvidia.com/recipe-compliant";
/// The Node condition that the controller keeps.
pub const COMPLIANT_CONDITION: &str = "LatticeCompliant";
/// The Node condition that holds while jobs fail there and run elsewhere. Its message has the evidence.
pub const SUSPECT_CONDITION: &str = "LatticeSuspect";

/// On a Node. Each new value makes its agent take the hardware as it finds it.
pub const HARDWARE_ACCEPTED_ANNOTATION: &str = "lattice.dev/hardware-accepted";

/// On a fenced Node: the key of a `NoSchedule` taint, and the value that tells ours from a person's.
pub const FENCE_TAINT: (&str, &str) = ("lattice.dev/unhealthy", "repair");
/// On a fenced Node: a [`RepairMark`](super::RepairMark) as JSON.
pub const REPAIR_ANNOTATION: &str = "lattice.dev/repair";
/// On a Node: the GPU Operator's labels that were set to `"false"` for a reset, separated by commas.
pub const STOPPED_CLIENTS_ANNOTATION: &str = "lattice.dev/stopped-clients";
/// On a NodeRepair that the controller made: why it did.
pub const CAUSE_LABEL: &str = "lattice.dev/cause";
/// On NodeRepairs that wait once one of them needs a person.
pub const ROLLOUT_LABEL: &str = "lattice.dev/rollout";
/// On the pod of a check: the check's name.
pub const CHECK_LABEL: &str = "lattice.dev/check";

/// On an agent's Lease: `"true"`.
pub const AGENT_LEASE_LABEL: &str = "lattice.dev/agent";
/// On an agent's Lease: [`Telemetry`](super::Telemetry) as JSON.
pub const TELEMETRY_ANNOTATION: &str = "lattice.dev/telemetry";

/// The ConfigMap in which the controller lists readings that DriftWatches need from agents.
pub const READINGS_CONFIG_MAP: &str = "lattice-readings";
/// Its key: one reading's name on each line.
pub const READINGS_KEY: &str = "names";

/// On every pod of a job, and on its other children.
pub const JOB_LABEL: &str = "lattice.dev/job";
/// On every pod of a service, and on its other children.
pub const SERVICE_LABEL: &str = "lattice.dev/service";
/// On everything that the controller creates.
pub const MANAGED_BY_LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "lattice");
/// On a job's child Job and pods: which attempt they are.
pub const ATTEMPT_ANNOTATION: &str = "lattice.dev/attempt";

/// On an admitted job's pods: what each counts for in its queue, in thousandths of a GPU.
pub const MILLI_GPU_ANNOTATION: &str = "lattice.dev/milli-gpu";
/// On a LatticeJob: its queue, ahead of `spec.queueName`. On its pods: the queue that they count in.
pub const QUEUE_ANNOTATION: &str = "lattice.dev/queue";
/// On a worker: its rank, as a batch Job and as Volcano give it.
pub const RANK_ANNOTATIONS: [&str; 2] =
    ["batch.kubernetes.io/job-completion-index", "volcano.sh/task-index"];
/// On a LatticeJob: an RFC 3339 time before which it is not to be preempted.
pub const CHECKPOINT_ANNOTATION: &str = "lattice.dev/checkpoint-until";

/// The queue policy, in the controller's namespace.
pub const QUEUES_CONFIG_MAP: &str = "lattice-queues";
pub const QUEUES_KEY: &str = "policy.yaml";
/// What tenants may read about queues and waiting, in the controller's namespace.
pub const SUMMARY_CONFIG_MAP: &str = "lattice-summary";
pub const SUMMARY_KEY: &str = "summary.json";
/// On a LatticeJob. A policy lets it name only the user who creates the job.
pub const SUBMITTER_ANNOTATION: &str = "lattice.dev/submitted-by";

/// The models that agents are to keep, in the controller's namespace.
pub const MODELS_CONFIG_MAP: &str = "lattice-models";
pub const MODELS_KEY: &str = "models.json";
/// On Nodes, followed by a model's version: `"true"` while it is ready there.
pub const MODEL_LABEL_PREFIX: &str = "model.lattice.dev/";
/// On pods: the versions that they mount, separated by commas.
pub const MODELS_ANNOTATION: &str = "lattice.dev/models";

/// On a ProjectStorage's claim and holder pods: its name.
pub const STORAGE_LABEL: &str = "lattice.dev/storage";
/// On ProjectStorages and granted StorageAttachments, until nothing is mounted.
pub const STORAGE_FINALIZER: &str = "lattice.dev/unmount";
/// On a holder pod and on a plan of mounts: the node that it is for.
pub const NODE_ANNOTATION: &str = "lattice.dev/node";
/// On pods: the UID of their job or service.
pub const WORKLOAD_ANNOTATION: &str = "lattice.dev/workload-uid";

/// On each node.
pub const DEFAULT_MODELS_DIR: &str = "/var/lattice/models";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/lattice";

/// On our pods: `"false"`.
pub const NO_SIDECAR_LABEL: &str = "sidecar.istio.io/inject";
/// On our pods: `ambient` or `none`.
pub const MESH_MODE_LABEL: &str = "istio.io/dataplane-mode";

/// On a pod, or on its owner, in a managed namespace: what a LatticeJob's fields of these names say.
pub const QUEUE_LABEL: &str = "lattice.dev/queue";
pub const PRIORITY_LABEL: &str = "lattice.dev/priority";
pub const PREEMPTIBLE_LABEL: &str = "lattice.dev/preemptible";
pub const TIMEOUT_LABEL: &str = "lattice.dev/timeout";

/// On a Namespace: `"true"` makes every GPU pod in it wait for admission.
pub const MANAGED_LABEL: &str = "lattice.dev/managed";
/// The scheduling gate that such a pod waits behind. As an annotation: the admission that let it through.
pub const ADMISSION_GATE: &str = "lattice.dev/admission";
/// The scheduling gate of a service's new replicas, for a while after one could not start.
pub const HELD_BACK_GATE: &str = "lattice.dev/held-back";
/// On an admitted pod: its place in its LatticeGang's `slots`.
pub const SLOT_ANNOTATION: &str = "lattice.dev/slot";
/// On pods that start together, whatever owns them.
pub const GANG_LABEL: &str = "lattice.dev/gang";
pub const GANG_SIZE_ANNOTATION: &str = "lattice.dev/gang-size";
