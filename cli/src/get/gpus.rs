//! `get gpus`: allocation from nodes and pods, use from the agents, and DCGM's view if asked.

use std::{collections::HashMap, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use kube::Client;
use lattice_common::{
    output::{Format, Table},
    quantity::decimal,
    snapshot::section,
    verdict::Verdict,
};
use lattice_controller::fleet::devices::PRODUCT_LABEL;
use serde::Serialize;
use serde_json::{Value, json};

use crate::fleet::{Fleet, Holdings};

/// GPUs are counted in thousandths.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    node: &'a str,
    model: String,
    verdict: Verdict,
    #[serde(serialize_with = "as_gpus")]
    total: i64,
    #[serde(serialize_with = "as_gpus")]
    used: i64,
    /// None of a node that takes no new work.
    #[serde(serialize_with = "as_gpus")]
    available: i64,
    utilization_percent: Option<u32>,
    #[serde(rename = "memoryUsedMiB")]
    memory_used_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dcgm: Option<Dcgm>,
}

#[derive(Serialize, Clone, Copy, Default)]
#[serde(rename_all = "camelCase")]
struct Dcgm {
    utilization_percent: Option<f64>,
    #[serde(rename = "memoryUsedMiB")]
    memory_used_mib: Option<f64>,
}

#[allow(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn as_gpus<S: serde::Serializer>(milli: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    decimal(*milli)
        .parse::<serde_json::Number>()
        .map_err(serde::ser::Error::custom)?
        .serialize(serializer)
}

pub(super) async fn run(
    client: &Client,
    prometheus: Option<&reqwest::Url>,
    format: Format,
) -> anyhow::Result<()> {
    let dcgm = match prometheus {
        Some(url) => Some(dcgm(url).await.with_context(|| {
            format!("cannot ask Prometheus at {}", url.origin().ascii_serialization())
        })?),
        None => None,
    };
    let (fleet, holdings) = (Fleet::read(client).await?, Holdings::read(client).await?);
    let nodes = fleet.gpu_nodes();
    let ledger = holdings.ledger(&nodes);
    let rows: Vec<_> = (nodes.iter().zip(&ledger.sites))
        .map(|((member, standing), site)| {
            let telemetry =
                member.heartbeat.and_then(|beat| beat.recent_telemetry(Timestamp::now()));
            let reported = member
                .report
                .and_then(|report| report.readings.get(section::GPU_SMI, "gpu.model"))
                .map(str::to_owned);
            let model = reported
                .or_else(|| site.labels.get(PRODUCT_LABEL).map(|label| label.replace('-', " ")))
                .unwrap_or_default();
            Row {
                node: site.name,
                model: model.trim_start_matches("NVIDIA ").to_owned(),
                verdict: standing.verdict,
                total: site.total_gpus(),
                used: site.used_gpus(),
                available: if site.unfit.is_some() {
                    0
                } else {
                    (site.total_gpus() - site.used_gpus()).max(0)
                },
                utilization_percent: telemetry.and_then(|telemetry| telemetry.utilization),
                memory_used_mib: telemetry.and_then(|telemetry| telemetry.memory_used_mib),
                dcgm: dcgm
                    .as_ref()
                    .map(|by_node| by_node.get(site.name).copied().unwrap_or_default()),
            }
        })
        .collect();
    Ok(format.print_with(&json!({"items": rows}), || table(&rows, dcgm.is_some()))?)
}

fn table(rows: &[Row<'_>], with_dcgm: bool) -> String {
    let extra = if with_dcgm { &["DCGM UTIL", "DCGM MEMORY"][..] } else { &[] };
    let mut table = Table::new(
        ["NODE", "GPU MODEL", "TOTAL", "USED", "AVAILABLE", "UTIL", "MEMORY", "VERDICT"]
            .iter()
            .chain(extra)
            .copied(),
    );
    let gpus = |milli: i64| format!("{}.{}", (milli + 50) / 1000, (milli + 50) % 1000 / 100);
    let cell = |value: Option<String>| value.unwrap_or_default();
    for row in rows {
        let own = [
            row.node.to_owned(),
            row.model.clone(),
            gpus(row.total).trim_end_matches(".0").to_owned(),
            gpus(row.used),
            gpus(row.available),
            cell(row.utilization_percent.map(|percent| format!("{percent}%"))),
            cell(row.memory_used_mib.map(|mib| format!("{}Gi", mib >> 10))),
            row.verdict.to_string(),
        ];
        let dcgm = row.dcgm.map(|dcgm| {
            [
                cell(dcgm.utilization_percent.map(|percent| format!("{percent:.0}%"))),
                cell(dcgm.memory_used_mib.map(|mib| format!("{:.0}Gi", mib / 1024.0))),
            ]
        });
        table.row(own.into_iter().chain(dcgm.into_iter().flatten()));
    }
    let sum = |of: fn(&Row<'_>) -> i64| gpus(rows.iter().map(of).sum());
    let total = sum(|row| row.total);
    format!(
        "{table}\n---\nTOTAL: {} GPUs, {} allocated, {} available",
        total.trim_end_matches(".0"),
        sum(|row| row.used),
        sum(|row| row.available)
    )
}

async fn dcgm(prometheus: &reqwest::Url) -> anyhow::Result<HashMap<String, Dcgm>> {
    let client = reqwest::Client::builder().timeout(Duration::from_secs(20)).build()?;
    let mut by_node: HashMap<String, Dcgm> = HashMap::new();
    // The exporter's node label was Hostname, and became hostname.
    let queries = [
        "avg by (Hostname, hostname) (DCGM_FI_DEV_GPU_UTIL)",
        "sum by (Hostname, hostname) (DCGM_FI_DEV_FB_USED)",
    ];
    for query in queries {
        let mut url = prometheus.clone();
        url.set_path(&format!("{}/api/v1/query", prometheus.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("query", query);
        let response = async { client.get(url).send().await?.error_for_status()?.bytes().await };
        let answer: Value =
            serde_json::from_slice(&response.await.map_err(reqwest::Error::without_url)?)?;
        for series in answer["data"]["result"].as_array().context("the answer holds no result")? {
            let node = series["metric"]["hostname"]
                .as_str()
                .or(series["metric"]["Hostname"].as_str())
                .unwrap_or_default();
            let found = by_node.entry(node.to_owned()).or_default();
            let field = if query == queries[0] {
                &mut found.utilization_percent
            } else {
                &mut found.memory_used_mib
            };
            *field = series["value"][1].as_str().and_then(|text| text.parse().ok());
        }
    }
    Ok(by_node)
}
