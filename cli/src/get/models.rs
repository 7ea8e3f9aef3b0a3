//! `get models`: each listed model over the fleet, and the nodes that do not have it yet.

use anyhow::Context;
use kube::{Api, Client, ResourceExt};
use lattice_common::{
    api::{FleetModel, ModelState, NodeReport},
    cluster::list_all,
    output::{Format, Table},
};
use serde_json::json;

pub(crate) async fn listed(client: &Client) -> anyhow::Result<Vec<FleetModel>> {
    let cluster =
        crate::target::cluster_in_force(client).await.context("cannot read the LatticeCluster")?;
    Ok(cluster.and_then(|cluster| cluster.status).unwrap_or_default().models)
}

fn listed_paths(paths: &[String]) -> String {
    match paths {
        [first, second, _, ..] => format!("{first}, {second}, …"),
        few => few.join(", "),
    }
}

pub(super) async fn run(client: &Client, format: Format) -> anyhow::Result<()> {
    let models = listed(client).await?;
    let mut table = Table::new(["NAME", "COMMIT", "READY", "MESSAGE", "LEFT OUT"]);
    for model in &models {
        let commit =
            model.commit.as_deref().and_then(|commit| commit.get(..12)).unwrap_or_default();
        table.row([
            &model.name,
            commit,
            &format!("{}/{}", model.ready_nodes, model.nodes),
            &model.message,
            &listed_paths(&model.left_out),
        ]);
    }
    let (mut behind, mut by_node) =
        (Table::new(["NODE", "MODEL", "PROGRESS"]), std::collections::BTreeMap::new());
    for report in list_all(&Api::<NodeReport>::all(client.clone()))
        .await
        .context("cannot list NodeReports")?
    {
        by_node.extend(Some(report.name_any()).zip(report.status.and_then(|status| status.models)));
    }
    let lacking: Vec<_> = by_node
        .iter()
        .flat_map(|(node, all)| all.iter().map(move |model| (node, model)))
        .filter(|(_, model)| model.state != ModelState::Ready)
        .collect();
    for (node, model) in &lacking {
        behind.row([node, &model.name, &model.progress()]);
    }
    let text =
        || if lacking.is_empty() { table.to_string() } else { format!("{table}\n\n{behind}") };
    Ok(format.print_with(&json!({"items": models, "nodes": by_node}), text)?)
}
