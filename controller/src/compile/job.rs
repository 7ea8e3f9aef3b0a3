//! A LatticeJob: the objects that last as long as it does, and the Job of each attempt.

use k8s_openapi::{
    api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, PodSpec, PodTemplateSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use lattice_common::{
    api::{JobVolume, LatticeJob, LatticeJobSpec, MOUNT_ROOT, names},
    document::FieldError,
    duration,
};
use serde_json::{Value, json};

use super::{
    Peers, Placement, Platform, Workload,
    check::{self, Checked, positive, require},
    container::variable,
    gpu::{self, GpuRequest},
    launcher,
    models::MODELS_PATH,
    network,
    pod::Template,
    volume::Mounted,
};

const TASK: &str = "worker";
const MASTER_PORT: u16 = 29_500;
pub const VOLCANO_INDEX: &str = names::RANK_ANNOTATIONS[1];
pub const BATCH_INDEX: &str = names::RANK_ANNOTATIONS[0];

/// Whether the job can run on this platform, and how it gets its GPUs there.
pub fn check(job: &LatticeJob, platform: &Platform) -> Result<Option<GpuRequest>, FieldError> {
    let (spec, workload) = (&job.spec, Workload::from(job));
    check::workload(&workload, platform)?;
    require((1..=10_000).contains(&spec.workers), "spec.workers", "must be from 1 to 10000")?;
    let last_pod = format!("{}-{TASK}-{}", workload.id.name, spec.workers - 1);
    require(
        last_pod.len() <= 63,
        "metadata.name",
        format_args!("is too long: the pod name {last_pod} must fit in 63 characters"),
    )?;
    let in_range =
        spec.completions.is_none_or(|completions| (1..=spec.workers).contains(&completions));
    require(
        in_range,
        "spec.completions",
        format_args!("must be from 1 to workers, which is {}", spec.workers),
    )?;
    spec.timeout
        .as_deref()
        .map(duration::parse)
        .transpose()
        .map_err(|error| FieldError::new("spec.timeout", error))?;
    check_volumes(spec, platform)?;
    let storage: Vec<_> =
        volumes(spec).map(|(role, volume)| (role, volume.mount_path.as_str())).collect();
    super::pod_check::check(&workload, platform, &storage)?;
    launcher::check(spec)?;
    let gpu = spec.gpu.as_ref().map(|gpu| gpu::resolve(gpu, platform)).transpose()?;
    platform.permits(spec.mesh).map(|()| gpu)
}

fn volumes(spec: &LatticeJobSpec) -> impl Iterator<Item = (&'static str, &JobVolume)> {
    let both = spec
        .storage
        .iter()
        .flat_map(|storage| [("output", &storage.output), ("dataset", &storage.dataset)]);
    both.filter_map(|(role, volume)| Some((role, volume.as_ref()?)))
}

/// The claims that its pods mount, each with whether we are to create it.
pub fn claim_names(job: &LatticeJob) -> impl Iterator<Item = (String, bool)> {
    volumes(&job.spec)
        .map(|(role, volume)| (claim_name(job, role, volume), volume.claim_name.is_none()))
        .chain(job.spec.volumes.iter().filter_map(|volume| {
            Some((volume.persistent_volume_claim.as_ref()?.claim_name.clone(), false))
        }))
}

fn claim_name(job: &LatticeJob, role: &str, volume: &JobVolume) -> String {
    volume
        .claim_name
        .clone()
        .unwrap_or_else(|| format!("{}-{role}", job.metadata.name.as_deref().unwrap_or_default()))
}

fn check_volumes(spec: &LatticeJobSpec, platform: &Platform) -> Checked {
    let mut taken = vec!["/dev/shm"];
    taken.extend(platform.spec.gpu.model_cache.as_ref().map(|_| MODELS_PATH));
    for (role, volume) in volumes(spec) {
        let path = |field: &str| format!("spec.storage.{role}.{field}");
        require(
            volume.size.is_some() != volume.claim_name.is_some(),
            &path("size"),
            "give size for a new claim, or claimName for an existing one",
        )?;
        volume.size.as_ref().map(|size| positive(size, &path("size"))).transpose()?;
        let mount = volume.mount_path.trim_end_matches('/');
        require(mount.starts_with('/'), &path("mountPath"), "must be an absolute path below /")?;
        require(!taken.contains(&mount), &path("mountPath"), "another volume is mounted there")?;
        require(
            !std::path::Path::new(mount).starts_with(MOUNT_ROOT),
            &path("mountPath"),
            "is where project storage appears",
        )?;
        taken.push(mount);
        let backend = platform
            .spec
            .storage
            .backends
            .iter()
            .find(|backend| Some(&backend.storage_class) == volume.storage_class.as_ref());
        let shares = spec.workers == 1 || backend.is_none_or(|backend| backend.supports_shared_rw);
        require(shares, &path("storageClass"), "this class cannot be shared by several workers")?;
    }
    Ok(())
}

/// What must exist before any pod does, policies first.
pub fn supporting(job: &LatticeJob, platform: &Platform, peers: &Peers) -> Vec<Value> {
    let workload = Workload::from(job);
    let mut objects = network::policies(&workload, platform, peers);
    objects.extend(workload.service_account());
    for (role, volume) in volumes(&job.spec).filter(|(_, volume)| volume.claim_name.is_none()) {
        // With no owner, it outlives the job.
        let unowned = Workload { uid: None, ..workload.clone() };
        objects.push(unowned.child("v1", "PersistentVolumeClaim", &claim_name(job, role, volume), json!({
            "accessModes": [if job.spec.workers > 1 { "ReadWriteMany" } else { "ReadWriteOnce" }],
            "storageClassName": volume.storage_class,
            "resources": {"requests": {"storage": volume.size}},
        })));
    }
    if platform.spec.drain.wait_for_jobs && job.spec.gpu.is_some() && !job.spec.preemptible {
        // A Job has no scale, so Kubernetes takes only a count that must stay.
        let budget = json!({"minAvailable": job.spec.workers, "selector": {"matchLabels": workload.id.selector()}});
        objects.push(workload.child(
            "policy/v1",
            "PodDisruptionBudget",
            &format!("job-{}", workload.id.name),
            budget,
        ));
    }
    if !platform.uses_volcano() {
        let headless = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": workload.id.selector()});
        objects.push(workload.child("v1", "Service", &workload.id.name, headless));
    }
    objects
}

/// Whether it is short and preemptible, and so may use a fenced node while a drain waits for other work.
pub(crate) fn fills_drains(job: &LatticeJob, platform: &Platform) -> bool {
    let timeout = job.spec.timeout.as_deref().and_then(|text| duration::parse(text).ok());
    platform.spec.repair.mode == lattice_common::api::RepairMode::Auto
        && job.spec.preemptible
        && timeout.is_some_and(|timeout| timeout <= std::time::Duration::from_hours(1))
}

/// The objects of one attempt. The last is a Job that never retries.
pub fn attempt(
    job: &LatticeJob,
    platform: &Platform,
    gpu: Option<&GpuRequest>,
    placement: &Placement,
    number: u32,
) -> Vec<Value> {
    let (spec, workload) = (&job.spec, Workload::from(job));
    let name = &workload.id.name;
    let mut template = pod_template(job, &workload, platform, gpu, placement);
    let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
    annotations.insert(names::ATTEMPT_ANNOTATION.to_owned(), number.to_string());
    // The pods may outlast their job, and count in its queue until they have stopped.
    let queue = job.status.as_ref().and_then(|status| status.queue.clone());
    if let (Placement::Planned(_), Some(queue), Some(gpu)) = (placement, queue, gpu) {
        annotations.insert(names::QUEUE_ANNOTATION.to_owned(), queue);
        annotations.insert(names::MILLI_GPU_ANNOTATION.to_owned(), gpu.milli.to_string());
    }
    if matches!(placement, Placement::Planned(_)) && fills_drains(job, platform) {
        let tolerations = template.spec.get_or_insert_default().tolerations.get_or_insert_default();
        tolerations.push(crate::fleet::fence::toleration());
    }
    let completions = spec.completions.filter(|completions| *completions < spec.workers);
    let mut runner = if platform.uses_volcano() {
        workload.child("batch.volcano.sh/v1alpha1", "Job", name, json!({
            "schedulerName": "volcano",
            "queue": "default",
            "minAvailable": spec.workers,
            "minSuccess": spec.completions,
            // It counts attempts, so the first restart that a policy calls for fails the Job.
            "maxRetry": 1,
            "policies": [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}],
            "plugins": {"svc": ["--publish-not-ready-addresses=true", "--disable-network-policy=true"]},
            "tasks": [{"name": TASK, "replicas": spec.workers, "minAvailable": spec.workers, "maxRetry": 1, "template": template}],
        }))
    } else {
        template.spec.get_or_insert_default().subdomain = Some(name.clone());
        workload.child("batch/v1", "Job", name, json!({
            "completionMode": "Indexed",
            "completions": spec.workers,
            "parallelism": spec.workers,
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]},
            "successPolicy": completions.map(|count| json!({"rules": [{"succeededCount": count}]})),
            "template": template,
        }))
    };
    runner["metadata"]["annotations"] = json!({names::ATTEMPT_ANNOTATION: number.to_string()});
    workload.claim_template(gpu).into_iter().chain([runner]).collect()
}

