//! How the nodes split their GPUs, which decides what a part of one compiles to.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use lattice_common::api::{Backends, Sharing, SharingMode};

use super::devices::{self, DraDevice};

pub(crate) fn offers<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    dra_devices: impl Iterator<Item = &'a DraDevice>,
    sharing: &Sharing,
) -> Backends {
    let mut profiles = BTreeSet::new();
    let mut card_sizes = Vec::new();
    let mut replicas = Vec::new();
    for node in nodes.filter(|_| sharing.mode != SharingMode::None) {
        let amounts = devices::allocatable(node);
        let offered = amounts.iter().filter(|(_, amount)| **amount > 0);
        let of_mig = offered.filter_map(|(name, _)| name.strip_prefix(devices::MIG_PREFIX));
        profiles.extend(of_mig.filter(|profile| profile.ends_with("gb")).map(str::to_owned));

        let is_mps =
            node.labels().get(devices::SHARING_LABEL).is_some_and(|strategy| strategy == "mps");
        let mps_label = |key| node.labels().get(key).filter(|_| is_mps)?.parse::<u32>().ok();
        let cards =
            i64::try_from(devices::shared_cards(node).unwrap_or_default().len()).unwrap_or(0);
        let units = amounts.get(devices::VGPU_MEMORY).and_then(|units| units.checked_div(cards));
        let of_plugin = units.map(|units| units * i64::from(sharing.memory_factor));
        card_sizes.extend(of_plugin.or(mps_label(devices::MEMORY_LABEL).map(i64::from)));
        replicas.extend(mps_label(devices::REPLICAS_LABEL));
    }
    let of_dra =
        dra_devices.filter_map(|device| device.resource.strip_prefix(devices::DRA_MIG_PREFIX));
    profiles.extend(of_dra.map(str::to_owned));
    Backends {
        mig_profiles: profiles.into_iter().collect(),
        card_memory_mib: card_sizes.into_iter().filter(|mib| *mib > 0).min(),
        mps_replicas: replicas.into_iter().min(),
        ..Backends::default()
    }
}
