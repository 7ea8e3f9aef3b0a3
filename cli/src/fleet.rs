//! The fleet, judged as the controller judges it, and what holds its GPUs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
    sync::Arc,
};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
    resource::v1::{ResourceClaim, ResourceSlice},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use lattice_common::{
    api::{NodeRecipe, NodeReport, names},
    cluster::{ClusterError, for_each_match},
};
use lattice_controller::{
    admission::Ledger,
    fleet::{
        EffectiveVerdict, Heartbeat, NodeRef,
        devices::{DraClaim, DraDevice, dra_devices},
        pods::PodFacts,
    },
};
use serde::de::DeserializeOwned;

pub(crate) const HOLDING_PODS: &str =
    "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

pub(crate) struct Fleet {
    pub(crate) nodes: Vec<Arc<Node>>,
    reports: HashMap<String, Arc<NodeReport>>,
    heartbeats: HashMap<String, Heartbeat>,
    standings: Vec<EffectiveVerdict>,
}

async fn list<K: Clone + DeserializeOwned + Debug, T>(
    api: Api<K>,
    params: ListParams,
    reduce: impl Fn(K) -> T,
) -> Result<Vec<Arc<T>>, ClusterError> {
    let mut all = Vec::new();
    for_each_match(&api, params, |object| all.push(Arc::new(reduce(object)))).await.map(|()| all)
}

async fn whole<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug>(
    client: &Client,
) -> Result<Vec<Arc<K>>, ClusterError> {
    list(Api::all(client.clone()), ListParams::default(), |object| object).await
}

fn lease_namespace(report: &NodeReport) -> Option<&String> {
    report.status.as_ref().map(|status| &status.lease_namespace)
}

impl Fleet {
    pub(crate) async fn read(client: &Client) -> anyhow::Result<Self> {
        let reports = whole::<NodeReport>(client)
            .await
            .context("cannot list NodeReports; is Lattice installed?")?;
        let (nodes, recipes) = (
            whole(client).await.context("cannot list Nodes")?,
            whole(client).await.context("cannot list NodeRecipes")?,
        );
        let mut leases = Vec::new();
        for namespace in
            reports.iter().filter_map(|report| lease_namespace(report)).collect::<BTreeSet<_>>()
        {
            let of_agents = ListParams::default().labels(names::AGENT_LEASE_LABEL);
            leases.extend(
                list(Api::namespaced(client.clone(), namespace), of_agents, |lease| lease)
                    .await
                    .context("cannot list the agents' Leases")?,
            );
        }
        Ok(Self::new(nodes, reports, &recipes, &leases))
    }

    pub(crate) fn new(
        nodes: Vec<Arc<Node>>,
        reports: Vec<Arc<NodeReport>>,
        recipes: &[Arc<NodeRecipe>],
        leases: &[Arc<Lease>],
    ) -> Self {
        let reports: HashMap<_, _> =
            reports.into_iter().map(|report| (report.name_any(), report)).collect();
        let recipes: BTreeMap<_, _> = recipes
            .iter()
            .filter_map(|recipe| Some((recipe.name_any(), recipe.in_force()?)))
            .collect();
        let vouches = |lease: &&Arc<Lease>| {
            reports.get(&lease.name_any()).and_then(|report| lease_namespace(report))
                == lease.metadata.namespace.as_ref()
        };
        let heartbeats = leases
            .iter()
            .filter(vouches)
            .map(|lease| (lease.name_any(), Heartbeat::from(&**lease)))
            .collect();
        let (mut fleet, now) =
            (Self { nodes, reports, heartbeats, standings: Vec::new() }, Timestamp::now());
        fleet.standings =
            fleet.nodes.iter().map(|node| fleet.member(node).standing(&recipes, now)).collect();
        fleet
    }

    fn member<'a>(&'a self, node: &'a Node) -> NodeRef<'a> {
        let name = node.name_any();
        NodeRef {
            node,
            report: self.reports.get(&name).and_then(|report| report.status.as_ref()),
            heartbeat: self.heartbeats.get(&name),
        }
    }

    pub(crate) fn gpu_nodes(&self) -> Vec<(NodeRef<'_>, &EffectiveVerdict)> {
        self.nodes
            .iter()
            .map(|node| self.member(node))
            .zip(&self.standings)
            .filter(|(member, _)| member.belongs())
            .collect()
    }
}

pub(crate) struct Holdings {
    pub(crate) pods: Vec<Arc<PodFacts>>,
    /// By ResourceSlice.
    pub(crate) devices: Vec<Arc<Vec<DraDevice>>>,
    pub(crate) claims: Vec<Arc<DraClaim>>,
}

impl Holdings {
    pub(crate) async fn read(client: &Client) -> anyhow::Result<Self> {
        let pods = list(
            Api::<Pod>::all(client.clone()),
            ListParams::default().fields(HOLDING_PODS),
            |pod| PodFacts::from(&pod),
        )
        .await
        .context("cannot list pods")?;
        // Not every cluster serves DRA.
        let devices =
            list(Api::<ResourceSlice>::all(client.clone()), ListParams::default(), |slice| {
                dra_devices(&slice)
            })
            .await
            .unwrap_or_default();
        let claims = if devices.is_empty() {
            Vec::new()
        } else {
            list(Api::<ResourceClaim>::all(client.clone()), ListParams::default(), |claim| {
                DraClaim::from(&claim)
            })
            .await?
        };
        Ok(Self { pods, devices, claims })
    }

    /// Its sites are in the order of `nodes`.
    pub(crate) fn ledger<'a>(&'a self, nodes: &[(NodeRef<'a>, &EffectiveVerdict)]) -> Ledger<'a> {
        Ledger::of_cluster(
            nodes.iter().copied(),
            self.pods.iter().map(|pod| &**pod),
            self.devices.iter().flat_map(|slice| slice.iter()),
            self.claims.iter().map(|claim| &**claim),
            Timestamp::now(),
        )
    }
}
