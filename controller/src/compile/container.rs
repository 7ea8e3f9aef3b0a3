//! A pod's containers: the user's, with their GPUs and variables, and our own.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, ContainerPort, EnvVar, ResourceClaim, ResourceRequirements,
        SeccompProfile, SecurityContext,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use lattice_common::{
    api::{ContainerSpec, Gate, Protocol, PullPolicy, names},
    mounts::attribute,
};
use serde_json::{Value, json};

use super::{
    Platform,
    gpu::{GpuRequest, Grant},
    some_if_any,
    volume::Mounted,
};
use crate::fleet::{devices, pods::GATE_CONTAINER};

/// The name of a pod's DRA claim.
pub(super) const GPU_CLAIM: &str = "gpu";

pub(super) fn variable(name: &str, value: impl std::fmt::Display) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_string()), value_from: None }
}

/// CUDA images set it to `all`, which NVIDIA's runtime obeys for a container that was given none.
fn no_gpus() -> EnvVar {
    variable("NVIDIA_VISIBLE_DEVICES", "void")
}

pub(super) fn protocol_name(protocol: Protocol) -> String {
    if protocol == Protocol::Tcp { "TCP" } else { "UDP" }.to_owned()
}

/// `shared` variables come before its own, so that those can refer to them.
pub(super) fn of_user(
    name: &str,
    spec: &ContainerSpec,
    gpu: Option<&GpuRequest>,
    shared: &[EnvVar],
    volumes: &[Mounted],
) -> Container {
    let pull_policy = spec.image_pull_policy.map(|policy| match policy {
        PullPolicy::Always => "Always",
        PullPolicy::IfNotPresent => "IfNotPresent",
        PullPolicy::Never => "Never",
    });
    let ports = spec.ports.iter().map(|port| ContainerPort {
        name: port.name.clone(),
        container_port: port.container_port.into(),
        protocol: Some(protocol_name(port.protocol)),
        ..ContainerPort::default()
    });
    Container {
        name: name.to_owned(),
        image: Some(spec.image.clone()),
        image_pull_policy: pull_policy.map(str::to_owned),
        command: some_if_any(spec.command.clone()),
        args: some_if_any(spec.args.clone()),
        working_dir: spec.working_dir.clone(),
        env: some_if_any(environment(spec, gpu, shared)),
        resources: resources(spec, gpu),
        ports: some_if_any(ports.collect()),
        startup_probe: spec.startup_probe.as_deref().cloned(),
        readiness_probe: spec.readiness_probe.as_deref().cloned(),
        liveness_probe: spec.liveness_probe.as_deref().cloned(),
        security_context: spec.security_context.as_deref().cloned(),
        volume_mounts: some_if_any(
            volumes.iter().map(|found| &found.mount).chain(&spec.volume_mounts).cloned().collect(),
        ),
        env_from: some_if_any(spec.env_from.clone()),
        lifecycle: spec.lifecycle.as_deref().cloned(),
        restart_policy: spec.restart_policy.clone(),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..Container::default()
    }
}

fn environment(spec: &ContainerSpec, gpu: Option<&GpuRequest>, shared: &[EnvVar]) -> Vec<EnvVar> {
    let enforced = match gpu.map(|gpu| &gpu.grant) {
        None | Some(Grant::Dra { .. }) => vec![no_gpus()],
        Some(Grant::Mps { threads, memory_mib, .. }) => {
            let threads =
                threads.map(|percent| variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent));
            let memory = memory_mib
                .map(|mib| variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", format!("0={mib}M")));
            threads.into_iter().chain(memory).collect()
        }
        Some(_) => Vec::new(),
    };
    let is_enforced = |name: &str| enforced.iter().any(|found| found.name == name);
    let is_own = |name: &str| spec.env.iter().any(|found| found.name == name);
    let own = spec.env.iter().filter(|found| !is_enforced(&found.name));

    let mut all: Vec<_> = shared.iter().filter(|found| !is_own(&found.name)).cloned().collect();
    all.extend(own.map(|found| EnvVar {
        name: found.name.clone(),
        value: found.value.clone(),
        value_from: found.value_from.clone(),
    }));
    all.extend(enforced);
    all
}

