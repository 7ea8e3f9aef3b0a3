//! `get nodes`.

use std::collections::BTreeSet;

use anyhow::ensure;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::ListParams, core::PartialObjectMeta};
use lattice_common::{
    api::RepairMark,
    cluster::for_each_match,
    judgement::Judgement,
    output::{Format, Table, Tabular},
    snapshot::section,
    text::shortened,
    verdict::{Check, Verdict},
};
use lattice_controller::{
    drift::{odd_ones_out, odd_ones_table},
    fleet::{EffectiveVerdict, NodeRef},
};
use serde::Serialize;

use super::repairs;
use crate::fleet::Fleet;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    verdict: Verdict,
    message: &'a str,
    cordoned: bool,
    ready: bool,
    /// The repair that it is fenced for.
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<RepairMark>,
    /// The evidence against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspect: Option<&'a str>,
    healthy_gpus: Option<u32>,
    expected_gpus: Option<u32>,
    model: Option<&'a str>,
    driver: Option<&'a str>,
    kernel: Option<&'a str>,
    checks: &'a [Check],
}

impl<'a> Row<'a> {
    /// With all else that keeps work off it.
    fn state(&self) -> String {
        let verdict = self.verdict.to_string();
        let marks = [
            (true, verdict.as_str()),
            (self.repair.is_some(), "fenced"),
            (self.cordoned, "cordoned"),
            (!self.ready, "not-ready"),
            (self.suspect.is_some(), "suspect"),
        ];
        marks
            .into_iter()
            .filter_map(|(holds, word)| holds.then_some(word))
            .collect::<Vec<_>>()
            .join(",")
    }

    fn reason(&self) -> String {
        let repair =
            self.repair.as_ref().map(|mark| format!("NodeRepair {} is {}", mark.name, mark.phase));
        let parts =
            [repair.as_deref().unwrap_or_default(), self.message, self.suspect.unwrap_or_default()]
                .map(|part| shortened(part, 200));
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    }

    /// A report that no longer holds is not shown.
    fn of((member, standing): &(NodeRef<'a>, &'a EffectiveVerdict)) -> Self {
        let report = member.current_report(standing);
        let reading = |name, key| report?.readings.get(name, key);
        Self {
            name: member.name(),
            verdict: standing.verdict,
            message: &standing.reason,
            cordoned: member.node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
            ready: member.not_ready_since().is_none(),
            repair: RepairMark::on(member.node),
            suspect: member.suspicion(),
            healthy_gpus: report.map(|report| report.healthy_gpus),
            expected_gpus: report.map(|report| report.expected_gpus),
            model: reading(section::GPU_SMI, "gpu.model"),
            driver: reading(section::GPU_SMI, "driver"),
            kernel: reading(section::OS_SYSCTL, "/proc/sys/kernel/osrelease"),
            checks: report.map_or(&[], |report| &report.checks),
        }
    }
}

pub(super) async fn run(
    client: &Client,
    name: Option<&str>,
    labels: &str,
    format: Format,
) -> anyhow::Result<()> {
    let fleet = Fleet::read(client).await?;
    let nodes = fleet.gpu_nodes();
    let mut selected = BTreeSet::new();
    if !labels.is_empty() {
        let api = Api::<PartialObjectMeta<Node>>::all(client.clone());
        for_each_match(&api, ListParams::default().labels(labels), |node| {
            selected.extend(node.metadata.name);
        })
        .await?;
    }
    let is_wanted = |node: &str| {
        name.is_none_or(|name| name == node) && (labels.is_empty() || selected.contains(node))
    };
    let rows: Vec<_> = nodes.iter().map(Row::of).filter(|row| is_wanted(row.name)).collect();
    ensure!(
        name.is_none() || !rows.is_empty(),
        "{} is not a GPU node of this cluster",
        name.unwrap_or_default()
    );
    let mut odd_ones = odd_ones_out(&nodes);
    odd_ones.retain(|odd| odd.nodes.iter().any(|node| is_wanted(node)));

    let mut table = Table::new(["NAME", "VERDICT", "GPUS", "MODEL", "DRIVER", "KERNEL", "REASON"]);
    for row in &rows {
        let gpus = row
            .healthy_gpus
            .zip(row.expected_gpus)
            .map(|(healthy, expected)| format!("{healthy}/{expected}"))
            .unwrap_or_default();
        let [model, driver, kernel] =
            [row.model, row.driver, row.kernel].map(Option::unwrap_or_default);
        table.row([row.name, &row.state(), &gpus, model, driver, kernel, &row.reason()]);
    }
    let detail = rows.first().filter(|row| name.is_some() && !row.checks.is_empty());
    let detail = detail.map(|row| {
        Judgement {
            verdict: row.verdict,
            ..Judgement::new(row.checks.to_vec(), Vec::new(), Vec::new())
        }
        .table()
    });
    let repairs = match name {
        Some(_) => repairs::list(client, name, "").await,
        None => Ok(Vec::new()),
    };
    // An installation from before NodeRepairs has no such CRD.
    let repairs = repairs.or_else(|error| match error.code() {
        Some(403 | 404) => Ok(Vec::new()),
        _ => Err(error),
    })?;
    let history = (!repairs.is_empty()).then(|| repairs::table(&repairs));
    let ticket = repairs.iter().find(|repair| repair.is_open()).map(repairs::details);
    let parts: Vec<_> =
        [Some(table.to_string()), odd_ones_table(&odd_ones), detail, history, ticket]
            .into_iter()
            .flatten()
            .collect();
    Ok(format.print_with(
        &serde_json::json!({"items": rows, "oddOnesOut": odd_ones, "repairs": repairs}),
        || parts.join("\n\n"),
    )?)
}
