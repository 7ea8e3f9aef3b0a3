//! What is wrong with a workload's init containers, volumes, affinity or claims. None of them may
//! give a tenant more than its GPUs, or place it where admission did not.

use std::{
    collections::BTreeSet,
    path::{Component, Path},
};

use k8s_openapi::api::core::v1::{PodAffinityTerm, VolumeMount};
use lattice_common::{
    api::{ContainerSpec, MOUNT_ROOT, PodVolume, names},
    mounts::DRIVER,
};

use super::{
    GATE_CONTAINER, Platform, Workload, WorkloadKind,
    check::{self, Checked, FORBIDDEN_VARIABLES, LABEL_FORM, is_dns_label, require},
    container::GPU_CLAIM,
    models::{self, MODELS_PATH},
    pod_keys,
    volume::{self, SHM_PATH, SHM_VOLUME},
};
use crate::fleet::{
    pods::STORAGE_VOLUME,
    selection::{self, HOSTNAME_LABEL},
};

/// A mount there asks NVIDIA's runtime for a GPU, or hides what limits a shared one.
const OF_GPUS: [&str; 6] = [
    "/var/run/nvidia-container-devices",
    "/run/nvidia-container-devices",
    "/usr/local/vgpu",
    "/etc/ld.so.preload",
    "/tmp/vgpulock",
    "/mps",
];

/// `storage` has the name and path of each of a job's own volumes.
pub(super) fn check(
    workload: &Workload<'_>,
    platform: &Platform,
    storage: &[(&str, &str)],
) -> Checked {
    pod_keys::check(workload, platform)?;
    let is_account = workload.own_account.is_none_or(|name| name.split('.').all(is_dns_label));
    require(is_account, "spec.serviceAccountName", "is not a ServiceAccount's name")?;
    containers(workload)?;
    volumes(workload, platform, storage)?;
    affinity(workload)?;
    claims(workload)
}

fn containers(workload: &Workload<'_>) -> Checked {
    let mut taken: BTreeSet<_> =
        workload.containers.keys().map(String::as_str).chain([GATE_CONTAINER]).collect();
    require(
        workload.init_containers.len() <= 16,
        "spec.initContainers",
        "may have at most 16 containers",
    )?;
    for (index, spec) in workload.init_containers.iter().enumerate() {
        let path = format!("spec.initContainers[{index}]");
        let name = spec.name.as_deref().unwrap_or_default();
        require(is_dns_label(name), &format!("{path}.name"), LABEL_FORM)?;
        require(taken.insert(name), &format!("{path}.name"), "another container has this name")?;
        init_container(spec).map_err(|error| error.under(&path))?;
    }
    for (key, spec) in workload.containers {
        let path = format!("spec.containers.{key}");
        require(
            spec.name.as_ref().is_none_or(|name| name == key),
            &format!("{path}.name"),
            "differs from the container's key",
        )?;
        require(
            spec.restart_policy.is_none(),
            &format!("{path}.restartPolicy"),
            "is for init containers",
        )?;
    }
    for (path, spec) in workload.all_containers() {
        for (index, source) in spec.env_from.iter().enumerate() {
            let path = format!("{path}.envFrom[{index}]");
            require(
                source.config_map_ref.is_some() != source.secret_ref.is_some(),
                &path,
                "give configMapRef or secretRef",
            )?;
            let prefix = source.prefix.as_deref().unwrap_or_default();
            let aims_at_gpus = !prefix.is_empty()
                && FORBIDDEN_VARIABLES.iter().any(|name| name.starts_with(prefix));
            require(
                !aims_at_gpus && !prefix.contains('='),
                &format!("{path}.prefix"),
                "could set the variables that choose GPUs",
            )?;
        }
    }
    Ok(())
}

fn init_container(spec: &ContainerSpec) -> Checked {
    require(
        spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always"),
        "restartPolicy",
        "can only be Always",
    )?;
    let has_probe = spec.startup_probe.is_some()
        || spec.readiness_probe.is_some()
        || spec.liveness_probe.is_some();
    require(
        spec.restart_policy.is_some() || !(has_probe || spec.lifecycle.is_some()),
        "restartPolicy",
        "must be Always for an init container with probes or hooks",
    )?;
    check::container(spec)
}

fn source(volume: &PodVolume) -> Checked {
    require(
        volume.host_path.is_none(),
        "hostPath",
        "would give the pod its node; use a PersistentVolumeClaim",
    )?;
    require(
        volume.csi.as_ref().is_none_or(|csi| csi.driver != DRIVER),
        "csi.driver",
        "is Lattice's own; use models or attachments",
    )?;
    let fields = serde_json::json!(volume::of_user(volume));
    require(
        fields.as_object().is_some_and(|fields| fields.len() == 2),
        "name",
        "give the volume one source, such as configMap or emptyDir",
    )
}