pub(crate) fn pod_template(
    job: &LatticeJob,
    workload: &Workload<'_>,
    platform: &Platform,
    gpu: Option<&GpuRequest>,
    placement: &Placement,
) -> PodTemplateSpec {
    let env = rank_variables(&workload.id.name, job.spec.workers, gpu, platform);
    let volumes = volumes(&job.spec).map(|(role, volume)| {
        Mounted::claim(role, &volume.mount_path, claim_name(job, role, volume), role == "dataset")
    });
    Template { workload, platform, gpu, placement, env, volumes: volumes.collect() }.build(|pod| {
        pod.restart_policy = Some("Never".to_owned());
        if let (Placement::Compliant, Some(status)) = (placement, &job.status) {
            super::placement::avoid(&mut pod.affinity, &status.avoided_nodes);
        }
        pod.containers.iter_mut().for_each(launcher::expand_variables);
        if gpu.is_some() {
            end_with_container(pod, workload.main_container());
        }
        if platform.uses_volcano() {
            request_something(pod);
        }
    })
}

fn rank_variables(
    name: &str,
    workers: u32,
    gpu: Option<&GpuRequest>,
    platform: &Platform,
) -> Vec<EnvVar> {
    let (master, index) = if platform.uses_volcano() {
        (format!("{name}-{TASK}-0.{name}"), VOLCANO_INDEX)
    } else {
        (format!("{name}-0.{name}"), BATCH_INDEX)
    };
    let rank = |name: &str| {
        let field = ObjectFieldSelector {
            field_path: format!("metadata.annotations['{index}']"),
            api_version: None,
        };
        let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
        EnvVar { name: name.to_owned(), value: None, value_from: Some(source) }
    };
    // torchrun reads the PET_ names, and sets the plain ones itself for the processes that it starts.
    vec![
        variable("PET_NNODES", workers),
        variable("PET_NPROC_PER_NODE", gpu.map_or(1, |gpu| gpu.count)),
        variable("PET_MASTER_ADDR", &master),
        variable("PET_MASTER_PORT", MASTER_PORT),
        rank("PET_NODE_RANK"),
        variable("WORLD_SIZE", workers),
        variable("MASTER_ADDR", &master),
        variable("MASTER_PORT", MASTER_PORT),
        rank("RANK"),
        // Lightning reads it. It starts a process for each GPU only while LOCAL_RANK is unset.
        rank("NODE_RANK"),
    ]
}

