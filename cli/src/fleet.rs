//! The fleet, read once and judged as the controller judges it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams};
use lattice_common::{
    api::{NodeRecipe, NodeReport, NodeReportStatus, names},
    cluster::{for_each_match, list_all},
};
use lattice_controller::fleet::{Heartbeat, Member, Standing};

pub(crate) struct Fleet {
    pub(crate) nodes: Vec<Node>,
    reports: BTreeMap<String, NodeReportStatus>,
    heartbeats: BTreeMap<String, Heartbeat>,
    standings: Vec<Standing>,
}

impl Fleet {
    pub(crate) async fn read(client: &Client) -> anyhow::Result<Self> {
        let reports = list_all(&Api::<NodeReport>::all(client.clone()))
            .await
            .context("cannot list NodeReports; is Lattice installed?")?;
        let reports: BTreeMap<_, _> = reports
            .into_iter()
            .filter_map(|report| Some((report.name_any(), report.status?)))
            .collect();
        let nodes =
            list_all(&Api::<Node>::all(client.clone())).await.context("cannot list Nodes")?;
        let recipes = list_all(&Api::<NodeRecipe>::all(client.clone()))
            .await
            .context("cannot list NodeRecipes")?;
        let recipes = recipes
            .iter()
            .filter_map(|recipe| Some((recipe.name_any(), recipe.in_force()?)))
            .collect();
        let mut heartbeats = BTreeMap::new();
        for namespace in
            reports.values().map(|report| &report.lease_namespace).collect::<BTreeSet<_>>()
        {
            let keep = |lease: Lease| {
                if reports
                    .get(&lease.name_any())
                    .is_some_and(|report| report.lease_namespace == *namespace)
                {
                    heartbeats.insert(lease.name_any(), Heartbeat::from(&lease));
                }
            };
            let of_agents = ListParams::default().labels(names::AGENT_LEASE_LABEL);
            for_each_match(&Api::namespaced(client.clone(), namespace), of_agents, keep)
                .await
                .context("cannot list the agents' Leases")?;
        }
        let (mut fleet, now) =
            (Self { nodes, reports, heartbeats, standings: Vec::new() }, Timestamp::now());
        fleet.standings =
            fleet.nodes.iter().map(|node| fleet.member(node).standing(&recipes, now)).collect();
        Ok(fleet)
    }

    fn member<'a>(&'a self, node: &'a Node) -> Member<'a> {
        let name = node.name_any();
        Member { node, report: self.reports.get(&name), heartbeat: self.heartbeats.get(&name) }
    }

    pub(crate) fn gpu_nodes(&self) -> Vec<(Member<'_>, &Standing)> {
        self.nodes
            .iter()
            .map(|node| self.member(node))
            .zip(&self.standings)
            .filter(|(member, _)| member.belongs())
            .collect()
    }
}