fn volumes(workload: &Workload<'_>, platform: &Platform, storage: &[(&str, &str)]) -> Checked {
    let of_models = models::volumes(workload, platform);
    let mut taken: BTreeSet<_> =
        of_models.iter().map(|found| found.volume.name.as_str()).chain([GATE_CONTAINER]).collect();
    taken.extend(storage.iter().map(|(name, _)| *name));
    taken.extend((!workload.has_own_shm()).then_some(SHM_VOLUME));
    for (index, volume) in workload.volumes.iter().enumerate() {
        let path = format!("spec.volumes[{index}]");
        require(is_dns_label(&volume.name), &format!("{path}.name"), LABEL_FORM)?;
        let is_free = !volume.name.starts_with(STORAGE_VOLUME) && taken.insert(&volume.name);
        require(
            is_free,
            &format!("{path}.name"),
            "another volume, perhaps Lattice's, has this name",
        )?;
        source(volume).map_err(|error| error.under(&path))?;
    }
    let mut ours = vec![MOUNT_ROOT, "/run/lattice"];
    ours.extend(platform.spec.gpu.model_cache.as_ref().map(|_| MODELS_PATH));
    ours.extend(storage.iter().map(|(_, path)| *path));
    let is_mps = platform.spec.gpu.sharing.mode == lattice_common::api::SharingMode::Mps;
    ours.extend(
        (is_mps && workload.gpu.is_some_and(|gpu| gpu.share.is_some() || gpu.memory.is_some()))
            .then_some(SHM_PATH),
    );
    for (path, spec) in workload.all_containers() {
        let mut paths = BTreeSet::new();
        for (index, found) in spec.volume_mounts.iter().enumerate() {
            let path = format!("{path}.volumeMounts[{index}]");
            mount(workload, found, &ours).map_err(|error| error.under(&path))?;
            require(
                paths.insert(Path::new(&found.mount_path)),
                &format!("{path}.mountPath"),
                "another volume is mounted there",
            )?;
        }
    }
    Ok(())
}

fn mount(workload: &Workload<'_>, mount: &VolumeMount, ours: &[&str]) -> Checked {
    require(
        workload.volumes.iter().any(|volume| volume.name == mount.name),
        "name",
        "is not one of spec.volumes",
    )?;
    let path = Path::new(&mount.mount_path);
    let is_plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
    require(is_plain, "mountPath", "must be an absolute path with no ..")?;
    let overlaps = |other: &&&str| path.starts_with(other) || Path::new(other).starts_with(path);
    let taken = ours.iter().find(overlaps).or(OF_GPUS.iter().find(|other| path.starts_with(other)));
    require(
        taken.is_none(),
        "mountPath",
        format_args!("overlaps {}, which is Lattice's or the GPU runtime's", taken.unwrap_or(&"")),
    )?;
    require(
        mount.mount_propagation.as_deref() != Some("Bidirectional"),
        "mountPropagation",
        "Bidirectional would mount on the node",
    )
}

fn affinity(workload: &Workload<'_>) -> Checked {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    for (index, term) in selection::required(workload.affinity).iter().enumerate() {
        let path = format!("spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[{index}]");
        let tests: Vec<_> =
            term.match_expressions.iter().chain(&term.match_fields).flatten().collect();
        require(!tests.is_empty(), &path, "is empty, and so matches no node")?;
        let operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
        require(
            tests.iter().all(|test| operators.contains(&test.operator.as_str())),
            &path,
            format_args!("an operator is one of {}", operators.join(", ")),
        )?;
    }
    if workload.id.kind != WorkloadKind::Job || workload.gpu.is_none() {
        return Ok(());
    }
    let attracted = workload.affinity.and_then(|affinity| {
        affinity.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    require(
        attracted.is_none_or(Vec::is_empty),
        &format!("spec.affinity.podAffinity.{REQUIRED}"),
        "admission cannot place a job by other pods; use nodeAffinity, or the policy's topologyLabel",
    )?;
    let name = &workload.id.name;
    let is_own = |term: &PodAffinityTerm| {
        let labels =
            term.label_selector.as_ref().and_then(|selector| selector.match_labels.as_ref());
        term.topology_key == HOSTNAME_LABEL
            && labels.is_some_and(|labels| labels.get(names::JOB_LABEL) == Some(name))
    };
    require(
        selection::repelled(workload.affinity).iter().all(is_own),
        &format!("spec.affinity.podAntiAffinity.{REQUIRED}"),
        format_args!(
            "admission can only keep a job's own workers apart: give topologyKey {HOSTNAME_LABEL}, and matchLabels {}: {name}",
            names::JOB_LABEL
        ),
    )
}

fn claims(workload: &Workload<'_>) -> Checked {
    let mut taken = BTreeSet::new();
    for (index, claim) in workload.claims.iter().enumerate() {
        let is_free =
            is_dns_label(&claim.name) && claim.name != GPU_CLAIM && taken.insert(&claim.name);
        require(
            is_free,
            &format!("spec.resourceClaims[{index}].name"),
            format_args!("{LABEL_FORM}, unique, and not {GPU_CLAIM}"),
        )?;
    }
    for (path, spec) in workload.all_containers() {
        let mut used = spec.resources.iter().flat_map(|resources| &resources.claims);
        require(
            used.all(|claim| taken.contains(&claim.name)),
            &format!("{path}.resources.claims"),
            "names what is not in spec.resourceClaims",
        )?;
    }
    Ok(())
}
