//! Holder pods, for which the kubelet mounts a claim on a node, so that the driver can bind it from there.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, PodSpec, Toleration};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use lattice_common::{
    api::{ProjectStorage, names},
    mounts::plan_name,
};

use super::{Mounts, Place, StorageVolume};
use crate::{
    compile::{
        container,
        placement::{only_node, requiring},
        volume::Mounted,
    },
    fleet::pods::PodFacts,
};

pub(crate) fn name(((_, storage), node): &Place) -> String {
    format!("{}-{storage}", plan_name(node))
}

/// It goes through the scheduler, since some claims are bound only then. It has no `fsGroup`, which would rewrite every file.
pub(crate) fn pod(storage: &ProjectStorage, place: &Place, image: &str) -> Pod {
    let node = &place.1;
    let mut volume = Mounted::claim("storage", "/storage", storage.claim_name().to_owned(), false);
    volume.mount.read_only = Some(true);
    let mut hold = container::of_agent("hold", image, &["hold"], "32Mi", &volume);
    hold.image_pull_policy = Some("IfNotPresent".to_owned());
    let storage_name = storage.name_any();
    let labels = [
        (names::STORAGE_LABEL, storage_name.as_str()),
        names::MANAGED_BY_LABEL,
        (names::MESH_MODE_LABEL, "none"),
        (names::NO_SIDECAR_LABEL, "false"),
    ];
    let metadata = ObjectMeta {
        name: Some(name(place)),
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        annotations: Some([(names::NODE_ANNOTATION.to_owned(), node.clone())].into()),
        owner_references: storage.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        affinity: requiring(vec![only_node(node)]),
        tolerations: Some(vec![Toleration {
            operator: Some("Exists".to_owned()),
            ..Toleration::default()
        }]),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(1),
        containers: vec![hold],
        volumes: Some(vec![volume.volume]),
        ..PodSpec::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}

/// Binds outlive their holder, and the claim could then be deleted under a job that writes to it.
pub(crate) fn is_needless(
    holder: &PodFacts,
    place: &Place,
    wanted: &BTreeSet<Place>,
    mounts: &Mounts,
) -> bool {
    holder.has_ended() || !(wanted.contains(place) || mounts.may_be_bound(place, None))
}

/// Why the storage cannot be held here, while another node has it or is about to.
pub(crate) fn obstacle(
    volume: &StorageVolume,
    place: &Place,
    holding_node: Option<&str>,
) -> Option<String> {
    let other =
        holding_node.filter(|other| *other != place.1 && !volume.can.supports_concurrent_mounts)?;
    Some(format!(
        "node {other} has it mounted, and the backend allows only one (supportsConcurrentMounts is false)"
    ))
}
