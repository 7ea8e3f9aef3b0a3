//! A pod's volume, together with its mount.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{
        CSIVolumeSource, EmptyDirVolumeSource, HostPathVolumeSource,
        PersistentVolumeClaimVolumeSource, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use lattice_common::{api::PodVolume, mounts::DRIVER};

use super::Workload;

pub(super) const SHM_VOLUME: &str = "shm";
pub(super) const SHM_PATH: &str = "/dev/shm";

impl Workload<'_> {
    pub(super) fn has_own_shm(&self) -> bool {
        let mut mounts = self.all_containers().flat_map(|(_, spec)| &spec.volume_mounts);
        mounts
            .any(|mount| std::path::Path::new(&mount.mount_path) == std::path::Path::new(SHM_PATH))
    }
}

pub(super) fn of_user(volume: &PodVolume) -> Volume {
    let own = volume.clone();
    Volume {
        name: own.name,
        config_map: own.config_map,
        secret: own.secret,
        empty_dir: own.empty_dir,
        persistent_volume_claim: own.persistent_volume_claim,
        ephemeral: own.ephemeral.map(|source| *source),
        projected: own.projected,
        downward_api: own.downward_api,
        nfs: own.nfs,
        csi: own.csi,
        image: own.image,
        ..Volume::default()
    }
}

pub(crate) struct Mounted {
    pub(crate) volume: Volume,
    pub(crate) mount: VolumeMount,
}

/// Each volume once, though it may be mounted in several places.
pub(super) fn distinct(mounted: Vec<Mounted>) -> impl Iterator<Item = Volume> {
    let mut seen = BTreeSet::new();
    mounted
        .into_iter()
        .map(|found| found.volume)
        .filter(move |volume| seen.insert(volume.name.clone()))
}

impl Mounted {
    pub(super) fn new(name: &str, path: &str, read_only: bool, source: Volume) -> Self {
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
