//! One job or service: why it is as it is, where it runs, its Events and its storage.

use anyhow::Context;
use axum::{
    Form,
    extract::{Path, Query, State},
    response::Response,
};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use lattice_common::{
    api::{StorageAttachment, names},
    cluster::for_each_match,
};
use maud::{Markup, html};

use super::{
    Console, Fields, Shared, Shown, or_advice,
    parts::{age, badge, figures, node_links, table, tone},
    require_names,
};
use crate::{
    storage::{SCRATCH, actions::Project},
    target::{Found, Named},
    why,
};

async fn find(console: &Console, kind: &str, namespace: &str, name: &str) -> anyhow::Result<Found> {
    require_names(&[kind, namespace, name])?;
    Named::new(kind, name).find(&console.client, namespace).await
}

pub(crate) async fn show(
    State(console): Shared,
    Path((kind, namespace, name)): Path<(String, String, String)>,
    Query(fields): Query<Fields>,
) -> Response {
    let shown = async {
        content(
            &console,
            &find(&console, &kind, &namespace, &name).await?,
            &namespace,
            &format!("/{kind}/{namespace}/{name}"),
        )
        .await
    };
    console.page("Work", &format!("{namespace}/{name}"), &fields, shown.await)
}

pub(crate) async fn change_storage(
    State(console): Shared,
    Path((kind, namespace, name, action)): Path<(String, String, String, String)>,
    Form(fields): Form<Fields>,
) -> Response {
    let (project, storage) = (
        Project { client: &console.client, namespace: &namespace },
        fields.get("storage").unwrap_or_default(),
    );
    let found = match find(&console, &kind, &namespace, &name).await {
        Ok(found) => found,
        Err(error) => return console.conclude("/jobs", Err(error)),
    };
    let outcome = async {
        require_names(&[storage])?;
        match action.as_str() {
            "attach" => project.attach(storage, &found, fields.get("read-only").is_some()).await,
            "detach" => project.detach(storage, &found).await,
            _ => anyhow::bail!("expected attach or detach"),
        }
    };
    console.conclude(&format!("/{kind}/{namespace}/{name}"), outcome.await)
}

async fn content(console: &Console, found: &Found, namespace: &str, path: &str) -> Shown {
    let (answer, target) =
        (why::answer(found, &console.target, &console.client).await, found.as_target());
    let (metadata, label, gpu, owner, size) = match found {
        Found::Job(job) => (
            &job.metadata,
            names::JOB_LABEL,
            &job.spec.gpu,
            &job.spec.owner,
            ("Workers", job.spec.workers),
        ),
        Found::Service(service) => (
            &service.metadata,
            names::SERVICE_LABEL,
            &service.spec.gpu,
            &service.spec.owner,
            ("Least replicas", service.spec.replicas.min),
        ),
    };
    let facts = [
        (size.0, size.1.to_string()),
        ("GPUs each", gpu.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("Owner", owner.clone().unwrap_or_default()),
        ("Age", age(metadata.creation_timestamp.as_ref())),
    ];
    let (project, selector) =
        (Project { client: &console.client, namespace }, format!("{label}={}", target.name));
    let (attached, pods, events) = tokio::join!(
        project.attachments_where(|spec| spec.target == target),
        pods(console, namespace, &selector),
        events(console, namespace, metadata.uid.as_deref().unwrap_or_default())
    );
    let mut storages = console.live.storages.all().await.unwrap_or_default();
    storages.retain(|storage| storage.namespace().as_deref() == Some(namespace));
    Ok(html! {
        div #state data-live {
            p.notice.(tone(&answer.phase)) #why { (badge(&answer.phase)) "\n" (answer.sentence()) }
            (figures(&facts))
            h2 { "Nodes" } (or_advice(pods))
            h2 { "Storage" } p.quiet { (SCRATCH) }
            (or_advice(attached.map(|all| attachments(&all, path)).map_err(Into::into)))
        }
        @if storages.is_empty() { p { "This namespace has no storage. " a href={ "/storage?namespace=" (namespace) } { "Create some." } } } @else {
            form method="post" action={ (path) "/attach" } {
                label { "Storage" select name="storage" { @for storage in &storages { option { (storage.name_any()) } } } }
                label.tick { input type="checkbox" name="read-only"; "Read-only" }
                button #attach { "Attach" }
            }
        }
        h2 { "Events" } div #events data-live { (or_advice(events)) }
    })
}

fn attachments(all: &[StorageAttachment], path: &str) -> Markup {
    let row = |attachment: &StorageAttachment| {
        let (spec, status) = (&attachment.spec, attachment.status.clone().unwrap_or_default());
        html! {
            td { (spec.storage) } td { code { (status.mount_path) } } td.whole { @if spec.read_only { "read-only" } @else { "read-write" } }
            td { (badge(&status.phase)) } td { (status.message) }
            td { @if attachment.metadata.deletion_timestamp.is_none() { form method="post" action={ (path) "/detach" } {
                button id={ "detach-" (spec.storage) } name="storage" value=(spec.storage) aria-label={ "Detach " (spec.storage) } { "Detach" }
            } } }
        }
    };
    table(
        &["Storage", "Mount path", "Mode", "State", "Message", "Action"],
        all.iter().map(row),
        "No project storage is attached.",
    )
}

async fn pods(console: &Console, namespace: &str, selector: &str) -> Shown {
    let mut rows = Vec::new();
    for_each_match(&Api::<Pod>::namespaced(console.client.clone(), namespace), ListParams::default().labels(selector), |pod| {
        let (node, phase) = (pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()), pod.status.as_ref().and_then(|status| status.phase.as_ref()));
        rows.push(html! { td { (node_links(node, 1)) } td { (pod.name_any()) } td { @if let Some(phase) = phase { (badge(phase)) } } });
    }).await.context("cannot list pods")?;
    Ok(table(&["Node", "Pod", "Phase"], rows, "It has no pods."))
}

async fn events(console: &Console, namespace: &str, uid: &str) -> Shown {
    let (mut all, about_it) =
        (Vec::new(), ListParams::default().fields(&format!("involvedObject.uid={uid}")));
    for_each_match(
        &Api::<Event>::namespaced(console.client.clone(), namespace),
        about_it,
        |event| all.push(event),
    )
    .await
    .context("cannot list Events")?;
    // Their times are whole seconds.
    all.sort_by_key(|event| {
        (
            event.last_timestamp.clone(),
            event.resource_version().and_then(|version| version.parse::<u64>().ok()),
        )
    });
    let row = |event: Event| {
        html! {
            td { (age(event.last_timestamp.as_ref())) } td { (badge(&event.type_.unwrap_or_default())) } td { (event.reason.unwrap_or_default()) } td { (event.message.unwrap_or_default()) }
        }
    };
    Ok(table(
        &["Age", "Type", "Reason", "Message"],
        all.into_iter().rev().map(row),
        "None in the last hour.",
    ))
}
