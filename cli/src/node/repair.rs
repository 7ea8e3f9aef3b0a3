//! `lattice node repair`: asking for NodeRepairs, and calling them off.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};
use lattice_common::{
    api::{
        NodeRepair, NodeRepairSpec, NodeReport, RepairAction, RepairMode, RepairPhase,
        RepairReason, names,
    },
    cluster::{call, for_each_match, list_all},
    output,
};
use lattice_controller::fleet::devices::advertises_gpus;

use crate::target::cluster_in_force;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[arg(required_unless_present = "selector", conflicts_with = "selector")]
    node: Option<String>,
    /// Roll through the GPU nodes with these labels, and stop if one needs a person
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// After drain and replace, the node stays fenced until a check passes
    #[arg(long, required_unless_present = "cancel", ignore_case = true)]
    action: Option<RepairAction>,
    /// Stop no work, and wait for it to end
    #[arg(long)]
    when_idle: bool,
    /// Call off the repairs that were asked for, and that have not come to a reset or a reboot
    #[arg(long, conflicts_with_all = ["action", "when_idle"])]
    cancel: bool,
}

fn is_asked_for(repair: &NodeRepair) -> bool {
    !repair.labels().contains_key(names::CAUSE_LABEL)
}

impl Options {
    pub(crate) async fn run(&self, client: &Client) -> anyhow::Result<()> {
        let api = Api::<NodeRepair>::all(client.clone());
        let mut open = list_all(&api).await.context("cannot list NodeRepairs")?;
        open.retain(NodeRepair::is_open);
        let Some(action) = self.action else {
            // A repair can name a node that does not exist.
            let nodes = if let Some(node) = &self.node {
                vec![node.clone()]
            } else {
                self.nodes(client).await?
            };
            open.retain(|repair| is_asked_for(repair) && nodes.contains(&repair.spec.node_name));
            return cancel(&api, open).await;
        };
        let nodes = self.nodes(client).await?;
        let mode = cluster_in_force(client)
            .await?
            .map(|cluster| cluster.spec.repair.mode)
            .unwrap_or_default();
        if mode != RepairMode::Auto {
            output::tell(&format!(
                "warning: repair.mode is {mode} in the LatticeCluster, so this waits until it is auto; --cancel calls it off"
            ));
        }
        let rollout = self.selector.as_ref().map(|_| Timestamp::now().as_millisecond().to_string());
        for node in nodes {
            let spec =
                NodeRepairSpec { node_name: node.clone(), action, when_idle: self.when_idle };
            // One that was made before the node came to need a person cannot take over.
            let needs_person = open.iter().any(|repair| {
                repair.spec.node_name == node && repair.phase() == RepairPhase::NeedsPerson
            });
            let is_same = |repair: &&NodeRepair| {
                let may_start = match repair.phase() {
                    RepairPhase::Pending => !needs_person || rollout.is_some(),
                    phase => phase != RepairPhase::NeedsPerson,
                };
                repair.spec == spec && is_asked_for(repair) && may_start
            };
            if let Some(same) = open.iter().find(is_same) {
                output::print(&format!("{node} has NodeRepair {} already", same.name_any()))?;
                continue;
            }
            let mut repair = NodeRepair::new("", spec);
            repair.metadata.name = None;
            repair.metadata.generate_name =
                Some(format!("{node}-{}-", action.to_string().to_lowercase()));
            repair
                .labels_mut()
                .extend(rollout.clone().map(|id| (names::ROLLOUT_LABEL.to_owned(), id)));
            let made = call(api.create(&PostParams::default(), &repair)).await;
            let made = made.with_context(|| format!("cannot make a NodeRepair for {node}"))?;
            output::print(&format!("{node} has NodeRepair {}", made.name_any()))?;
        }
        output::tell("`lattice get repairs` shows how far they are");
        Ok(())
    }

    async fn nodes(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        let reports =
            list_all(&Api::<kube::core::PartialObjectMeta<NodeReport>>::all(client.clone())).await;
        let reports = reports.context("cannot list NodeReports")?;
        let wanted = match (&self.node, &self.selector) {
            (Some(name), _) => ListParams::default().fields(&format!("metadata.name={name}")),
            (None, labels) => ListParams::default().labels(labels.as_deref().unwrap_or_default()),
        };
        ensure!(
            self.selector.as_ref().is_none_or(|labels| !labels.trim().is_empty()),
            "the selector is empty, and would mean every node"
        );
        let mut found = Vec::new();
        let keep = |node: Node| {
            if advertises_gpus(&node)
                || reports.iter().any(|report| report.metadata.name == node.metadata.name)
            {
                found.push(node.name_any());
            }
        };
        for_each_match(&Api::all(client.clone()), wanted, keep)
            .await
            .context("cannot list Nodes")?;
        let given = self.node.as_ref().or(self.selector.as_ref()).map_or("", String::as_str);
        ensure!(!found.is_empty(), "no GPU node matches {given}");
        Ok(found)
    }
}

async fn cancel(api: &Api<NodeRepair>, mut open: Vec<NodeRepair>) -> anyhow::Result<()> {
    if open.is_empty() {
        return Ok(output::print("no repair that was asked for is open there")?);
    }
    // Or one that waits would take the place of one that is called off.
    open.sort_by_key(|repair| repair.phase() != RepairPhase::Pending);
    for repair in open {
        let name = repair.name_any();
        let outcome =
            cancel_one(api, repair).await.with_context(|| format!("cannot call off {name}"))?;
        output::print(&format!("NodeRepair {name} {outcome}"))?;
    }
    Ok(())
}

async fn cancel_one(api: &Api<NodeRepair>, mut repair: NodeRepair) -> anyhow::Result<String> {
    let name = repair.name_any();
    loop {
        let status = repair.status.clone().unwrap_or_default();
        let is_waiting = matches!(status.phase, RepairPhase::Pending | RepairPhase::Draining)
            || status.reason == Some(RepairReason::DrainBlocked);
        if !status.steps.is_empty() || !is_waiting {
            return Ok(format!("stays, since it is {}", repair.phase()));
        }
        let as_seen = Preconditions { resource_version: repair.resource_version(), uid: None };
        match call(api.delete(&name, &DeleteParams::default().preconditions(as_seen))).await {
            Err(error) if error.is_conflict() => repair = call(api.get(&name)).await?,
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => return Ok("is called off".to_owned()),
        }
    }
}
