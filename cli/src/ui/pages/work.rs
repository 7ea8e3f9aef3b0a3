//! Queues, jobs and services.

use std::cmp::Reverse;

use axum::{
    extract::{Query, State},
    response::Response,
};
use kube::{Resource, ResourceExt};
use lattice_common::{quantity::decimal, text::shortened};
use lattice_controller::admission::QueueState;
use maud::{Markup, html};

use super::{
    Console, Fields, Shared, Shown, or_advice,
    parts::{age, badge, bar, input, table},
};

const MOST_ROWS: usize = 300;

pub(crate) async fn show(State(console): Shared, Query(fields): Query<Fields>) -> Response {
    console.page("Work", "Work", &fields, content(&console, &fields).await)
}

fn link(kind: &str, object: &impl Resource) -> Markup {
    let name = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
    html! { a href={ "/" (kind) "/" (name) } { (name) } }
}

fn matches(fields: &Fields, object: &impl Resource) -> bool {
    fields.get("find").is_none_or(|text| {
        format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any()).contains(text)
    })
}

async fn content(console: &Console, fields: &Fields) -> Shown {
    let mut jobs = console.live.jobs.all().await?;
    jobs.retain(|job| matches(fields, &**job));
    jobs.sort_by_cached_key(|job| {
        (job.phase().is_finished(), job.admission().is_none(), Reverse(job.creation_timestamp()))
    });
    let (queues, services) = (queues(console).await, services(console, fields).await);
    let rows = jobs.iter().take(MOST_ROWS).map(|job| {
        let status = job.status.clone().unwrap_or_default();
        html! {
            td { (link("jobs", &**job)) } td { (badge(&status.phase)) } td { (status.active + status.succeeded) "/" (job.spec.workers) }
            td { @if let Some(gpu) = &job.spec.gpu { (gpu) } } td { (status.queue.unwrap_or_default()) }
            td { (age(job.metadata.creation_timestamp.as_ref())) } td { (shortened(&status.message, 160)) }
        }
    });
    Ok(html! {
        p { a.button href="/new-job" { "New job" } }
        h2 { "Queues" } div #queues data-live { (or_advice(queues)) }
        h2 { "Jobs" }
        form action="/jobs" { (input(fields, "find", "Namespace or name", "")) button { "Filter" } }
        div #work data-live {
            (table(&["Job", "Phase", "Workers", "GPUs each", "Queue", "Age", "Message"], rows, "No jobs. Start one with New job, or `lattice train`."))
            @if jobs.len() > MOST_ROWS { p.quiet { "And " (jobs.len() - MOST_ROWS) " more. Filter to find them." } }
            h2 { "Services" } (or_advice(services))
        }
    })
}

async fn services(console: &Console, fields: &Fields) -> Shown {
    let services = console.live.services.all().await?;
    let rows = services.iter().filter(|service| matches(fields, &***service)).map(|service| {
        let status = service.status.clone().unwrap_or_default();
        html! {
            td { (link("services", &**service)) } td { (badge(&status.phase)) } td { (status.ready_replicas) "/" (status.replicas) }
            td { code { (status.address.unwrap_or_default()) } } td { (shortened(&status.message, 160)) }
        }
    });
    Ok(table(
        &["Service", "Phase", "Ready", "Address", "Message"],
        rows,
        "No services. Start one with `lattice serve`.",
    ))
}

async fn queues(console: &Console) -> Shown {
    let summary = console.target.summary(&console.client).await?;
    let largest = summary
        .queues
        .iter()
        .map(|queue| queue.used.max(queue.cap.max(queue.guarantee).into()))
        .max()
        .unwrap_or(0);
    let row =
        |QueueState { name, guarantee, cap, used, wanted, waiting, borrow, .. }: &QueueState| {
            let cap = if *borrow { i64::from(*cap) } else { i64::from(*guarantee) };
            let marks = [("guarantee", i64::from(*guarantee)), ("cap", cap)];
            html! {
                td { (name) } td { (bar(*used, largest + largest / 10, &marks, &format!("{} GPUs used", decimal(*used)))) }
                td { (decimal(*used)) } td { (decimal(marks[0].1)) } td { @if cap == 0 && *borrow { "none" } @else { (decimal(cap)) } }
                td { (waiting) @if *waiting > 0 { ", for " (decimal(*wanted)) " GPUs" } }
            }
        };
    Ok(html! {
        @if let Some(problem) = &summary.problem { p.notice.bad { (problem) } }
        (table(&["Queue", "Use (guarantee dashed, cap solid)", "GPUs used", "Guarantee", "Cap", "Jobs waiting"], summary.queues.iter().map(row), "No queues. Add them to the ConfigMap lattice-queues."))
    })
}
