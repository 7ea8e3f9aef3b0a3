//! The LatticeCluster and what is installed, resolved into what workloads are compiled for.

use std::{collections::BTreeSet, rc::Rc};

use kube::ResourceExt;
use lattice_common::api::{
    Backends, LatticeCluster, LatticeClusterSpec, Mesh, Mounts, PolicyEngine, Scheduler,
    SharingMode, set_condition,
};
use lattice_controller::{
    add_ons::{self, Sign},
    compile::{Attachments, Found, Peers, Platform, Workload},
    fleet::devices,
};

use crate::{
    context::Context,
    models::Catalogue,
    roster::Roster,
    world::{Kind, World},
};

/// All that compiling one workload depends on, besides the workload.
pub(crate) struct Scene {
    pub(crate) platform: Platform,
    pub(crate) peers: Peers,
    pub(crate) platform_version: u64,
    /// Grows when either changes.
    pub(crate) version: u64,
}

#[derive(Default)]
pub(crate) struct Settings {
    scene: Option<Rc<Scene>>,
    /// What was found on the nodes, and as of which versions.
    offers: Option<([u64; 3], Backends)>,
}

pub(crate) fn cluster_in_force(world: &World) -> Option<Rc<LatticeCluster>> {
    LatticeCluster::in_force(world.clusters.all())
}

impl Settings {
    pub(crate) async fn pass(
        &mut self,
        context: &Context<'_>,
        roster: &Roster,
        models: &Catalogue,
        attachments: Attachments,
    ) -> Rc<Scene> {
        let (world, in_force) = (context.world, cluster_in_force(context.world));
        let spec = in_force.as_ref().map(|cluster| cluster.spec.clone()).unwrap_or_default();
        let found = self.find(world, &spec);
        let mut platform = Platform::new(spec, found, &context.options.label_key);
        (platform.backends.models, platform.unpinned_models) =
            (models.versions.clone(), Some(models.unpinned.clone()));
        platform.attachments = Some(attachments.into());
        for cluster in world.clusters.all() {
            report(context, &cluster, in_force.as_deref().unwrap_or(&cluster), &platform, models)
                .await;
        }
        let mut peers = Peers::default();
        for job in roster.linked().filter(|job| !job.spec.resources.is_empty()) {
            peers.add(&Workload::from(job), &platform.for_job(job));
        }
        for service in
            world.services.all().iter().filter(|service| !service.spec.resources.is_empty())
        {
            peers.add(&Workload::from(&**service), &platform.for_service(service));
        }
        let scene = match self.scene.take() {
            Some(scene) if scene.platform == platform && scene.peers == peers => scene,
            Some(old) => Rc::new(Scene {
                platform_version: old.platform_version + u64::from(old.platform != platform),
                version: old.version + 1,
                platform,
                peers,
            }),
            None => Rc::new(Scene { platform, peers, platform_version: 0, version: 0 }),
        };
        self.scene.insert(scene).clone()
    }

    fn find(&mut self, world: &World, spec: &LatticeClusterSpec) -> Found {
        let versions =
            [world.nodes.version(), world.dra_devices.version(), world.clusters.version()];
        let kept = self.offers.take().filter(|(seen, _)| *seen == versions);
        let (_, offers) =
            self.offers.insert(kept.unwrap_or_else(|| (versions, offers(world, spec))));
        let backends = Backends {
            scheduler: if world.has_crd(&Kind::VOLCANO_JOB) {
                Scheduler::Volcano
            } else {
                Scheduler::Auto
            },
            network_policy: if world.has_crd(&Kind::CILIUM_POLICY) {
                PolicyEngine::Cilium
            } else {
                PolicyEngine::Auto
            },
            mesh: if world.ztunnels.all().iter().any(|runs| **runs) {
                Mesh::Istio
            } else {
                Mesh::Auto
            },
            mounts: if world.csi_drivers.get("", lattice_common::mounts::DRIVER).is_some() {
                Mounts::Csi
            } else {
                Mounts::Auto
            },
            ..offers.clone()
        };
        Found { backends, pod_monitors: world.has_crd(&Kind::POD_MONITOR) }
    }
}

