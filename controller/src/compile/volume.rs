//! A pod's volume, together with its mount.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        CSIVolumeSource, EmptyDirVolumeSource, HostPathVolumeSource,
        PersistentVolumeClaimVolumeSource, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use lattice_common::mounts::DRIVER;

pub(crate) struct Mounted {
    pub(crate) volume: Volume,
    pub(crate) mount: VolumeMount,
}

impl Mounted {
    fn new(name: &str, path: &str, read_only: bool, source: Volume) -> Self {
        let mount = VolumeMount {
            name: name.to_owned(),
            mount_path: path.to_owned(),
            read_only: read_only.then_some(true),
            ..VolumeMount::default()
        };
        Self { volume: Volume { name: name.to_owned(), ..source }, mount }
    }

    pub(crate) fn claim(name: &str, path: &str, claim_name: String, read_only: bool) -> Self {
        let source =
            PersistentVolumeClaimVolumeSource { claim_name, read_only: read_only.then_some(true) };
        Self::new(
            name,
            path,
            read_only,
            Volume { persistent_volume_claim: Some(source), ..Volume::default() },
        )
    }

    pub(super) fn memory(name: &str, path: &str, size: String) -> Self {
        let source = EmptyDirVolumeSource {
            medium: Some("Memory".to_owned()),
            size_limit: Some(Quantity(size)),
        };
        Self::new(name, path, false, Volume { empty_dir: Some(source), ..Volume::default() })
    }

    /// Read-only, from the agent's CSI driver.
    pub(super) fn driver(name: &str, path: &str, attributes: &[(&str, &str)]) -> Self {
        let attributes: BTreeMap<_, _> = attributes
            .iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
            .collect();
        let source = CSIVolumeSource {
            driver: DRIVER.to_owned(),
            read_only: Some(true),
            volume_attributes: Some(attributes),
            ..CSIVolumeSource::default()
        };
        Self::new(name, path, true, Volume { csi: Some(source), ..Volume::default() })
    }

    /// Read-only. `kind` is the hostPath's type.
    pub(super) fn host_path(name: &str, path: &str, folder: String, kind: &str) -> Self {
        let source = HostPathVolumeSource { path: folder, type_: Some(kind.to_owned()) };
        Self::new(name, path, true, Volume { host_path: Some(source), ..Volume::default() })
    }
}
