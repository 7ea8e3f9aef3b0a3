//! The cluster, as watched into memory. It never changes during a pass.
//!
//! Each `kind` has a `watch` that feeds a `store`, through a `transform` that keeps what decisions
//! need. The `index` follows the stores' changes, so that a pass visits no finished work.

mod child;
mod index;
mod job;
mod kind;
mod raw;
mod store;
mod transform;
mod watch;

use std::{cell::RefCell, collections::HashMap, rc::Rc};

pub(crate) use child::{COMPILED_ANNOTATION, Child, digest};
pub(crate) use index::Index;
pub(crate) use job::{Cached, CachedJob, FinishedJob, JobIndex, JobInfo, MOST_SPEC_BYTES};
use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Node, PodResourceClaim, Secret};
pub(crate) use kind::Kind;
use kind::{Requirement, Source, watch};
use lattice_common::api::{
    API_VERSION, DriftWatch, LatticeCluster, LatticeGang, LatticeService, NodeRecipe, NodeRepair,
    NodeReport, ProjectStorage, RepairMode, SharingMode, StorageAttachment, names,
};
pub(crate) use raw::Raw;
use serde_json::Value;
pub(crate) use store::{Event, Health, Key, Store, Watched, key, split_key};
pub(crate) use transform::Warning;
use transform::{nothing, whole};
pub(crate) use watch::Watches;

use crate::{
    config::{AdmissionMode, Options},
    fleet::{
        Heartbeat, PodInfo,
        devices::{Amounts, DraClaim, DraDevice},
        fence,
    },
    kueue::Flavor,
    storage::{Claim, PersistentVolume},
    workload::{
        foreign::{
            Owner, Owners,
            claims::{Claimed, Claims},
            kinds,
        },
        resource_quota::Quota,
    },
};

