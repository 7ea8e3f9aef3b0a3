//! Each listed model across the fleet, and the nodes that lack one.

use axum::{extract::State, response::Response};
use kube::ResourceExt;
use lattice_common::api::{FleetModel, ModelState};
use maud::html;

use super::{
    Console, Fields, Shared, Shown,
    parts::{badge, bar, node_links, table},
};

const MOST_ROWS: usize = 300;

pub(crate) async fn show(State(console): Shared) -> Response {
    console.page("Models", "Models", &Fields::default(), content(&console).await)
}

fn amount(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

async fn content(console: &Console) -> Shown {
    let (models, reports) =
        (crate::get::models::listed(&console.client).await?, console.live.reports.all().await?);
    let model =
        |FleetModel { name, commit, ready_nodes, nodes, message, left_out, .. }: &FleetModel| {
            html! {
                td { (name) } td { code { (commit.as_deref().and_then(|commit| commit.get(..12)).unwrap_or("not pinned")) } }
                td { (bar(amount(*ready_nodes), amount(*nodes), &[], "nodes that have it")) } td { (ready_nodes) " of " (nodes) } td { (message) } td { (left_out.join(", ")) }
            }
        };
    let on_nodes = reports.iter().flat_map(|report| {
        report
            .status
            .iter()
            .flat_map(|status| status.models.iter().flatten())
            .map(move |model| (report, model))
    });
    let mut lacking: Vec<_> =
        on_nodes.filter(|(_, model)| model.state != ModelState::Ready).collect();
    lacking.sort_by_key(|(_, model)| model.state == ModelState::Waiting);
    let behind = lacking.iter().take(MOST_ROWS).map(|(report, model)| html! {
        td { (node_links([&report.name_any()], 1)) } td { (model.name) } td { (badge(&format!("{:?}", model.state))) }
        td { (bar(amount(model.bytes_done), amount(model.bytes_total), &[], "bytes fetched")) } td { (model.progress()) }
    });
    Ok(html! {
        div #models data-live {
            (table(&["Model", "Commit", "Readiness", "Nodes", "Message", "Left out"], models.iter().map(model), "No models are listed. Add them under gpu.modelCache in the LatticeCluster."))
            h2 { "Not there yet" }
            (table(&["Node", "Model", "State", "Progress", "Detail"], behind, "No node is waiting for a model."))
            @if lacking.len() > MOST_ROWS { p.quiet { "And " (lacking.len() - MOST_ROWS) " more." } }
        }
    })
}