/// How the nodes split their GPUs.
fn offers(world: &World, spec: &LatticeClusterSpec) -> Backends {
    let (mut offers, mut profiles) = (Backends::default(), BTreeSet::new());
    let sharing = &spec.gpu.sharing;
    for node in world.nodes.all().iter().filter(|_| sharing.mode != SharingMode::None) {
        let amounts = devices::allocatable(node);
        let listed = amounts
            .iter()
            .filter(|(_, amount)| **amount > 0)
            .filter_map(|(name, _)| name.strip_prefix(devices::MIG_PREFIX));
        profiles.extend(listed.filter(|profile| profile.ends_with("gb")).map(str::to_owned));
        let label = |key| node.labels().get(key).and_then(|text| text.parse::<u32>().ok());
        let cards =
            i64::try_from(devices::shared_cards(node).unwrap_or_default().len()).unwrap_or(0);
        let of_plugin = amounts
            .get(devices::VGPU_MEMORY)
            .and_then(|units| units.checked_div(cards))
            .map(|units| units * i64::from(sharing.memory_factor));
        let is_mps =
            node.labels().get(devices::SHARING_LABEL).is_some_and(|strategy| strategy == "mps");
        let card = of_plugin
            .or(label(devices::MEMORY_LABEL).filter(|_| is_mps).map(i64::from))
            .filter(|mib| *mib > 0);
        offers.card_memory_mib = offers.card_memory_mib.into_iter().chain(card).min();
        offers.mps_replicas = offers
            .mps_replicas
            .into_iter()
            .chain(label(devices::REPLICAS_LABEL).filter(|_| is_mps))
            .min();
    }
    for slice in world.dra_devices.all() {
        profiles.extend(
            slice
                .iter()
                .filter_map(|device| device.resource.strip_prefix(devices::DRA_MIG_PREFIX))
                .map(str::to_owned),
        );
    }
    Backends { mig_profiles: profiles.into_iter().collect(), ..offers }
}

async fn report(
    context: &Context<'_>,
    cluster: &LatticeCluster,
    in_force: &LatticeCluster,
    platform: &Platform,
    models: &Catalogue,
) {
    let is_in_force = cluster.uid() == in_force.uid();
    let lacks = |kind, used: bool| used && !context.world.has_crd(kind);
    let problem = match platform.permits(None) {
        _ if !is_in_force => {
            format!("ignored: the older LatticeCluster {} is in force", in_force.name_any())
        }
        Err(error) => format!("workloads are held: {}", error.message),
        _ if lacks(&Kind::VOLCANO_JOB, platform.uses_volcano()) => {
            "workloads are held: Volcano is asked for, but not installed".to_owned()
        }
        _ if lacks(&Kind::CILIUM_POLICY, platform.uses_cilium()) => {
            "workloads are held: Cilium is asked for, but not installed".to_owned()
        }
        Ok(()) => String::new(),
    };
    let mut status = cluster.status.clone().unwrap_or_default();
    set_condition(
        &mut status.conditions,
        "Ready",
        problem.is_empty(),
        if problem.is_empty() { "Ready" } else { "NotUsable" },
        &problem,
        context.now,
    );
    (status.message, status.observed_generation) = (problem, cluster.metadata.generation);
    status.backends = is_in_force.then(|| platform.backends.clone());
    status.models = if is_in_force { models.fleet.clone() } else { Vec::new() };
    let world = context.world;
    status.add_ons = add_ons::statuses(|sign| match sign {
        Sign::Crd(name) => world.crds.get("", name).is_some(),
        Sign::ApiService(name) => world.api_services.get("", name).is_some(),
        Sign::SharedCards => {
            platform.spec.gpu.sharing.mode == SharingMode::Hami
                && platform.backends.card_memory_mib.is_some()
        }
        Sign::Ztunnel => world.ztunnels.all().iter().any(|runs| **runs),
    });
    if cluster.status.as_ref() != Some(&status) {
        let updated = LatticeCluster { status: Some(status), ..cluster.clone() };
        context.note(
            "the LatticeCluster",
            &cluster.name_any(),
            context.write_status(&context.world.clusters, &updated).await,
        );
    }
}
