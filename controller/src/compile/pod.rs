//! The pod template that jobs and services share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use lattice_common::{
    api::{ContainerSpec, Gate, names},
    mounts::attribute,
    text::digest,
};
use serde_json::{Value, json};

use super::{
    Platform, Workload, WorkloadKind,
    gpu::{GpuRequest, Grant, requirement, split_product_labels},
    models, mounts, non_empty,
};
use crate::fleet::{devices, selection};

pub const GATE_CONTAINER: &str = "lattice-gate";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Grows when an unchanged service would compile to other pods. Version 2 refuses Istio's sidecar,
/// leaves /dev/shm to MPS, and knows the ports of `servers`.
pub(super) const TEMPLATE_VERSION: u32 = 2;

const SHM_MIB_FOR_EACH_GPU: i64 = 8 << 10;

/// Which nodes a GPU pod may use.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Placement {
    /// Any with the compliance label.
    #[default]
    Compliant,
    /// Those that admission chose, each with its host name label. Not the compliance label as well:
    /// a kubelet that restarts evicts running pods whose affinity has stopped matching.
    Planned(BTreeMap<String, Option<String>>),
}

pub(super) struct Template<'a> {
    pub(super) workload: &'a Workload<'a>,
    pub(super) platform: &'a Platform,
    pub(super) gpu: Option<&'a GpuRequest>,
    pub(super) placement: &'a Placement,
    /// Put before each container's own, so that those can refer to them.
    pub(super) env: Vec<Value>,
    /// Each volume, and its mount in every container.
    pub(super) volumes: Vec<(Value, Value)>,
}

impl Workload<'_> {
    pub fn pod_tolerations(&self) -> Vec<Toleration> {
        let for_gpus = self.gpu.filter(|gpu| gpu.tolerations).map(|_| Toleration {
            key: Some(devices::WHOLE.to_owned()),
            operator: Some("Exists".to_owned()),
            effect: Some("NoSchedule".to_owned()),
            ..Toleration::default()
        });
        for_gpus.into_iter().chain(self.tolerations.iter().cloned()).collect()
    }

    /// A template cannot be changed, so its name follows its content.
    pub(crate) fn claim_template(&self, gpu: Option<&GpuRequest>) -> Option<Value> {
        let request = gpu?;
        let Grant::Dra { profile } = &request.grant else { return None };
        let (attributes, capacity) =
            ("device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com']");
        // The label has dashes for the name's spaces, and some names have dashes of their own.
        let mut names: Vec<_> = request
            .products
            .iter()
            .flat_map(|label| [label.replace('-', " "), label.replacen('-', " ", 1)])
            .collect();
        names.dedup();
        let tests = [
            non_empty(&names)
                .map(|names| format!("{attributes}.productName in ['{}']", names.join("', '"))),
            profile.as_ref().map(|profile| format!("{attributes}.profile == '{profile}'")),
            request.least_memory_mib.map(|mib| {
                format!("{capacity}.memory.compareTo(quantity('{}Mi')) >= 0", mib - mib / 50)
            }),
        ];
        let selectors: Vec<_> =
            tests.into_iter().flatten().map(|test| json!({"cel": {"expression": test}})).collect();
        let class = if profile.is_some() { "mig.nvidia.com" } else { devices::DRA_DRIVER };
        let exactly = json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": request.count, "selectors": non_empty(&selectors)});
        let name = format!("{}-gpu-{}", self.id.name, digest(&exactly.to_string(), 3));
        let spec =
            json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}});
        Some(self.child("resource.k8s.io/v1", "ResourceClaimTemplate", &name, spec))
    }
}

