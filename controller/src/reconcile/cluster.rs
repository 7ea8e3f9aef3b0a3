//! The LatticeCluster and what is installed, resolved into what workloads are compiled for.

use kube::ResourceExt;
use lattice_common::{
    api::{
        Backends, LatticeCluster, LatticeClusterSpec, Mesh, Mounts, PolicyEngine, RepairMode,
        Scheduler, SharingMode, set_condition,
    },
    mounts::DRIVER,
};

use super::{Context, compiler::Compiler};
use crate::{
    add_ons::{self, Sign},
    cache::{Cache, Health, JobIndex, Watched},
    compile::{Attachments, Found, Peers, Platform, Workload},
    fleet::offers::offers,
    models::ModelVersions,
    repair::CHECKS_CONDITION,
};

#[derive(Default)]
pub(crate) struct ClusterReconciler {
    compiler: Option<Compiler>,
    /// What was found on the nodes, and as of which versions.
    offers: Option<([u64; 3], Backends)>,
}

impl ClusterReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        jobs: &JobIndex,
        models: &ModelVersions,
        attachments: Attachments,
    ) -> &Compiler {
        let in_force = context.cache.cluster_in_force();
        let spec = in_force.as_ref().map(|cluster| cluster.spec.clone()).unwrap_or_default();
        let found = self.find(context.cache, &spec);
        let mut platform = Platform::new(spec, found, &context.options.label_key);
        platform.backends.models = models.current.clone();
        platform.backends.model_commits = models.commits.clone();
        platform.unpinned_models = Some(models.unpinned.clone());
        for cluster in context.cache.clusters.all() {
            report(context, &cluster, in_force.as_deref().unwrap_or(&cluster), &platform, models);
        }
        let peers = peers(context.cache, jobs, &platform);
        let (mut platform_version, mut peers_version) = (0, 0);
        if let Some(mut old) = self.compiler.take() {
            // Each workload follows its own attachments.
            old.platform.attachments = None;
            platform_version = old.platform_version + u64::from(old.platform != platform);
            peers_version = old.peers_version + u64::from(old.peers != peers);
        }
        platform.attachments = Some(attachments.into());
        self.compiler.insert(Compiler { platform, peers, platform_version, peers_version })
    }

    fn find(&mut self, cache: &Cache, spec: &LatticeClusterSpec) -> Found {
        let versions =
            [cache.nodes.version(), cache.dra_devices.version(), cache.clusters.version()];
        let survey = || {
            let (nodes, slices) = (cache.nodes.all(), cache.dra_devices.all());
            let devices = slices.iter().flat_map(|slice| slice.iter());
            (versions, offers(nodes.iter().map(|node| &**node), devices, &spec.gpu.sharing))
        };
        let known = self.offers.take().filter(|(seen, _)| *seen == versions);
        let mut backends = self.offers.insert(known.unwrap_or_else(survey)).1.clone();
        if cache.has_crd(cache.volcano_jobs.kind) {
            backends.scheduler = Scheduler::Volcano;
        }
        if cache.has_crd(cache.cilium_policies.kind) {
            backends.network_policy = PolicyEngine::Cilium;
        }
        if has_ztunnel(cache) {
            backends.mesh = Mesh::Istio;
        }
        if cache.csi_drivers.get("", DRIVER).is_some() {
            backends.mounts = Mounts::Csi;
        }
        Found { backends, pod_monitors: cache.has_crd(cache.pod_monitors.kind) }
    }
}

fn has_ztunnel(cache: &Cache) -> bool {
    cache.ztunnels.all().iter().any(|runs| **runs)
}

fn peers(cache: &Cache, jobs: &JobIndex, platform: &Platform) -> Peers {
    let mut peers = Peers::default();
    for job in jobs.linked().filter(|job| !job.spec.resources.is_empty()) {
        peers.add(&Workload::from(job), &platform.for_job(job));
    }
    for service in cache.services.all().iter().filter(|service| !service.spec.resources.is_empty())
    {
        peers.add(&Workload::from(&***service), &platform.for_service(service));
    }
    peers
}

/// Why no workload can start.
fn obstacle(cache: &Cache, platform: &Platform) -> Option<String> {
    if let Err(error) = platform.permits(None) {
        return Some(error.message);
    }
    let needed = [
        ("Volcano", platform.uses_volcano(), cache.volcano_jobs.kind),
        ("Cilium", platform.uses_cilium(), cache.cilium_policies.kind),
    ];
    let (name, ..) =
        needed.into_iter().find(|(_, is_used, kind)| *is_used && !cache.has_crd(*kind))?;
    Some(format!("{name} is asked for, but not installed"))
}

fn repair_obstacle(context: &Context<'_>) -> Option<String> {
    let cache = context.cache;
    match &*cache.repairs.health().borrow() {
        _ if cache.repair_mode() == RepairMode::Off => None,
        _ if context.options.observe_only => Some("the controller has --observe-only".to_owned()),
        _ if !cache.has_crd(cache.repairs.kind) => {
            Some("the CRD of NodeRepair is missing; apply `lattice crds`".to_owned())
        }
        Health::NotListed(Some(why)) => Some(format!("set the chart's repair.mode too ({why})")),
        _ => None,
    }
}

fn report(
    context: &Context<'_>,
    cluster: &LatticeCluster,
    in_force: &LatticeCluster,
    platform: &Platform,
    models: &ModelVersions,
) {
    let cache = context.cache;
    let is_in_force = cluster.uid() == in_force.uid();
    let problem = if is_in_force {
        obstacle(cache, platform).map(|why| format!("workloads are held: {why}"))
    } else {
        Some(format!("ignored: the older LatticeCluster {} is in force", in_force.name_any()))
    };
    let mut status = cluster.status.clone().unwrap_or_default();
    let (is_ready, reason) = if problem.is_none() { (true, "Ready") } else { (false, "NotUsable") };
    status.message = problem.unwrap_or_default();
    set_condition(&mut status.conditions, "Ready", is_ready, reason, &status.message, context.now);
    if let Some(why) = repair_obstacle(context).filter(|_| is_in_force && is_ready) {
        status.message = format!("no node is repaired: {why}");
    }
    let repair = &cluster.spec.repair;
    if is_in_force && repair.mode == RepairMode::Auto && !repair.checks.is_empty() {
        set_condition(&mut status.conditions, CHECKS_CONDITION, true, "HasChecks", "", context.now);
    } else {
        status.conditions.retain(|condition| condition.type_ != CHECKS_CONDITION);
    }
    status.observed_generation = cluster.metadata.generation;
    status.backends = is_in_force.then(|| platform.backends.clone());
    status.models = if is_in_force { models.progress.clone() } else { Vec::new() };
    status.add_ons = add_ons::statuses(|sign| match sign {
        Sign::Crd(name) => cache.crds.get("", name).is_some(),
        Sign::ApiService(name) => cache.api_services.get("", name).is_some(),
        Sign::SharedCards => {
            platform.spec.gpu.sharing.mode == SharingMode::Hami
                && platform.backends.card_memory_mib.is_some()
        }
        Sign::Ztunnel => has_ztunnel(cache),
    });
    if cluster.status.as_ref() != Some(&status) {
        context.write_status(cache.clusters.kind, cluster, &status, None);
    }
}
