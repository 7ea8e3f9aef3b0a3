//! Project storage in a pod: through the agent's CSI driver, or else as plain claims.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSelectorTerm;
use lattice_common::{
    api::{MOUNT_ROOT, Mounts},
    document::FieldError,
    mounts::attribute,
};

use super::{Platform, Workload, WorkloadId, volume::Mounted};
use crate::fleet::{
    pods::{CLAIM_VOLUME_PREFIX, STORAGE_VOLUME},
    selection,
};

/// A granted attachment.
#[derive(Debug, Clone, PartialEq)]
pub struct Attached {
    pub storage: String,
    pub claim: String,
    pub read_only: bool,
    pub may_change_modes: bool,
    /// The node that has it mounted, if no other can meanwhile.
    pub only_node: Option<String>,
    /// Once its claim is bound, a node must match one of these. Empty: any node.
    pub reach: Vec<NodeSelectorTerm>,
    /// The backend would not allow a second pod of the workload.
    pub is_exclusive: bool,
}

impl Attached {
    pub fn can_be_mounted_on(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        self.only_node.as_ref().is_none_or(|only| only == node)
            && selection::allows(&self.reach, node, labels)
    }
}

/// What each workload has attached, or why it must wait.
pub type Attachments = BTreeMap<WorkloadId, Result<Vec<Attached>, String>>;

impl Platform {
    /// With no cluster to ask, the spec's word is taken.
    pub fn attached(&self, workload: &Workload<'_>) -> Result<Vec<Attached>, FieldError> {
        let assumed = workload.attachments.iter().map(|attach| Attached {
            storage: attach.storage.clone(),
            claim: attach.storage.clone(),
            read_only: attach.read_only,
            may_change_modes: true,
            only_node: None,
            reach: Vec::new(),
            is_exclusive: false,
        });
        let Some(all) = &self.attachments else { return Ok(assumed.collect()) };
        all.get(&workload.id)
            .cloned()
            .unwrap_or(Ok(Vec::new()))
            .map_err(|why| FieldError::new("spec.attachments", why))
    }

    pub(super) fn has_driver(&self) -> bool {
        self.backends.mounts == Mounts::Csi
    }

    /// The driver runs only on GPU nodes.
    pub fn attaches_live(&self, workload: &Workload<'_>) -> bool {
        self.has_driver() && workload.gpu.is_some()
    }
}

pub(super) fn volumes(workload: &Workload<'_>, platform: &Platform) -> Vec<Mounted> {
    if platform.attaches_live(workload) {
        let target = format!("{}/{}", workload.id.kind.resource(), workload.id.name);
        let attributes = [(attribute::KIND, "storage"), (attribute::WORKLOAD, &target)];
        let mut folder = Mounted::driver(STORAGE_VOLUME, MOUNT_ROOT, &attributes);
        folder.mount.mount_propagation = Some("HostToContainer".to_owned());
        return vec![folder];
    }
    let plain = |Attached { storage, claim, read_only, .. }| {
        let name = format!("{CLAIM_VOLUME_PREFIX}{storage}");
        Mounted::claim(&name, &format!("{MOUNT_ROOT}/{storage}"), claim, read_only)
    };
    platform.attached(workload).into_iter().flatten().map(plain).collect()
}

/// The pod's `fsGroup`. The kubelet gives it to every file of every writable claim, so one claim that must keep its owners rules it out.
pub(super) fn file_group(
    workload: &Workload<'_>,
    platform: &Platform,
    own_group: Option<i64>,
) -> Option<i64> {
    let plain = platform
        .attached(workload)
        .into_iter()
        .flatten()
        .filter(|_| !platform.attaches_live(workload));
    let written =
        plain.filter(|attached| !attached.read_only).map(|attached| attached.may_change_modes);
    let is_new_output = workload.output.map(|output| output.claim_name.is_none());
    let may_change: Vec<_> = written.chain(is_new_output).collect();
    let any_group = (!may_change.is_empty()).then_some(65_532);
    own_group.or(any_group).filter(|_| !may_change.contains(&false))
}
