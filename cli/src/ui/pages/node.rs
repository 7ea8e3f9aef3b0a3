//! One node: its faults, checks, GPUs, models and workloads.

use axum::{
    extract::{Path, State},
    response::Response,
};
use lattice_common::{api::NodeReportStatus, verdict::Check};
use lattice_controller::fleet::pods::PodFacts;
use maud::{Markup, html};

use super::{
    Console, Fields, Shared, Shown, Unavailable,
    fleet::Tile,
    parts::{badge, prose, table, tone},
};

pub(crate) async fn show(State(console): Shared, Path(name): Path<String>) -> Response {
    console.page("Fleet", &name, &Fields::default(), content(&console, &name).await)
}

async fn content(console: &Console, name: &str) -> Shown {
    let (fleet, holdings) = console.live.fleet().await?;
    let nodes: Vec<_> =
        fleet.gpu_nodes().into_iter().filter(|(member, _)| member.name() == name).collect();
    let (ledger, none) = (holdings.ledger(&nodes), NodeReportStatus::default());
    let (&(member, standing), site) = nodes
        .first()
        .zip(ledger.sites.first())
        .ok_or_else(|| Unavailable::Missing(format!("{name} is not a GPU node of this cluster")))?;
    let (tile, report) =
        (Tile { member, standing, site }, member.current_report(standing).unwrap_or(&none));
    let (faults, checks): (Vec<_>, Vec<_>) =
        report.checks.iter().partition(|check| check.is_health());
    let fault = |check: &Check| html! { td { (badge(&check.status)) } td { (check.severity) } td { (check.problem()) } td { (check.remediation) } td { (prose(check.cleared_by.as_deref().unwrap_or_default())) } };
    let check = |check: &Check| {
        html! {
            td { (badge(&check.status)) } td { code { (check.name) } } td { (check.expected) } td { (check.actual) " " span.quiet { (check.message) } } td { @if check.is_problem() { (check.remediation) } }
        }
    };
    let gpus = report.gpus.iter().map(|gpu| html! {
        td { (badge(&if gpu.healthy { "healthy" } else { "unhealthy" })) } td { code { (gpu.id.address) } }
        @for text in [&gpu.model, &gpu.id.uuid, &gpu.id.serial] { td { (text.as_deref().unwrap_or_default()) } }
    });
    let models = report.models.iter().flatten().map(|model| html! { td { (model.name) } td { code { (model.version) } } td { (model.progress()) } });
    let pods = holdings
        .pods
        .iter()
        .filter(|pod| pod.node.as_deref() == Some(name))
        .filter_map(|pod| workload(pod));
    let if_none = |text| {
        if standing.is_heard() { text } else { "Not known while the node has no current report." }
    };
    Ok(html! {
        div #node data-live {
            p.notice.(tone(&standing.verdict.to_string())) { (badge(&standing.verdict)) " " (standing.reason) }
            p { (tile.gpus()) " " (tile.usage()) }
            h2 { "Faults" } (table(&["Result", "Severity", "Finding", "Remedy", "Cleared by"], faults.into_iter().map(fault), if_none("None.")))
            h2 { "Checks" } (table(&["Result", "Reading", "Expected", "Actual", "Remedy"], checks.into_iter().map(check), if_none("No NodeRecipe selects this node, so only its health is judged.")))
            h2 { "Workloads" } (table(&["Workload", "Pod", "Phase"], pods, "None."))
            h2 { "Models" } (table(&["Model", "Version", "State"], models, if_none("None. List models under gpu.modelCache in the LatticeCluster.")))
            h2 { "GPUs" } (table(&["Health", "Address", "Model", "UUID", "Serial"], gpus, if_none("None were found.")))
        }
    })
}

fn workload(pod: &PodFacts) -> Option<Markup> {
    let ours = pod
        .job
        .as_ref()
        .map(|name| ("jobs", name))
        .or(pod.service.as_ref().map(|name| ("services", name)));
    let holds_gpus = pod.requests.keys().any(|name| {
        lattice_common::api::GPU_RESOURCE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    (ours.is_some() || holds_gpus).then(|| html! {
        td { @if let Some((kind, name)) = ours { a href={ "/" (kind) "/" (pod.namespace) "/" (name) } { (pod.namespace) "/" (name) } } @else { "Another tool's, in " (pod.namespace) } }
        td { (pod.name) } td { (badge(&format!("{:?}", pod.phase))) }
    })
}