fn resources(spec: &ContainerSpec, gpu: Option<&GpuRequest>) -> Option<ResourceRequirements> {
    let given = spec.resources.clone().unwrap_or_default();
    let [mut requests, mut limits] = [given.requests, given.limits].map(|side| {
        side.into_iter()
            .map(|(name, amount)| (name, Quantity(amount.0)))
            .collect::<BTreeMap<_, _>>()
    });
    // A device must have a limit, and Volcano's queues see only requests.
    let is_device = |name: &str| name.contains('/') || name.starts_with("hugepages-");
    let mut devices: BTreeMap<_, _> = limits.clone().into_iter().chain(requests.clone()).collect();
    devices.retain(|name, _| is_device(name));
    for (name, amount) in gpu.map(gpu_amounts).unwrap_or_default() {
        devices.insert(name, Quantity(amount.to_string()));
    }
    requests.extend(devices.clone());
    limits.extend(devices);

    let is_dra = gpu.is_some_and(|gpu| matches!(gpu.grant, Grant::Dra { .. }));
    let resources = ResourceRequirements {
        requests: (!requests.is_empty()).then_some(requests),
        limits: (!limits.is_empty()).then_some(limits),
        claims: some_if_any(
            is_dra
                .then(|| ResourceClaim { name: GPU_CLAIM.to_owned(), request: None })
                .into_iter()
                .chain(given.claims)
                .collect(),
        ),
    };
    (resources != ResourceRequirements::default()).then_some(resources)
}

fn gpu_amounts(gpu: &GpuRequest) -> Vec<(String, i64)> {
    let mut amounts = vec![(gpu.resource(), gpu.count)];
    match gpu.grant {
        Grant::Hami { memory, cores } => {
            amounts.extend(memory.map(|units| (devices::VGPU_MEMORY.to_owned(), units)));
            amounts.extend(cores.map(|percent| (devices::VGPU_CORES.to_owned(), percent)));
        }
        Grant::Dra { .. } => amounts.clear(),
        Grant::Whole | Grant::Mig { .. } | Grant::Mps { .. } => {}
    }
    amounts
}

fn restricted() -> SecurityContext {
    SecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(65_532),
        read_only_root_filesystem: Some(true),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".to_owned(),
            localhost_profile: None,
        }),
        ..SecurityContext::default()
    }
}

/// The security context of our own containers in users' namespaces, which passes Pod Security's `restricted`.
pub fn unprivileged() -> Value {
    json!(restricted())
}

/// One of our own, which runs `lattice-agent` with these arguments.
pub(crate) fn of_agent(
    name: &str,
    image: &str,
    arguments: &[&str],
    memory: &str,
    volume: &Mounted,
) -> Container {
    let amounts = |cpu: &str, memory: &str| {
        let entry = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.to_owned()));
        Some([entry("cpu", cpu), entry("memory", memory)].into())
    };
    let command = std::iter::once("lattice-agent").chain(arguments.iter().copied());
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        command: Some(command.map(str::to_owned).collect()),
        env: Some(vec![no_gpus()]),
        resources: Some(ResourceRequirements {
            requests: amounts("10m", memory),
            limits: amounts("200m", "64Mi"),
            claims: None,
        }),
        security_context: Some(restricted()),
        volume_mounts: Some(vec![volume.mount.clone()]),
        ..Container::default()
    }
}

/// The init container that waits for its node's verdict, and the volume that it reads.
pub(super) fn gate(settings: &Gate, platform: &Platform) -> (Container, Mounted) {
    const PATH: &str = "/run/lattice";
    let volume = if platform.has_driver() {
        Mounted::driver(GATE_CONTAINER, PATH, &[(attribute::KIND, "gate")])
    } else {
        let state = settings.state_dir.as_deref().unwrap_or(names::DEFAULT_STATE_DIR);
        let folder = format!("{}/gate", state.trim_end_matches('/'));
        Mounted::host_path(GATE_CONTAINER, PATH, folder, "DirectoryOrCreate")
    };
    let arguments = ["gate", "--timeout", settings.timeout.as_deref().unwrap_or("5m")];
    (of_agent(GATE_CONTAINER, &settings.image, &arguments, "16Mi", &volume), volume)
}
