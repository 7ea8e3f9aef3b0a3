//! The pod template that jobs and services share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    EnvVar, LocalObjectReference, PodResourceClaim, PodSecurityContext, PodSpec, PodTemplateSpec,
    Toleration,
};
use kube::api::ObjectMeta;
use lattice_common::api::{ContainerSpec, names};

use super::{
    Placement, Platform, Workload, container,
    gpu::{GpuRequest, Grant},
    hub_cache, models, mounts, some_if_any,
    volume::{self, Mounted, SHM_PATH, SHM_VOLUME},
};
use crate::fleet::devices;

const SHM_MIB_FOR_EACH_GPU: i64 = 8 << 10;

pub(super) struct Template<'a> {
    pub(super) workload: &'a Workload<'a>,
    pub(super) platform: &'a Platform,
    pub(super) gpu: Option<&'a GpuRequest>,
    pub(super) placement: &'a Placement,
    /// For every container.
    pub(super) env: Vec<EnvVar>,
    pub(super) volumes: Vec<Mounted>,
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
}

impl Template<'_> {
    /// `adjust` adds what is particular to a kind of workload.
    pub(super) fn build(self, adjust: impl FnOnce(&mut PodSpec)) -> PodTemplateSpec {
        let metadata = self.metadata();
        let mut spec = self.spec();
        adjust(&mut spec);
        PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
    }

    fn metadata(&self) -> ObjectMeta {
        let workload = self.workload;
        let mut labels = workload.pod_labels.clone();
        labels.extend(workload.labels());
        let mode = if self.platform.meshes(workload.mesh) { "ambient" } else { "none" };
        labels.insert(names::MESH_MODE_LABEL.to_owned(), mode.to_owned());
        if workload.template_version > 1 {
            // Our policy would cut a sidecar off from istiod.
            labels.insert(names::NO_SIDECAR_LABEL.to_owned(), "false".to_owned());
        }
        let is_hami = self.gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Hami { .. }));
        let models = models::versions(self.platform);
        let annotations = [
            ("kubectl.kubernetes.io/default-container", Some(workload.main_container())),
            ("volcano.sh/vgpu-mode", is_hami.then_some("hami-core")),
            (names::MODELS_ANNOTATION, models.as_deref()),
            (names::WORKLOAD_ANNOTATION, workload.uid),
        ];
        let ours = annotations
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
        let annotations: BTreeMap<_, _> = workload
            .pod_annotations
            .clone()
            .into_iter()
            .chain(ours)
            .chain(hub_cache::annotations(self.platform))
            .collect();
        ObjectMeta { labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
    }

    fn spec(mut self) -> PodSpec {
        let (workload, platform) = (self.workload, self.platform);
        self.volumes.extend(self.shared_memory());
        self.volumes.extend(models::volumes(workload, platform));
        self.volumes.extend(mounts::volumes(workload, platform));
        let env = |spec: &ContainerSpec| {
            [self.env.clone(), hub_cache::variables(workload, platform, spec)].concat()
        };
        let mut containers = Vec::new();
        for (name, spec) in workload.containers {
            let gpu = self.gpu.filter(|_| name == workload.main_container());
            containers.push(container::of_user(name, spec, gpu, &env(spec), &self.volumes));
        }
        let of_init = |spec: &ContainerSpec| {
            container::of_user(
                spec.name.as_deref().unwrap_or_default(),
                spec,
                None,
                &env(spec),
                &self.volumes,
            )
        };
        let mut init_containers: Vec<_> = workload.init_containers.iter().map(of_init).collect();
        if let (Some(settings), Some(_)) = (&platform.spec.compliance.gate, self.gpu) {
            let (gate, volume) = container::gate(settings, platform);
            init_containers.insert(0, gate);
            self.volumes.push(volume);
        }
        let claim = workload.claim_template(self.gpu).map(|template| PodResourceClaim {
            name: container::GPU_CLAIM.to_owned(),
            resource_claim_template_name: template["metadata"]["name"].as_str().map(str::to_owned),
            resource_claim_name: None,
        });
        let own_claims = workload.claims.iter().map(|claim| PodResourceClaim {
            name: claim.name.clone(),
            resource_claim_template_name: Some(claim.resource_claim_template_name.clone()),
            resource_claim_name: None,
        });
        let own_volumes = workload.volumes.iter().map(volume::of_user);
        let pull_secrets = workload
            .pull_secrets
            .iter()
            .map(|secret| LocalObjectReference { name: secret.name.clone() });
        let runtime_class = &platform.spec.gpu.runtime_class_name;
        PodSpec {
            service_account_name: Some(workload.account_name().to_owned()),
            automount_service_account_token: (workload.has_token || workload.own_account.is_some())
                .then_some(workload.has_token),
            // A Service named vllm would otherwise set VLLM_PORT, which vLLM takes for its own.
            enable_service_links: Some(false),
            runtime_class_name: (self.gpu.is_some() && !runtime_class.is_empty())
                .then(|| runtime_class.clone()),
            image_pull_secrets: some_if_any(pull_secrets.collect()),
            termination_grace_period_seconds: workload.grace_seconds.map(i64::from),
            security_context: self.security_context(),
            node_selector: (!workload.node_selector.is_empty())
                .then(|| workload.node_selector.clone()),
            affinity: self.placement.affinity(workload, platform, self.gpu),
            tolerations: some_if_any(workload.pod_tolerations()),
            resource_claims: some_if_any(claim.into_iter().chain(own_claims).collect()),
            init_containers: some_if_any(init_containers),
            containers,
            volumes: some_if_any(volume::distinct(self.volumes).chain(own_volumes).collect()),
            ..PodSpec::default()
        }
    }

    fn security_context(&self) -> Option<PodSecurityContext> {
        let main = self.workload.containers.get(self.workload.main_container());
        let own_group = main.and_then(|main| main.security_context.as_ref()?.run_as_group);
        Some(PodSecurityContext {
            fs_group: Some(mounts::file_group(self.workload, self.platform, own_group)?),
            fs_group_change_policy: Some("OnRootMismatch".to_owned()),
            ..PodSecurityContext::default()
        })
    }

    /// What it holds counts as the pod's memory, so it gets half of that.
    fn shared_memory(&self) -> Option<Mounted> {
        // NVIDIA's plugin mounts the MPS daemon's own there, and ours would hide it.
        let is_mps = self.gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Mps { .. }));
        if (is_mps && self.workload.template_version > 1) || self.workload.has_own_shm() {
            return None;
        }
        let containers = self.workload.containers;
        let main = containers.get(self.workload.main_container());
        // A sidecar's limit alone says nothing about what the work needs.
        let is_sized = self.gpu.is_none() || main.is_some_and(|spec| memory(spec).is_some());
        let total = containers.values().filter_map(|spec| memory(spec)).reduce(i64::saturating_add);
        let mib = match total {
            Some(bytes) if is_sized => (bytes >> 21).max(1),
            _ => SHM_MIB_FOR_EACH_GPU * self.gpu?.count,
        };
        let size = if mib % 1024 == 0 { format!("{}Gi", mib / 1024) } else { format!("{mib}Mi") };
        Some(Mounted::memory(SHM_VOLUME, SHM_PATH, size))
    }
}

fn memory(spec: &ContainerSpec) -> Option<i64> {
    spec.resources.as_ref()?.limits.get("memory").or(spec.request("memory"))?.whole().ok()
}
