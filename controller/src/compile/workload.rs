//! What jobs and services have in common.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use lattice_common::api::{
    API_VERSION, Attach, Caller, ContainerSpec, Containers, Dependency, GpuSpec, JobVolume,
    LatticeJob, LatticeService, PodClaim, PodVolume, Protocol, SecretName, names,
};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkloadKind {
    Job,
    Service,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    pub kind: WorkloadKind,
    pub namespace: String,
    pub name: String,
}

impl WorkloadKind {
    pub fn resource(self) -> &'static str {
        if self == Self::Job { "LatticeJob" } else { "LatticeService" }
    }

    pub fn label(self) -> &'static str {
        if self == Self::Job { names::JOB_LABEL } else { names::SERVICE_LABEL }
    }
}

impl WorkloadId {
    pub(crate) fn new(kind: WorkloadKind, metadata: &kube::api::ObjectMeta) -> Self {
        let namespace = metadata.namespace.clone().unwrap_or_else(|| "default".to_owned());
        Self { kind, namespace, name: metadata.name.clone().unwrap_or_default() }
    }

    pub(super) fn selector(&self) -> BTreeMap<String, String> {
        BTreeMap::from([(self.kind.label().to_owned(), self.name.clone())])
    }
}

impl std::fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind.resource(), self.namespace, self.name)
    }
}

#[derive(Debug, Clone)]
pub struct Workload<'a> {
    pub id: WorkloadId,
    /// Absent for a file that is only rendered.
    pub uid: Option<&'a str>,
    pub(super) containers: &'a Containers,
    pub(super) gpu: Option<&'a GpuSpec>,
    pub(super) mesh: Option<bool>,
    pub(super) dependencies: &'a BTreeMap<String, Dependency>,
    pub(super) allow_from: &'a [Caller],
    pub(super) models: &'a [String],
    pub(super) attachments: &'a [Attach],
    pub(super) output: Option<&'a JobVolume>,
    pub(super) pull_secrets: &'a [SecretName],
    pub(super) node_selector: &'a BTreeMap<String, String>,
    pub(super) tolerations: &'a [Toleration],
    pub(super) grace_seconds: Option<u32>,
    /// What its pods listen on, as far as it says.
    pub(super) ports: Vec<(u16, Protocol)>,
    /// The pod's port for each port of its Service.
    pub(super) forwards: BTreeMap<u16, u16>,
    pub(super) template_version: u32,
    /// Its pods get a token for the API server.
    pub(super) has_token: bool,
    pub(super) own_account: Option<&'a str>,
    pub(super) pod_labels: &'a BTreeMap<String, String>,
    pub(super) pod_annotations: &'a BTreeMap<String, String>,
    pub(super) volumes: &'a [PodVolume],
    pub(super) init_containers: &'a [ContainerSpec],
    pub(super) affinity: Option<&'a Affinity>,
    pub(crate) claims: &'a [PodClaim],
}

impl<'a> From<&'a LatticeJob> for Workload<'a> {
    fn from(job: &'a LatticeJob) -> Self {
        let spec = &job.spec;
        Self {
            id: WorkloadId::new(WorkloadKind::Job, &job.metadata),
            uid: job.metadata.uid.as_deref(),
            containers: &spec.containers,
            gpu: spec.gpu.as_ref(),
            mesh: spec.mesh,
            dependencies: &spec.resources,
            allow_from: &[],
            has_token: spec.automount_service_account_token,
            template_version: super::version::TEMPLATE_VERSION,
            attachments: &spec.attachments,
            output: spec.storage.as_ref().and_then(|storage| storage.output.as_ref()),
            forwards: BTreeMap::new(),
            models: &spec.models,
            pull_secrets: &spec.image_pull_secrets,
            node_selector: &spec.node_selector,
            tolerations: &spec.tolerations,
            grace_seconds: spec.termination_grace_period_seconds,
            own_account: spec.service_account_name.as_deref(),
            pod_labels: &spec.pod_labels,
            pod_annotations: &spec.pod_annotations,
            volumes: &spec.volumes,
            init_containers: &spec.init_containers,
            affinity: spec.affinity.as_deref(),
            claims: &spec.resource_claims,
            ports: spec
                .containers
                .values()
                .flat_map(|c| &c.ports)
                .map(|port| (port.container_port, port.protocol))
                .collect(),
        }
    }
}

impl<'a> From<&'a LatticeService> for Workload<'a> {
    fn from(service: &'a LatticeService) -> Self {
        let spec = &service.spec;
        Self {
            id: WorkloadId::new(WorkloadKind::Service, &service.metadata),
            uid: service.metadata.uid.as_deref(),
            containers: &spec.containers,
            gpu: spec.gpu.as_ref(),
            mesh: spec.mesh,
            dependencies: &spec.resources,
            allow_from: &spec.allow_from,
            attachments: &spec.attachments,
            output: None,
            has_token: spec.automount_service_account_token,
            template_version: super::version::template_version(service),
            forwards: super::ports::ports(service)
                .values()
                .filter_map(|port| Some((port.port, port.target_port?)))
                .collect(),
            models: &spec.models,
            pull_secrets: &spec.image_pull_secrets,
            node_selector: &spec.node_selector,
            tolerations: &spec.tolerations,
            grace_seconds: spec.termination_grace_period_seconds,
            own_account: spec.service_account_name.as_deref(),
            pod_labels: &spec.pod_labels,
            pod_annotations: &spec.pod_annotations,
            volumes: &spec.volumes,
            init_containers: &spec.init_containers,
            affinity: spec.affinity.as_deref(),
            claims: &spec.resource_claims,
            ports: super::ports::ports(service)
                .values()
                .map(|port| (port.target_port.unwrap_or(port.port), port.protocol))
                .collect(),
        }
    }
}

impl Workload<'_> {
    /// The container that gets the GPUs, and that `logs` shows.
    pub fn main_container(&self) -> &str {
        let named = self.gpu.and_then(|gpu| gpu.container.as_ref());
        named.or_else(|| self.containers.keys().next()).map_or("", String::as_str)
    }

    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.id.selector();
        labels.insert(names::MANAGED_BY_LABEL.0.to_owned(), names::MANAGED_BY_LABEL.1.to_owned());
        labels
    }

    /// An object that this workload owns.
    pub fn child(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        let owner = |uid| json!([{"apiVersion": API_VERSION, "kind": self.id.kind.resource(), "name": self.id.name, "uid": uid, "controller": true}]);
        let metadata = json!({"name": name, "namespace": self.id.namespace, "labels": self.labels(), "ownerReferences": self.uid.map(owner)});
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        object["spec"] = spec;
        super::pruned(object)
    }

    /// Its identity in the mesh.
    pub(super) fn account_name(&self) -> &str {
        self.own_account.unwrap_or(&self.id.name)
    }

    /// Unless it has the user's own. It has no rights, and so needs no token.
    pub(super) fn service_account(&self) -> Option<Value> {
        let mut account = self.child("v1", "ServiceAccount", &self.id.name, Value::Null);
        account["automountServiceAccountToken"] = false.into();
        self.own_account.is_none().then_some(account)
    }

    /// Each with the path of its spec.
    pub(super) fn all_containers(&self) -> impl Iterator<Item = (String, &ContainerSpec)> {
        let init = self
            .init_containers
            .iter()
            .enumerate()
            .map(|(index, spec)| (format!("spec.initContainers[{index}]"), spec));
        init.chain(
            self.containers.iter().map(|(name, spec)| (format!("spec.containers.{name}"), &**spec)),
        )
    }
}
