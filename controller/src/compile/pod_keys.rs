//! The labels and annotations that a tenant may put on its pods.

use lattice_common::api::names;

use super::{
    Platform, Workload, WorkloadKind,
    check::{Checked, require},
};

/// Domains whose keys decide which GPUs a pod gets, whose pod it is, or whether the mesh has it.
const RESERVED: [&str; 9] = [
    "lattice.dev",
    "batch.kubernetes.io",
    "volcano.sh",
    "scheduling.k8s.io",
    "kueue.x-k8s.io",
    "cdi.k8s.io",
    "hami.io",
    "nvidia.com",
    "ambient.istio.io",
];
const RESERVED_LABELS: [&str; 4] =
    [names::MANAGED_BY_LABEL.0, "job-name", "controller-uid", "pod-template-hash"];
/// Domains whose keys can give a pod another network or device, or take it past policy or the mesh.
const OF_THE_NETWORK: [&str; 17] = [
    "cni.cncf.io",
    "multus-cni.io",
    "istio.io",
    "linkerd.io",
    "cilium.io",
    "projectcalico.org",
    "antrea.io",
    "ovn.org",
    "ovn.kubernetes.io",
    "networking.gke.io",
    "devices.gke.io",
    "vpc.amazonaws.com",
    "spidernet.io",
    "nri.io",
    "io.cilium",
    "io.katacontainers",
    "io.kubernetes",
];
/// They stand for fields that a service lacks.
const OF_ADMISSION: [&str; 3] =
    [names::QUEUE_LABEL, names::PRIORITY_LABEL, names::PREEMPTIBLE_LABEL];

/// Some runtimes write their domain backwards.
fn is_of(key: &str, domains: &[&str]) -> bool {
    let own = key.split('/').next().unwrap_or_default();
    domains.iter().any(|domain| {
        format!(".{own}").ends_with(&format!(".{domain}"))
            || (domain.starts_with("io.") && own.starts_with(domain))
    })
}

fn is_name(text: &str) -> bool {
    let is_edge = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|letter| is_edge(letter) || "-_.".contains(letter))
}

fn is_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_name(name) && prefix.split('.').all(super::check::is_dns_label)
}

pub(super) fn check(workload: &Workload<'_>, platform: &Platform) -> Checked {
    const TAKEN: &str = "is set by Lattice, Kubernetes or an add-on, and by nobody else";
    for (key, value) in workload.pod_labels {
        let path = format!("spec.podLabels.{key}");
        require(
            is_key(key) && (value.is_empty() || is_name(value)),
            &path,
            "is not a valid label",
        )?;
        let is_reserved = is_of(key, &RESERVED)
            || is_of(key, &OF_THE_NETWORK)
            || RESERVED_LABELS.contains(&key.as_str());
        let is_for_admission =
            workload.id.kind == WorkloadKind::Service && OF_ADMISSION.contains(&key.as_str());
        require(!is_reserved || is_for_admission, &path, TAKEN)?;
    }
    for key in workload.pod_annotations.keys() {
        let path = format!("spec.podAnnotations.{key}");
        require(is_key(key), &path, "is not a valid key")?;
        require(!is_of(key, &RESERVED), &path, TAKEN)?;
        require(
            !is_of(key, &OF_THE_NETWORK)
                || platform.spec.network.allowed_pod_annotations.contains(key),
            &path,
            "can take a pod past network policy or the mesh; the operator must list it in the LatticeCluster's network.allowedPodAnnotations",
        )?;
    }
    Ok(())
}
