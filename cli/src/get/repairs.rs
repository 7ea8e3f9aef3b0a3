//! `get repairs`.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::ListParams};
use lattice_common::{
    api::{NodeRepair, names},
    cluster::{ClusterError, for_each_match},
    duration::{between, brief},
    output::{Format, Table},
    text::shortened,
};

use crate::target::list_of;

/// Those of the node or of this name, if one is given. The oldest comes first.
pub(super) async fn list(
    client: &Client,
    name: Option<&str>,
    labels: &str,
) -> Result<Vec<NodeRepair>, ClusterError> {
    let mut all = Vec::new();
    for_each_match(
        &Api::all(client.clone()),
        ListParams::default().labels(labels),
        |mut repair: NodeRepair| {
            repair.metadata.managed_fields = None;
            if name.is_none_or(|name| name == repair.spec.node_name || name == repair.name_any()) {
                all.push(repair);
            }
        },
    )
    .await?;
    all.sort_by_key(ResourceExt::creation_timestamp);
    Ok(all)
}

pub(super) fn table(repairs: &[NodeRepair]) -> String {
    let mut table = Table::new(["NAME", "NODE", "CAUSE", "ACTION", "PHASE", "AGE", "MESSAGE"]);
    for repair in repairs {
        let status = repair.status.clone().unwrap_or_default();
        let message = match &repair.status {
            Some(status) => shortened(&status.message, 120),
            None => "the controller has not seen it; is repair.mode auto?".to_owned(),
        };
        table.row([
            repair.name_any(),
            repair.spec.node_name.clone(),
            repair.labels().get(names::CAUSE_LABEL).map_or("asked for", String::as_str).to_owned(),
            status.action.unwrap_or(repair.spec.action).to_string(),
            status.phase.to_string(),
            repair
                .creation_timestamp()
                .map(|time| brief(between(time.0, Timestamp::now())))
                .unwrap_or_default(),
            message,
        ]);
    }
    table.to_string()
}

/// All that a vendor's ticket needs.
pub(super) fn details(repair: &NodeRepair) -> String {
    let status = repair.status.clone().unwrap_or_default();
    let mut table = Table::new(["TIME", "WHAT", "DETAILS"]);
    for finding in &status.findings {
        let details = [finding.problem(), finding.message.clone()].join("; ");
        table.row(["", &finding.name, details.trim_end_matches([';', ' '])]);
    }
    for step in &status.steps {
        let what = format!("{} {}", step.action, step.gpus.join(" "));
        table.row([
            step.time.0.to_string(),
            what,
            step.outcome.clone().unwrap_or("under way".to_owned()),
        ]);
    }
    for result in &status.checks {
        let with =
            result.partner.as_ref().map(|partner| format!(" with {partner}")).unwrap_or_default();
        let outcome = format!("{}: {}", result.outcome, result.message);
        let outcome = outcome.trim_end_matches([':', ' ']).to_owned();
        table.row([result.time.0.to_string(), format!("check {}{with}", result.name), outcome]);
    }
    for gpu in &status.gpus {
        table.row(["", "installed", &gpu.to_string()]);
    }
    format!("NodeRepair {} is {}: {}\n\n{table}", repair.name_any(), status.phase, status.message)
}

pub(super) async fn run(
    client: &Client,
    name: Option<&str>,
    labels: &str,
    format: Format,
) -> anyhow::Result<()> {
    let repairs = list(client, name, labels).await.context("cannot list NodeRepairs")?;
    ensure!(
        name.is_none() || !repairs.is_empty(),
        "{} is no NodeRepair, and no node that has one",
        name.unwrap_or_default()
    );
    let shown = repairs
        .iter()
        .find(|repair| repair.is_open())
        .or(repairs.last())
        .filter(|_| name.is_some());
    let parts: Vec<_> = [table(&repairs)].into_iter().chain(shown.map(details)).collect();
    Ok(format.print_with(&list_of(&repairs), || parts.join("\n\n"))?)
}