/// Declares the [`Cache`], so that watching another kind is one more line below.
macro_rules! cache {
    (
        stores { $($name:ident: $value:ty = $source:expr, $transform:expr $(, $option:ident $arguments:tt)*;)* }
        children { $($child:ident = $child_source:expr, $child_transform:expr;)* }
    ) => {
        pub(crate) struct Cache {
            $(pub(crate) $name: Rc<Store<$value>>,)*
            $(#[allow(dead_code, reason = "most are reached through `children`")] pub(crate) $child: Rc<Store<Child>>,)*
            /// The kinds that workloads compile to.
            pub(crate) children: Vec<Rc<Store<Child>>>,
            /// The end of the logs that were asked for, by their pods' UIDs.
            pub(crate) logs: RefCell<HashMap<String, String>>,
            sources: Vec<(Rc<Source>, Rc<dyn Watched>)>,
        }

        impl Default for Cache {
            fn default() -> Self {
                let mut sources: Vec<(Rc<Source>, Rc<dyn Watched>)> = Vec::new();
                $(
                    let source = $source;
                    let $name: Rc<Store<$value>> = Rc::new(Store::new(&source, $transform)$(.$option $arguments)*);
                    sources.push((Rc::new(source), $name.clone()));
                )*
                $(
                    let source = $child_source.made_by_us();
                    let store = Store::new(&source, $child_transform);
                    let $child = Rc::new(store.merging(Child::merge).tracking_changes());
                    sources.push((Rc::new(source), $child.clone()));
                )*
                Self { children: vec![$($child.clone()),*], logs: RefCell::default(), sources, $($name,)* $($child,)* }
            }
        }
    };
}

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const DRA: &str = "resource.k8s.io/v1";
const ISTIO: &str = "security.istio.io/v1";

cache! {
    stores {
        nodes: Node = watch("v1", "Node", "nodes"), transform::node;
        reports: NodeReport = watch(API_VERSION, "NodeReport", "nodereports"), transform::report;
        // A renewal is news only if it was late.
        leases: Heartbeat = watch("coordination.k8s.io/v1", "Lease", "leases")
            .in_own_namespace().labels(names::AGENT_LEASE_LABEL),
            transform::lease, merging(|old, new| old.is_overdue(new.renewed));
        recipes: NodeRecipe = watch(API_VERSION, "NodeRecipe", "noderecipes"), whole;
        drift_watches: DriftWatch = watch(API_VERSION, "DriftWatch", "driftwatches"), whole;
        clusters: LatticeCluster = watch(API_VERSION, "LatticeCluster", "latticeclusters"), whole;
        jobs: CachedJob = watch(API_VERSION, "LatticeJob", "latticejobs").in_small_pages(),
            CachedJob::of, merging(CachedJob::merge), tracking_changes();
        services: Cached<LatticeService> = watch(API_VERSION, "LatticeService", "latticeservices")
            .in_small_pages(), job::service;
        config_maps: ConfigMap = watch("v1", "ConfigMap", "configmaps").in_own_namespace(), whole;
        secrets: Secret = watch("v1", "Secret", "secrets")
            .in_own_namespace().fields("type=Opaque").when(has_model_cache), whole;
        pods: PodInfo = watch("v1", "Pod", "pods"), transform::pod,
            merging(PodInfo::merge), keeping_tombstones(|pod| pod.attempt.is_some()), tracking_changes();
        claims: Claim = watch("v1", "PersistentVolumeClaim", "persistentvolumeclaims"), transform::claim;
        quotas: Quota = watch("v1", "ResourceQuota", "resourcequotas"), transform::quota;
        limit_ranges: LimitRange = watch("v1", "LimitRange", "limitranges"), transform::of_tenant;
        volumes: PersistentVolume = watch("v1", "PersistentVolume", "persistentvolumes"), transform::volume;
        storages: ProjectStorage = watch(API_VERSION, "ProjectStorage", "projectstorages")
            .in_small_pages(), transform::of_tenant;
        attachments: StorageAttachment = watch(API_VERSION, "StorageAttachment", "storageattachments")
            .in_small_pages(), transform::of_tenant;
        csi_drivers: () = watch("storage.k8s.io/v1", "CSIDriver", "csidrivers"), nothing;
        warnings: Warning = watch("v1", "Event", "events").fields("type=Warning").when(always),
            transform::warning;
        crds: transform::Definition = watch("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
            .metadata_only(), transform::definition;
        api_services: () = watch("apiregistration.k8s.io/v1", "APIService", "apiservices")
            .metadata_only().when(always), nothing;
        ztunnels: bool = watch("apps/v1", "DaemonSet", "daemonsets"), transform::is_ztunnel;
        dra_devices: Vec<DraDevice> = watch(DRA, "ResourceSlice", "resourceslices").when(uses_dra),
            transform::dra_devices;
        dra_claims: DraClaim = watch(DRA, "ResourceClaim", "resourceclaims").when(uses_dra),
            transform::dra_claim;
        device_classes: Vec<String> = watch(DRA, "ResourceClaimTemplate", "resourceclaimtemplates")
            .when(allows_claims), transform::device_classes;
        claimed_by_templates: Claimed = watch(DRA, "ResourceClaimTemplate", "resourceclaimtemplates")
            .named("tenant's ResourceClaimTemplate").when(manages_claims), transform::claimed_by_template;
        claimed_by_name: Claimed = watch(DRA, "ResourceClaim", "resourceclaims")
            .named("tenant's ResourceClaim").when(manages_claims), transform::claimed;
        managed_namespaces: () = watch("v1", "Namespace", "namespaces").labels("lattice.dev/managed=true").metadata_only(), nothing;
        gangs: LatticeGang = watch(API_VERSION, "LatticeGang", "latticegangs").add_on(always), whole;
        repairs: NodeRepair = watch(API_VERSION, "NodeRepair", "noderepairs").add_on(repairs), whole;
        foreign_jobs: Owner = owner(&kinds::JOB, "jobs").named("batch Job").not_made_by_us().when(manages),
            |raw| transform::owner(raw, &kinds::JOB);
        foreign_deployments: Owner = owner(&kinds::DEPLOYMENT, "deployments").named("apps Deployment").metadata_only().when(manages),
            |raw| transform::owner(raw, &kinds::DEPLOYMENT);
        stateful_sets: Owner = owner(&kinds::STATEFUL_SET, "statefulsets").metadata_only().when(manages),
            |raw| transform::owner(raw, &kinds::STATEFUL_SET);
        job_sets: Owner = owner(&kinds::JOB_SET, "jobsets").add_on(manages),
            |raw| transform::owner(raw, &kinds::JOB_SET);
        pytorch_jobs: Owner = owner(&kinds::PYTORCH_JOB, "pytorchjobs").add_on(manages),
            |raw| transform::owner(raw, &kinds::PYTORCH_JOB);
        train_jobs: Owner = owner(&kinds::TRAIN_JOB, "trainjobs").add_on(manages),
            |raw| transform::owner(raw, &kinds::TRAIN_JOB);
        ray_jobs: Owner = owner(&kinds::RAY_JOB, "rayjobs").add_on(manages),
            |raw| transform::owner(raw, &kinds::RAY_JOB);
        ray_clusters: Owner = owner(&kinds::RAY_CLUSTER, "rayclusters").add_on(manages),
            |raw| transform::owner(raw, &kinds::RAY_CLUSTER);
        leader_worker_sets: Owner = owner(&kinds::LEADER_WORKER_SET, "leaderworkersets").add_on(manages),
            |raw| transform::owner(raw, &kinds::LEADER_WORKER_SET);
        default_queues: () = watch(KUEUE, "LocalQueue", "localqueues")
            .fields("metadata.name=default").add_on(uses_kueue), nothing;
        flavors: Flavor = watch(KUEUE, "ResourceFlavor", "resourceflavors").add_on(uses_kueue),
            transform::flavor;
    }
    children {
        batch_jobs = watch("batch/v1", "Job", "jobs"), Child::of_job;
        volcano_jobs = watch("batch.volcano.sh/v1alpha1", "Job", "jobs").add_on(always), Child::of_job;
        deployments = watch("apps/v1", "Deployment", "deployments"), Child::of_deployment;
        autoscalers = watch("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
            Child::of_autoscaler;
        workloads = watch(KUEUE, "Workload", "workloads").add_on(uses_kueue), Child::of_workload;
        kubernetes_services = watch("v1", "Service", "services"), Child::of;
        accounts = watch("v1", "ServiceAccount", "serviceaccounts"), Child::of;
        network_policies = watch("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"), Child::of;
        budgets = watch("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"), Child::of;
        cilium_policies = watch("cilium.io/v2", "CiliumNetworkPolicy", "ciliumnetworkpolicies")
            .add_on(always), Child::of;
        authentications = watch(ISTIO, "PeerAuthentication", "peerauthentications").add_on(always), Child::of;
        authorizations = watch(ISTIO, "AuthorizationPolicy", "authorizationpolicies").add_on(always), Child::of;
        pod_monitors = watch("monitoring.coreos.com/v1", "PodMonitor", "podmonitors").add_on(always), Child::of;
        claim_templates = watch(DRA, "ResourceClaimTemplate", "resourceclaimtemplates").when(uses_dra), Child::of;
    }
}

fn always(_: &Cache, _: &Options) -> bool {
    true
}

fn uses_kueue(_: &Cache, options: &Options) -> bool {
    options.admission == AdmissionMode::Kueue
}

/// A node that is still fenced after repair was turned off must find its way back.
fn repairs(cache: &Cache, _: &Options) -> bool {
    cache.repair_mode() != RepairMode::Off
        || cache.nodes.all().iter().any(|node| fence::is_marked(node))
}

fn uses_dra(cache: &Cache, _: &Options) -> bool {
    cache.clusters.all().iter().any(|cluster| cluster.spec.gpu.sharing.mode == SharingMode::Dra)
}

fn owner(adapter: &kinds::Adapter, plural: &'static str) -> Source {
    watch(adapter.api_version, adapter.kind, plural).in_small_pages()
}

/// A gang that is left over may have an owner to resume.
fn manages(cache: &Cache, _: &Options) -> bool {
    !cache.managed_namespaces.is_empty() || !cache.gangs.is_empty()
}

impl Owners for Cache {
    fn owner(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Rc<Owner>>, ()> {
        let Some(store) = self.owners(kind) else { return Ok(None) };
        let is_absent = store.kind.api_version.contains('.') && !self.has_crd(store.kind);
        if store.was_listed() || is_absent { Ok(store.get(namespace, name)) } else { Err(()) }
    }
}

fn manages_claims(cache: &Cache, options: &Options) -> bool {
    manages(cache, options) && uses_dra(cache, options)
}

impl Claims for Cache {
    fn claimed(&self, namespace: &str, claim: &PodResourceClaim) -> Claimed {
        let is_dra =
            |cluster: Rc<LatticeCluster>| cluster.spec.gpu.sharing.mode == SharingMode::Dra;
        if !self.cluster_in_force().is_some_and(is_dra) {
            return Ok(Amounts::new());
        }
        let (store, name) = match &claim.resource_claim_template_name {
            Some(name) => (&self.claimed_by_templates, name.as_str()),
            None => {
                (&self.claimed_by_name, claim.resource_claim_name.as_deref().unwrap_or_default())
            }
        };
        let found =
            store.get(namespace, name).ok_or(format!("names {name}, which does not exist"))?;
        (*found).clone()
    }
}

fn allows_claims(cache: &Cache, _: &Options) -> bool {
    cache.clusters.all().iter().any(|cluster| !cluster.spec.gpu.allowed_device_classes.is_empty())
}

fn has_model_cache(cache: &Cache, _: &Options) -> bool {
    cache.clusters.all().iter().any(|cluster| cluster.spec.gpu.model_cache.is_some())
}

impl Cache {
    pub(crate) fn cluster_in_force(&self) -> Option<Rc<LatticeCluster>> {
        LatticeCluster::in_force(self.clusters.all())
    }

    pub(crate) fn repair_mode(&self) -> RepairMode {
        self.cluster_in_force().map(|cluster| cluster.spec.repair.mode).unwrap_or_default()
    }

    pub(crate) fn owners(&self, kind: &str) -> Option<&Store<Owner>> {
        let all = [
            &self.foreign_jobs,
            &self.foreign_deployments,
            &self.stateful_sets,
            &self.job_sets,
            &self.pytorch_jobs,
            &self.train_jobs,
            &self.ray_jobs,
            &self.ray_clusters,
            &self.leader_worker_sets,
        ];
        all.into_iter()
            .find(|store| store.kind.name.rsplit(' ').next() == Some(kind))
            .map(|store| &**store)
    }

    /// Whether its GPU pods wait for our queues.
    pub(crate) fn is_managed(&self, namespace: &str) -> bool {
        !self.managed_namespaces.is_empty() && self.managed_namespaces.get("", namespace).is_some()
    }

    pub(crate) fn has_crd(&self, kind: Kind) -> bool {
        self.crds.get("", &kind.crd_name()).is_some()
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &dyn Watched> {
        self.sources.iter().map(|(_, store)| &**store)
    }

    /// Of a kind that is watched twice, the store of our own children.
    pub(crate) fn store(&self, kind: Kind) -> Option<&dyn Watched> {
        self.stores().filter(|store| store.kind() == kind).last()
    }

    /// The store of a compiled object's kind.
    pub(crate) fn child_store(&self, object: &Value) -> Option<&Store<Child>> {
        let (name, api_version) = (object["kind"].as_str()?, object["apiVersion"].as_str()?);
        let is_it = |store: &&Rc<Store<Child>>| {
            store.kind.name == name && store.kind.api_version == api_version
        };
        self.children.iter().find(is_it).map(|store| &**store)
    }

    /// Whether an object that the store lacks is known not to exist.
    pub(crate) fn knows<T>(&self, store: &Store<T>) -> bool {
        store.is_fresh() || !self.has_crd(store.kind)
    }

    /// Whether everything that decisions about workloads rest on is current.
    pub(crate) fn is_fresh(&self) -> bool {
        let mut required = self
            .sources
            .iter()
            .filter(|(source, _)| matches!(source.requirement, Requirement::Required));
        required.all(|(_, store)| *store.health().borrow() == Health::Fresh)
            // A plain `helm upgrade` installs no new CRD, and jobs must not wait for this one.
            && self.knows(&self.gangs)
    }

    /// What is not current, for `/readyz`.
    pub(crate) fn awaited(&self) -> Option<String> {
        self.sources.iter().find_map(|(source, store)| {
            let kind = source.kind.name;
            match (&*store.health().borrow(), source.requirement) {
                (Health::NotListed(None), Requirement::Required) => {
                    Some(format!("the list of {kind}s"))
                }
                (Health::NotListed(Some(why)), Requirement::Required) => {
                    Some(format!("the list of {kind}s: {why}"))
                }
                // The chart takes the right to watch them away when repair is turned off.
                (Health::Stale(why), _) if source.kind != self.repairs.kind => {
                    Some(format!("the watch of {kind}s, which is broken: {why}"))
                }
                _ => None,
            }
        })
    }
}
