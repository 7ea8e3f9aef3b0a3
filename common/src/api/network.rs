//! Who a job or a service may talk to.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DNS_LABEL;

/// A call opens only when the caller declares it outbound and the callee declares it inbound.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.type == 'external' ? has(self.host) || has(self.cidr) || has(self.__namespace__) : !has(self.host) && !has(self.cidr)",
     "message": "an external dependency needs host or cidr, or namespace for pods that Lattice does not manage; no other kind takes host or cidr"},
    {"rule": "!has(self.podLabels) || (self.type == 'external' && !has(self.host) && !has(self.cidr))",
     "message": "podLabels narrows an external dependency's namespace, and goes with neither host nor cidr"},
    {"rule": "self.type != 'external' || self.direction == 'outbound'", "message": "an external dependency is outbound"}
]))]
pub struct Dependency {
    #[serde(rename = "type")]
    pub kind: DependencyKind,
    #[serde(default)]
    pub direction: Direction,
    /// The other workload's name. Absent: this entry's key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub name: Option<String>,
    /// The other workload's namespace. Absent: this one's. For `external` with no host or cidr: the namespace of pods that Lattice does not manage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// For `external`: narrows the namespace to pods with these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_labels: BTreeMap<String, String>,
    /// For `external`: a host name, which may start with `*.`. Only Cilium can enforce one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^(\*\.)?[-a-zA-Z0-9_.:]+$"))]
    pub host: Option<String>,
    /// For `external`: an address range such as 10.1.0.0/16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "cidr"))]
    pub cidr: Option<String>,
    /// Narrows the call to one TCP port. Absent: 443 for a host or cidr, any for a namespace's pods, else the callee's ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DependencyKind {
    #[default]
    Service,
    Job,
    External,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Outbound,
    Inbound,
    Both,
}

/// A caller that Lattice does not manage, such as an ingress gateway or Prometheus.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.hostNetwork) && self.hostNetwork ? !has(self.__namespace__) && !has(self.cidr) : has(self.__namespace__) != has(self.cidr)",
     "message": "give either namespace or cidr, or hostNetwork alone"}
]))]
pub struct Caller {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// Narrows the namespace to pods with these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_labels: BTreeMap<String, String>,
    /// In the mesh, narrows the namespace to this identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "cidr"))]
    pub cidr: Option<String>,
    /// Anything on a node's own network. It needs Cilium, where no cidr matches a node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.host_network {
            return f.write_str("the nodes' own network");
        }
        let Some(namespace) = &self.namespace else {
            return f.write_str(self.cidr.as_deref().unwrap_or_default());
        };
        write!(f, "pods in namespace {namespace}")?;
        self.pod_labels.iter().try_for_each(|(key, value)| write!(f, " with {key}={value}"))
    }
}
