//! The kinds of object that workloads compile to.

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    group: &'static str,
    version: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
}

const fn kind(
    group: &'static str,
    version: &'static str,
    name: &'static str,
    plural: &'static str,
) -> Kind {
    Kind { group, version, name, plural }
}

pub(crate) static KINDS: [Kind; 13] = [
    Kind::BATCH_JOB,
    Kind::VOLCANO_JOB,
    Kind::DEPLOYMENT,
    Kind::SERVICE,
    Kind::CILIUM_POLICY,
    Kind::POD_MONITOR,
    Kind::CLAIM_TEMPLATE,
    Kind::KUEUE_WORKLOAD,
    kind("", "v1", "ServiceAccount", "serviceaccounts"),
    Kind::AUTOSCALER,
    kind("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies"),
    kind("security.istio.io", "v1", "PeerAuthentication", "peerauthentications"),
    kind("security.istio.io", "v1", "AuthorizationPolicy", "authorizationpolicies"),
];

impl Kind {
    pub(crate) const BATCH_JOB: Self = kind("batch", "v1", "Job", "jobs");
    pub(crate) const VOLCANO_JOB: Self = kind("batch.volcano.sh", "v1alpha1", "Job", "jobs");
    pub(crate) const DEPLOYMENT: Self = kind("apps", "v1", "Deployment", "deployments");
    pub(crate) const AUTOSCALER: Self =
        kind("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    pub(crate) const SERVICE: Self = kind("", "v1", "Service", "services");
    pub(crate) const CILIUM_POLICY: Self =
        kind("cilium.io", "v2", "CiliumNetworkPolicy", "ciliumnetworkpolicies");
    pub(crate) const POD_MONITOR: Self =
        kind("monitoring.coreos.com", "v1", "PodMonitor", "podmonitors");
    pub(crate) const CLAIM_TEMPLATE: Self =
        kind("resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates");
    pub(crate) const KUEUE_WORKLOAD: Self =
        kind("kueue.x-k8s.io", "v1beta2", "Workload", "workloads");
    pub(crate) const KUEUE_QUEUE: Self =
        kind("kueue.x-k8s.io", "v1beta2", "LocalQueue", "localqueues");
    pub(crate) const KUEUE_FLAVOR: Self =
        kind("kueue.x-k8s.io", "v1beta2", "ResourceFlavor", "resourceflavors");

    pub(crate) fn of(object: &Value) -> Option<&'static Self> {
        KINDS.iter().find(|kind| {
            let version = object["apiVersion"].as_str().unwrap_or_default();
            object["kind"] == kind.name
                && version.split_once('/').unwrap_or(("", version)) == (kind.group, kind.version)
        })
    }

    pub(crate) fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.name),
            self.plural,
        )
    }

    /// By every cluster. DRA is not, before Kubernetes 1.34.
    pub(crate) fn is_always_served(&self) -> bool {
        !self.group.contains('.') || self.group == "networking.k8s.io"
    }

    pub(crate) fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}