/// Volcano counts a pod that requests nothing as ready while it is unbound, so its gang could start in part.
fn request_something(pod: &mut PodSpec) {
    let mut resources = pod.containers.iter().flat_map(|container| &container.resources);
    let asks = resources.any(|found| found.requests.is_some() || found.limits.is_some());
    if let Some(first) = pod.containers.first_mut().filter(|_| !asks) {
        let cpu = ("cpu".to_owned(), Quantity("100m".to_owned()));
        first.resources.get_or_insert_default().requests = Some([cpu].into());
    }
}

/// The others become sidecars, so that one that never exits cannot keep the GPUs.
fn end_with_container(pod: &mut PodSpec, main: &str) {
    for mut sidecar in pod.containers.extract_if(.., |container| container.name != main) {
        sidecar.restart_policy = Some("Always".to_owned());
        pod.init_containers.get_or_insert_default().push(sidecar);
    }
}

/// Everything that a first attempt creates, before admission has chosen its nodes.
pub fn render(
    job: &LatticeJob,
    platform: &Platform,
    peers: &Peers,
) -> Result<Vec<Value>, FieldError> {
    let gpu = check(job, platform)?;
    Ok([
        supporting(job, platform, peers),
        attempt(job, platform, gpu.as_ref(), &Placement::Compliant, 1),
    ]
    .concat())
}
