//! The cluster, as watched into memory. It changes only between passes, and by our own writes.

pub(crate) mod facts;

mod kinds;
mod pod;
mod raw;
mod store;
mod watches;

use facts::{Child, Claim, JobEntry};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Event, Node, PersistentVolume, PersistentVolumeClaim, Pod},
        resource::v1::{ResourceClaim, ResourceSlice},
        storage::v1::CSIDriver,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
pub(crate) use kinds::{KINDS, Kind};
use kube::core::PartialObjectMeta;
use lattice_common::{
    api::{
        DriftWatch, LatticeCluster, LatticeJob, LatticeService, NodeRecipe, NodeReport,
        ProjectStorage, StorageAttachment,
    },
    cluster::trimmed,
};
use lattice_controller::fleet::{
    Heartbeat,
    devices::{DraClaim, DraDevice, dra_devices},
};
pub(crate) use pod::PodEntry;
pub(crate) use raw::Raw;
use serde_json::Value;
pub(crate) use store::{Key, Store};
pub(crate) use watches::Watches;

type Whole<K> = Store<K, K>;

pub(crate) struct World {
    pub(crate) nodes: Whole<Node>,
    pub(crate) reports: Whole<NodeReport>,
    pub(crate) leases: Store<Lease, Heartbeat>,
    pub(crate) recipes: Whole<NodeRecipe>,
    pub(crate) drift_watches: Whole<DriftWatch>,
    pub(crate) clusters: Whole<LatticeCluster>,
    pub(crate) jobs: Store<LatticeJob, JobEntry>,
    pub(crate) services: Whole<LatticeService>,
    /// Of our own namespace.
    pub(crate) config_maps: Whole<ConfigMap>,
    /// Of our own namespace, once the model cache is on.
    pub(crate) secrets: Whole<k8s_openapi::api::core::v1::Secret>,
    pub(crate) pods: Store<Pod, PodEntry>,
    pub(crate) claims: Store<PersistentVolumeClaim, Claim>,
    pub(crate) volumes: Store<PersistentVolume, facts::Volume>,
    pub(crate) storages: Whole<ProjectStorage>,
    pub(crate) attachments: Whole<StorageAttachment>,
    pub(crate) csi_drivers: Store<CSIDriver, ()>,
    pub(crate) warnings: Store<Event, Option<(String, String)>>,
    pub(crate) crds: Store<PartialObjectMeta<CustomResourceDefinition>, ()>,
    pub(crate) api_services: Store<PartialObjectMeta<APIService>, ()>,
    pub(crate) ztunnels: Store<DaemonSet, bool>,
    pub(crate) dra_devices: Store<ResourceSlice, Vec<DraDevice>>,
    pub(crate) dra_claims: Store<ResourceClaim, DraClaim>,
    /// Kueue's LocalQueues named `default`.
    pub(crate) default_queues: Store<Value, ()>,
    /// In the order of [`KINDS`].
    children: Vec<Store<Value, Child>>,
}

impl World {
    fn new() -> Self {
        Self {
            nodes: Store::new(facts::node),
            reports: Store::new(facts::report),
            // A renewal is news only if it was late.
            leases: Store::new(|lease| Heartbeat::from(&lease))
                .with_managed_fields()
                .updating(|old, new| old.is_overdue(new.renewed)),
            recipes: Store::new(trimmed),
            drift_watches: Store::new(trimmed),
            clusters: Store::new(trimmed),
            jobs: Store::new(JobEntry::new).journaled().updating(|old, new| {
                if old.uid() == new.uid() {
                    new.arrival = old.arrival;
                }
                true
            }),
            services: Store::new(trimmed),
            config_maps: Store::new(trimmed),
            secrets: Store::new(trimmed),
            pods: Store::new(|pod| PodEntry::from(&pod))
                .updating(|old, new| {
                    new.facts.remember(old);
                    old != new
                })
                .mourning(|pod| pod.attempt.is_some()),
            claims: Store::new(Claim::new),
            volumes: Store::new(facts::Volume::new),
            storages: Store::new(trimmed),
            attachments: Store::new(trimmed),
            csi_drivers: Store::new(drop),
            warnings: Store::new(facts::start_up_warning),
            crds: Store::new(drop),
            ztunnels: Store::new(|set| lattice_controller::add_ons::is_running_ztunnel(&set)),
            api_services: Store::new(drop),
            dra_devices: Store::new(|slice| dra_devices(&slice)),
            dra_claims: Store::new(|claim| DraClaim::from(&claim)),
            default_queues: Store::new(drop).of_kind("LocalQueue"),
            children: KINDS
                .iter()
                .map(|kind| Store::new(Child::reducer(kind)).of_kind(kind.name))
                .collect(),
        }
    }

    pub(crate) fn children(&self, kind: &Kind) -> &Store<Value, Child> {
        &self.children[KINDS.iter().position(|known| known == kind).unwrap_or_default()]
    }

    /// Grows with any change to a child that is not an attempt's Job.
    pub(crate) fn children_version(&self) -> u64 {
        KINDS
            .iter()
            .filter(|kind| kind.name != "Job")
            .map(|kind| self.children(kind).version())
            .sum()
    }

    pub(crate) fn has_crd(&self, kind: &Kind) -> bool {
        self.crds.get("", &kind.crd_name()).is_some()
    }

    fn version(&self) -> u64 {
        let of_jobs = self.children.iter().map(Store::version).sum::<u64>()
            + self.jobs.version()
            + self.services.version()
            + self.pods.version();
        let of_nodes = self.nodes.version()
            + self.reports.version()
            + self.leases.version()
            + self.recipes.version()
            + self.drift_watches.version();
        let of_devices = self.claims.version()
            + self.volumes.version()
            + self.storages.version()
            + self.attachments.version()
            + self.csi_drivers.version()
            + self.dra_devices.version()
            + self.dra_claims.version();
        of_jobs
            + of_nodes
            + of_devices
            + self.clusters.version()
            + self.config_maps.version()
            + self.crds.version()
            + self.ztunnels.version()
    }

    /// What must be listed before anything is decided.
    pub(crate) fn awaited(&self) -> Option<String> {
        let core = [
            self.nodes.awaited("Nodes"),
            self.reports.awaited("NodeReports"),
            self.leases.awaited("Leases"),
            self.recipes.awaited("NodeRecipes"),
            self.drift_watches.awaited("DriftWatches"),
            self.clusters.awaited("LatticeClusters"),
            self.jobs.awaited("LatticeJobs"),
            self.services.awaited("LatticeServices"),
            self.config_maps.awaited("ConfigMaps"),
            self.pods.awaited("Pods"),
            self.claims.awaited("PersistentVolumeClaims"),
            self.volumes.awaited("PersistentVolumes"),
            self.storages.awaited("ProjectStorages"),
            self.attachments.awaited("StorageAttachments"),
            self.csi_drivers.awaited("CSIDrivers"),
            self.crds.awaited("CustomResourceDefinitions"),
            self.ztunnels.awaited("DaemonSets"),
        ];
        let built_in = KINDS
            .iter()
            .filter(|kind| kind.is_always_served())
            .map(|kind| self.children(kind).awaited(kind.plural));
        core.into_iter().chain(built_in).flatten().next()
    }
}
