//! Project storage: what there is, making more, and deleting it.

use anyhow::{Context, ensure};
use axum::{
    Form,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use kube::ResourceExt;
use lattice_common::{
    api::{ProjectStorage, ProjectStorageSpec},
    text::listed,
};
use maud::{Markup, html};

use super::{
    Console, Fields, Shared, Shown,
    parts::{badge, input, refusal, table},
    require_names,
};
use crate::storage::{
    SCRATCH,
    actions::{Project, consequence},
    capabilities,
};

pub(crate) async fn show(State(console): Shared, Query(fields): Query<Fields>) -> Response {
    console.page("Storage", "Storage", &fields, content(&console, &fields, None).await)
}

fn row(storage: &ProjectStorage) -> Markup {
    let (namespace, name, status) = (
        storage.namespace().unwrap_or_default(),
        storage.name_any(),
        storage.status.clone().unwrap_or_default(),
    );
    html! {
        td { (namespace) "/" (name) } td { (badge(&status.phase)) " " span.quiet { (status.message) } }
        td { "Durable" @if let Some(claim) = &storage.spec.claim_name { ", on the existing claim " (claim) } }
        td { (status.backend.unwrap_or_default()) } td { (status.capacity.unwrap_or_default()) } td { (capabilities(status.capabilities)) }
        td { @for (kind, user) in status.used_by.iter().filter_map(|user| user.split_once('/')) {
            a href={ "/" (if kind == "LatticeJob" { "jobs" } else { "services" }) "/" (namespace) "/" (user) } { (user) } " "
        } }
        td { a href={ "/storage/" (namespace) "/" (name) } aria-label={ "Delete " (name) } { "Delete…" } }
    }
}

async fn content(console: &Console, fields: &Fields, error: Option<&anyhow::Error>) -> Shown {
    let storages = console.live.storages.all().await?;
    // A tenant may not be allowed to read it, and then types the backend's name.
    let cluster = crate::target::cluster_in_force(&console.client).await.ok().flatten();
    let backends = cluster.map(|cluster| cluster.spec.storage.backends).unwrap_or_default();
    Ok(html! {
        p.notice { (SCRATCH) }
        div #storage data-live {
            (table(&["Storage", "State", "Persistence", "Backend", "Capacity", "Allows", "Used by", "Action"], storages.iter().map(|storage| row(storage)), "No storage yet. Create some below."))
        }
        h2 { "New storage" }
        (refusal(error))
        form method="post" action="/storage" {
            label { "Namespace" input name="namespace" value=(console.namespace(fields)) required; }
            label { "Name" input name="name" value=[fields.get("name")] required; }
            label { "Backend" input name="backend" list="backends" value=[fields.get("backend").or(backends.first().map(|backend| backend.name.as_str()))]; }
            datalist #backends { @for backend in &backends { option value=(backend.name) { (capabilities(backend.capabilities())) } } }
            (input(fields, "size", "Size", "such as 500Gi"))
            (input(fields, "claim", "Or an existing claim", ""))
            button #create { "Create" }
        }
    })
}

pub(crate) async fn create(State(console): Shared, Form(fields): Form<Fields>) -> Response {
    let (project, text) =
        (Project { client: &console.client, namespace: console.namespace(&fields) }, |name| {
            fields.get(name).map(str::to_owned)
        });
    let created = async {
        let (name, size) = (
            fields.get("name").context("give it a name")?,
            fields.get("size").map(str::parse).transpose()?,
        );
        require_names(&[project.namespace, name])?;
        project
            .create(
                name,
                ProjectStorageSpec {
                    backend: text("backend"),
                    size,
                    claim_name: text("claim"),
                    make_writable: false,
                },
            )
            .await
    };
    match created.await {
        Err(error) => (
            StatusCode::UNPROCESSABLE_ENTITY,
            console.page(
                "Storage",
                "Storage",
                &fields,
                content(&console, &fields, Some(&error)).await,
            ),
        )
            .into_response(),
        said => console.conclude("/storage", said),
    }
}

async fn find(project: &Project<'_>, name: &str) -> anyhow::Result<ProjectStorage> {
    require_names(&[project.namespace, name])?;
    project.storage(name).await
}

pub(crate) async fn confirm(
    State(console): Shared,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    let question = |storage: ProjectStorage| {
        html! {
            p.notice.bad { (consequence(&storage)) }
            @if let Some(status) = storage.status.filter(|status| !status.used_by.is_empty()) { p { "It will first wait until it is detached from " (listed(&status.used_by, 8)) "." } }
            form method="post" {
                label { "Type " (name) " to confirm" input name="confirm" autocomplete="off" required; }
                button.bad #delete { "Delete" }
                a.beside href="/storage" { "Keep it" }
            }
        }
    };
    let found = find(&Project { client: &console.client, namespace: &namespace }, &name).await;
    console.page(
        "Storage",
        &format!("Delete {namespace}/{name}?"),
        &Fields::default(),
        found.map(question).map_err(Into::into),
    )
}

pub(crate) async fn delete(
    State(console): Shared,
    Path((namespace, name)): Path<(String, String)>,
    Form(fields): Form<Fields>,
) -> Response {
    let project = Project { client: &console.client, namespace: &namespace };
    let deleted = async {
        ensure!(
            fields.get("confirm") == Some(&name),
            "nothing was deleted, since the name that you typed is not {name}"
        );
        project.delete(&find(&project, &name).await?).await
    };
    console.conclude("/storage", deleted.await)
}
