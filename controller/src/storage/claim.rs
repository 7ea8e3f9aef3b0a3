//! What is kept of claims and volumes.

use k8s_openapi::api::core::v1::{self, NodeSelectorTerm, PersistentVolumeClaim};
use lattice_common::{api::names, quantity};

#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    pub(crate) volume: Option<String>,
    pub(crate) one_node: bool,
    /// The job that we made it for.
    pub(crate) made_for: Option<String>,
    /// The ProjectStorage that we made it for.
    pub(crate) storage: Option<String>,
    pub(crate) uid: String,
    pub(crate) class: Option<String>,
    /// Bytes.
    pub(crate) requested: Option<i64>,
    pub(crate) capacity: Option<String>,
    pub(crate) is_deleting: bool,
}

impl Claim {
    pub(crate) fn new(
        PersistentVolumeClaim { metadata, spec, status }: PersistentVolumeClaim,
    ) -> Self {
        let (spec, label) =
            (spec.unwrap_or_default(), |key| metadata.labels.as_ref()?.get(key).cloned());
        Self {
            one_node: !spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
            volume: spec.volume_name,
            made_for: label(names::JOB_LABEL),
            storage: label(names::STORAGE_LABEL),
            class: spec.storage_class_name,
            requested: spec
                .resources
                .and_then(|resources| quantity::whole(&resources.requests?.get("storage")?.0).ok()),
            capacity: status.and_then(|status| Some(status.capacity?.remove("storage")?.0)),
            is_deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid.unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct PersistentVolume {
    pub(crate) terms: Vec<NodeSelectorTerm>,
    pub(crate) host_path: Option<String>,
}

impl PersistentVolume {
    pub(crate) fn new(volume: v1::PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Self {
            terms: required.unwrap_or_default().node_selector_terms,
            host_path: spec.host_path.map(|source| source.path),
        }
    }
}