impl Template<'_> {
    pub(super) fn build(mut self) -> Value {
        let (workload, settings) = (self.workload, &self.platform.spec);
        self.volumes.extend(
            self.shared_memory()
                .into_iter()
                .chain(models::volumes(workload, self.platform))
                .chain(mounts::volumes(workload, self.platform)),
        );
        let (models_key, models) = models::annotation(self.platform);
        let containers: Vec<_> =
            workload.containers.iter().map(|(name, spec)| self.container(name, spec)).collect();
        let gate = settings
            .compliance
            .gate
            .as_ref()
            .filter(|_| self.gpu.is_some())
            .map(|settings| gate(settings, self.platform));
        let volumes: Vec<_> = self
            .volumes
            .iter()
            .map(|(volume, _)| volume)
            .chain(gate.iter().map(|(volume, _)| volume))
            .collect();
        let mut labels = workload.labels();
        labels["istio.io/dataplane-mode"] =
            if self.platform.meshes(workload.mesh) { "ambient" } else { "none" }.into();
        if workload.template_version > 1 {
            // Our policy would cut a sidecar off from istiod.
            labels[names::NO_SIDECAR_LABEL] = "false".into();
        }
        let is_hami = self.gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Hami { .. }));
        let claim = workload.claim_template(self.gpu).map(|template| json!([{"name": "gpu", "resourceClaimTemplateName": template["metadata"]["name"]}]));
        let main = workload.containers.get(workload.main_container());
        json!({
            "metadata": {"labels": labels, "annotations": {
                "kubectl.kubernetes.io/default-container": workload.main_container(),
                "volcano.sh/vgpu-mode": is_hami.then_some("hami-core"),
                models_key: models,
                names::WORKLOAD_ANNOTATION: workload.uid,
            }},
            "spec": {
                "serviceAccountName": workload.id.name,
                // A Service named vllm would otherwise set VLLM_PORT, which vLLM takes for its own.
                "enableServiceLinks": false,
                "runtimeClassName": self.gpu.map(|_| &settings.gpu.runtime_class_name).filter(|name| !name.is_empty()),
                "imagePullSecrets": non_empty(workload.pull_secrets),
                "terminationGracePeriodSeconds": workload.grace_seconds,
                "securityContext": mounts::file_group(workload, self.platform, main.and_then(|main| main.security_context.as_ref()?.run_as_group))
                    .map(|group| json!({"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"})),
                "nodeSelector": (!workload.node_selector.is_empty()).then_some(workload.node_selector),
                "affinity": self.affinity(),
                "tolerations": non_empty(&workload.pod_tolerations()),
                "resourceClaims": claim,
                "initContainers": gate.as_ref().map(|(_, container)| [container]),
                "containers": containers,
                "volumes": non_empty(&volumes),
            },
        })
    }

    fn affinity(&self) -> Option<Value> {
        let by_labels = self.gpu.filter(|gpu| !matches!(gpu.grant, Grant::Dra { .. }));
        let all = by_labels.map(GpuRequest::node_requirements).unwrap_or_default();
        let with = |all: &[NodeSelectorRequirement], one| json!({"matchExpressions": ([&[one], all].concat())});
        let terms = match self.placement {
            Placement::Compliant => self.suitable_nodes(all).iter().map(|term| json!(term)).collect(),
            Placement::Planned(nodes) => match nodes.values().cloned().collect::<Option<Vec<_>>>() {
                Some(hosts) => vec![with(&all, requirement(HOSTNAME_LABEL, "In", hosts))],
                // A field selector takes one name at a time.
                None => nodes.keys().map(|name| json!({"matchFields": [requirement("metadata.name", "In", [name.clone()])]})).collect(),
            },
        };
        Some(
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": non_empty(&terms)?}}}),
        )
    }

    fn suitable_nodes(&self, mut of_gpus: Vec<NodeSelectorRequirement>) -> Vec<NodeSelectorTerm> {
        if self.gpu.is_some_and(|gpu| gpu.grant == Grant::Whole && gpu.products.is_empty()) {
            of_gpus.push(requirement(devices::PRODUCT_LABEL, "NotIn", split_product_labels()));
        }
        let with_models = self
            .platform
            .backends
            .models
            .values()
            .map(|version| lattice_common::model::node_label(version));
        let labels =
            self.gpu.map(|_| self.platform.label_key.clone()).into_iter().chain(with_models);
        let labels: Vec<_> =
            labels.map(|key| requirement(&key, "In", ["true".into()])).chain(of_gpus).collect();
        let attached = self.platform.attached(self.workload).unwrap_or_default();
        // A service would be rolled whenever that node changed.
        let only = attached.iter().filter(|_| self.workload.id.kind == WorkloadKind::Job);
        let names: Vec<_> = only
            .filter_map(|attached| {
                Some(requirement("metadata.name", "In", [attached.only_node.clone()?]))
            })
            .collect();
        let own = NodeSelectorTerm {
            match_expressions: non_empty(&labels).map(<[_]>::to_vec),
            match_fields: non_empty(&names).map(<[_]>::to_vec),
        };
        let own = Vec::from_iter((own != NodeSelectorTerm::default()).then_some(own));
        // The scheduler sees no claim in a pod that gets its storage from the driver.
        let unseen = attached.iter().filter(|_| self.platform.attaches_live(self.workload));
        unseen.fold(own, |terms, attached| selection::both(&terms, &attached.reach))
    }

    fn container(&self, name: &str, spec: &ContainerSpec) -> Value {
        let gpu = self.gpu.filter(|_| name == self.workload.main_container());
        let (limits, enforced) = gpu.map_or_else(|| (Vec::new(), vec![no_gpus()]), gpu_settings);
        let is_set = |by: &[Value], variable: &Value| {
            by.iter().any(|other| other["name"] == variable["name"])
        };
        let own: Vec<_> = spec
            .env
            .iter()
            .map(|variable| json!(variable))
            .filter(|variable| !is_set(&enforced, variable))
            .collect();
        let env: Vec<_> = self
            .env
            .iter()
            .filter(|variable| !is_set(&own, variable))
            .chain(&own)
            .chain(&enforced)
            .collect();

        let mut resources = json!(spec.resources.clone().unwrap_or_default());
        // A device must have a limit, and Volcano's queues see only requests.
        let devices = spec
            .resources
            .iter()
            .flat_map(|r| r.limits.iter().chain(&r.requests))
            .filter(|(name, _)| name.contains('/') || name.starts_with("hugepages-"));
        for (resource, amount) in
            devices.map(|(name, amount)| (name.clone(), amount.to_string())).chain(limits)
        {
            for side in ["requests", "limits"] {
                resources[side][&resource] = amount.clone().into();
            }
        }
        if gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Dra { .. })) {
            resources["claims"] = json!([{"name": "gpu"}]);
        }
        let mut container = json!(spec);
        container["name"] = name.into();
        container["env"] = json!(non_empty(&env));
        container["resources"] = if resources == json!({}) { Value::Null } else { resources };
        container["volumeMounts"] =
            json!(non_empty(&self.volumes.iter().map(|(_, mount)| mount).collect::<Vec<_>>()));
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        container
    }

    /// What it holds counts as the pod's memory, so it gets half of that.
    fn shared_memory(&self) -> Option<(Value, Value)> {
        // NVIDIA's plugin mounts the MPS daemon's own there, and ours would hide it.
        let is_mps = self.gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Mps { .. }));
        if is_mps && self.workload.template_version > 1 {
            return None;
        }
        let memory = |spec: &ContainerSpec| {
            spec.resources.as_ref()?.limits.get("memory").or(spec.request("memory"))?.whole().ok()
        };
        let containers = self.workload.containers;
        // A sidecar's limit alone says nothing about what the work needs.
        let is_sized = self.gpu.is_none()
            || containers
                .get(self.workload.main_container())
                .is_some_and(|spec| memory(spec).is_some());
        let mib =
            match containers.values().filter_map(|spec| memory(spec)).reduce(i64::saturating_add) {
                Some(bytes) if is_sized => (bytes >> 21).max(1),
                _ => SHM_MIB_FOR_EACH_GPU * self.gpu?.count,
            };
        let size = if mib % 1024 == 0 { format!("{}Gi", mib / 1024) } else { format!("{mib}Mi") };
        Some((
            json!({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}),
            json!({"name": "shm", "mountPath": "/dev/shm"}),
        ))
    }
}

