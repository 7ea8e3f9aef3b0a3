//! Telling which add-ons a cluster has, and what it goes without.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use lattice_common::api::AddOnStatus;

pub const CUSTOM_METRICS_API: &str = "v1beta1.custom.metrics.k8s.io";

/// Only in namespaces that tenants do not own, so that none can claim that there is a mesh.
pub fn is_running_ztunnel(set: &DaemonSet) -> bool {
    let is_ztunnel =
        set.name_any() == "ztunnel" || set.labels().get("app").is_some_and(|app| app == "ztunnel");
    let is_trusted =
        matches!(set.namespace().as_deref(), Some("istio-system" | "kube-system" | "ztunnel"));
    is_ztunnel && is_trusted && set.status.as_ref().is_some_and(|status| status.number_ready > 0)
}

/// What shows that an add-on is there.
#[derive(Debug, Clone, Copy)]
pub enum Sign {
    Crd(&'static str),
    ApiService(&'static str),
    SharedCards,
    Ztunnel,
}

const ADD_ONS: [(&str, Sign, &str); 7] = [
    (
        "gpu-operator",
        Sign::Crd("clusterpolicies.nvidia.com"),
        "drivers, the device plugin, GPU labels and the nvidia RuntimeClass, unless the nodes bring their own",
    ),
    ("volcano-vgpu-device-plugin", Sign::SharedCards, "parts of a GPU through HAMi"),
    (
        "volcano",
        Sign::Crd("jobs.batch.volcano.sh"),
        "HAMi, and binding a gang in one step; jobs compile to Indexed Jobs",
    ),
    (
        "prometheus-adapter",
        Sign::ApiService(CUSTOM_METRICS_API),
        "autoscaling on metrics other than cpu and memory",
    ),
    (
        "prometheus-operator",
        Sign::Crd("podmonitors.monitoring.coreos.com"),
        "PodMonitors, ServiceMonitors and alert rules",
    ),
    (
        "cilium",
        Sign::Crd("ciliumnetworkpolicies.cilium.io"),
        "dependencies on a host's name; they need a cidr",
    ),
    ("istio", Sign::Ztunnel, "encryption; workloads need compliance.allowUnencryptedTraffic"),
];

pub fn statuses(shows: impl Fn(Sign) -> bool) -> Vec<AddOnStatus> {
    let status = |(name, sign, lacking): &(&str, Sign, &str)| {
        let installed = shows(*sign);
        AddOnStatus {
            name: (*name).to_owned(),
            installed,
            unavailable: (!installed).then(|| (*lacking).to_owned()),
        }
    };
    ADD_ONS.iter().map(status).collect()
}
