//! Project storage, and its attachment to workloads.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, rules};
use crate::quantity::Quantity;

/// Each storage appears in a folder of its name below this one.
pub const MOUNT_ROOT: &str = "/mnt/gpuaas";

#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "ProjectStorage",
    plural = "projectstorages",
    namespaced,
    status = "ProjectStorageStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "A namespace's durable filesystem. Only deleting this resource deletes its data."
)]
#[kube(validation = rules::storage_name())]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Backend", type_ = "string", json_path = ".status.backend"))]
#[kube(printcolumn(name = "Capacity", type_ = "string", json_path = ".status.capacity"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.claimName) ? !has(self.size) : has(self.backend) && has(self.size)", "message": "give backend and size for new storage, or claimName for an existing claim"},
    {"rule": format!("{} && {}", rules::unchanged("claimName"), rules::unchanged("backend")), "message": "backend and claimName cannot change"},
    {"rule": "!has(self.size) || !has(oldSelf.size) || !quantity(string(self.size)).isLessThan(quantity(string(oldSelf.size)))", "message": "storage can grow, but not shrink"}
]))]
pub struct ProjectStorageSpec {
    /// One of the LatticeCluster's storage.backends. For an existing claim, its storage class decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub backend: Option<String>,
    /// Raise it to grow the volume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// An existing PersistentVolumeClaim, which is never resized or deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: Option<String>,
    /// Let any user of a pod write to an existing claim's top folder. New storage always allows that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub make_writable: bool,
}

impl ProjectStorage {
    pub fn claim_name(&self) -> &str {
        self.spec.claim_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    pub fn may_change_modes(&self) -> bool {
        self.spec.make_writable || self.spec.claim_name.is_none()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Capabilities {
    /// Several workloads may have it attached.
    pub supports_multi_attach: bool,
    /// Several workloads or workers may write to it.
    pub supports_shared_rw: bool,
    /// Several nodes may mount it at once.
    pub supports_concurrent_mounts: bool,
    /// More attachments than this bring a warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_recommended_active_attachments: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StoragePhase {
    /// It has no claim, and cannot be attached.
    #[default]
    Pending,
    Ready,
    Deleting,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProjectStorageStatus {
    pub phase: StoragePhase,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// Absent until its claim is bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<String>,
    pub capabilities: Capabilities,
    /// The workloads that have it attached, as KIND/NAME.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<String>,
}

#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lattice.dev",
    version = "v1alpha1",
    kind = "StorageAttachment",
    namespaced,
    status = "StorageAttachmentStatus"
)]
#[kube(
    category = "lattice",
    derive = "PartialEq",
    doc = "Mounts a ProjectStorage in a job or a service of the same namespace, at /mnt/gpuaas/STORAGE. Delete it to detach."
)]
#[kube(printcolumn(name = "Storage", type_ = "string", json_path = ".spec.storage"))]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
#[kube(printcolumn(name = "Read-only", type_ = "boolean", json_path = ".spec.readOnly"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "an attachment cannot change; detach, and attach again"}]))]
pub struct StorageAttachmentSpec {
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub storage: String,
    pub target: AttachmentTarget,
    #[serde(default)]
    pub read_only: bool,
    /// Must be the target's owner, where it has one. Only that user and project admins may write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub owner: Option<String>,
}

#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct AttachmentTarget {
    pub kind: TargetKind,
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum TargetKind {
    #[default]
    LatticeJob,
    LatticeService,
}

impl std::fmt::Display for AttachmentTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl StorageAttachmentSpec {
    /// Neither name has a dot, so no two pairs share an attachment's name.
    pub fn into_resource(self, namespace: &str) -> StorageAttachment {
        let kind = if self.target.kind == TargetKind::LatticeJob { "job" } else { "service" };
        let mut attachment =
            StorageAttachment::new(&format!("{}.{kind}.{}", self.storage, self.target.name), self);
        attachment.metadata.namespace = Some(namespace.to_owned());
        attachment
    }
}

impl StorageAttachment {
    pub fn grant(&self) -> Option<&AttachmentGrant> {
        self.status.as_ref()?.grant.as_ref()
    }

    /// Granted, and not being detached.
    pub fn is_in_force(&self) -> bool {
        self.grant().is_some() && self.metadata.deletion_timestamp.is_none()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AttachmentPhase {
    #[default]
    Pending,
    Attached,
    Detaching,
    Refused,
}
crate::display_as_serialized!(StoragePhase, TargetKind, AttachmentPhase);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StorageAttachmentStatus {
    /// One word for the message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub phase: AttachmentPhase,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub mount_path: String,
    /// Stored before anything is mounted. From then on it counts against the backend's capabilities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<AttachmentGrant>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachmentGrant {
    /// A later workload of the same name does not inherit it.
    pub target_uid: String,
}

/// Storage that a job or a service has from its start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attach {
    /// A ProjectStorage of this namespace. It appears at /mnt/gpuaas/STORAGE.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub storage: String,
    #[serde(default)]
    pub read_only: bool,
}

/// What a node's CSI driver has mounted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MountsReport {
    /// Of the plan that it last carried out.
    pub revision: String,
    pub binds: Vec<BindReport>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BindReport {
    pub namespace: String,
    /// Its UID.
    pub pod: String,
    pub storage: String,
    pub mounted: bool,
    /// Why it is not as planned. Empty if it is.
    pub problem: String,
}