pub(super) fn variable(name: &str, value: &dyn std::fmt::Display) -> Value {
    json!({"name": name, "value": value.to_string()})
}

/// CUDA images set it to `all`, which NVIDIA's runtime obeys for a container that was given none.
fn no_gpus() -> Value {
    variable("NVIDIA_VISIBLE_DEVICES", &"void")
}

/// The resources and the variables of the container that gets the GPUs.
fn gpu_settings(gpu: &GpuRequest) -> (Vec<(String, String)>, Vec<Value>) {
    let mut limits = vec![(gpu.resource(), gpu.count)];
    let mut env = Vec::new();
    match &gpu.grant {
        Grant::Whole | Grant::Mig { .. } => {}
        Grant::Hami { memory, cores } => {
            limits.extend(memory.map(|units| (devices::VGPU_MEMORY.to_owned(), units)));
            limits.extend(cores.map(|percent| (devices::VGPU_CORES.to_owned(), percent)));
        }
        Grant::Mps { threads, memory_mib, .. } => {
            env.extend(
                threads.map(|percent| variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", &percent)),
            );
            env.extend(
                memory_mib
                    .map(|mib| variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", &format!("0={mib}M"))),
            );
        }
        Grant::Dra { .. } => {
            limits.clear();
            env.push(no_gpus());
        }
    }
    (limits.into_iter().map(|(name, amount)| (name, amount.to_string())).collect(), env)
}

/// The security context of our own containers in users' namespaces, which passes Pod Security's `restricted`.
pub fn unprivileged() -> Value {
    json!({
        "runAsNonRoot": true, "runAsUser": 65532, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// Its volume and its init container.
fn gate(settings: &Gate, platform: &Platform) -> (Value, Value) {
    let folder = format!(
        "{}/gate",
        settings.state_dir.as_deref().unwrap_or(names::DEFAULT_STATE_DIR).trim_end_matches('/')
    );
    let container = json!({
        "name": GATE_CONTAINER,
        "image": settings.image,
        "command": ["lattice-agent", "gate", "--timeout", settings.timeout.as_deref().unwrap_or("5m")],
        "env": [no_gpus()],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}},
        "securityContext": unprivileged(),
        "volumeMounts": [{"name": GATE_CONTAINER, "mountPath": "/run/lattice", "readOnly": true}],
    });
    (
        if platform.has_driver() {
            mounts::from_driver(GATE_CONTAINER, &json!({attribute::KIND: "gate"}))
        } else {
            json!({"name": GATE_CONTAINER, "hostPath": {"path": folder, "type": "DirectoryOrCreate"}})
        },
        container,
    )
}
