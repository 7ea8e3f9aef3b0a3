//! The form for a new job. Its fields are `lattice train`'s flags, and go through the same parser.

use anyhow::Context;
use axum::{
    Form,
    extract::{Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use clap::Parser;
use kube::ResourceExt;
use maud::html;

use super::{
    Console, Fields, Shared,
    parts::{input, refusal},
    require_names,
};
use crate::{storage::SCRATCH, submit::Train};

/// Each flag, its label and an example.
const FLAGS: [(&str, &str, &str); 7] = [
    ("gpu", "GPUs for each worker", "none"),
    ("gpu-model", "GPU model", "any"),
    ("workers", "Workers", "1"),
    ("queue", "Queue", "the namespace's"),
    ("priority", "Priority", "0"),
    ("timeout", "Timeout", "none, or such as 48h"),
    ("model", "Cached model", "none, or ORG/NAME"),
];

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    train: Train,
}

fn parse(fields: &Fields) -> anyhow::Result<Train> {
    let name = fields.get("name").context("give the job a name")?;
    require_names(&[name])?;
    let names = FLAGS.iter().map(|(flag, ..)| *flag).chain(["image", "attach"]);
    let flags =
        names.flat_map(|flag| fields.all(flag).map(move |value| format!("--{flag}={value}")));
    let command = shlex::split(fields.get("command").unwrap_or_default())
        .context("the command has a quote that is not closed")?;
    let words = ["train".to_owned(), name.to_owned()]
        .into_iter()
        .chain(flags)
        .chain(fields.get("preemptible").map(|_| "--preemptible".to_owned()));
    let parsed = Arguments::try_parse_from(words.chain(["--".to_owned()]).chain(command));
    parsed.map(|arguments| arguments.train).map_err(|error| {
        anyhow::anyhow!(
            "{}",
            error
                .to_string()
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        )
    })
}

pub(crate) async fn show(State(console): Shared, Query(fields): Query<Fields>) -> Response {
    form(&console, &fields, None).await
}

pub(crate) async fn submit(State(console): Shared, Form(fields): Form<Fields>) -> Response {
    let namespace = console.namespace(&fields);
    let created = async {
        require_names(&[namespace])?;
        parse(&fields)?.submit(&console.client, namespace).await
    };
    match created.await.map(|job| job.name_any()) {
        Ok(name) => console.conclude(
            &format!("/jobs/{namespace}/{name}"),
            Ok(format!("latticejob/{name} created")),
        ),
        Err(error) => {
            (StatusCode::UNPROCESSABLE_ENTITY, form(&console, &fields, Some(&error)).await)
                .into_response()
        }
    }
}

async fn form(console: &Console, fields: &Fields, error: Option<&anyhow::Error>) -> Response {
    let (namespace, mut storages) =
        (console.namespace(fields), console.live.storages.all().await.unwrap_or_default());
    storages.retain(|storage| storage.namespace().as_deref() == Some(namespace));
    let content = html! {
        (refusal(error))
        form action="/new-job" { label { "Namespace" input name="namespace" value=(namespace); } button { "Switch" } }
        form.long method="post" action="/new-job" {
            input type="hidden" name="namespace" value=(namespace);
            label.wide { "Name" input name="name" value=[fields.get("name")] required; }
            label.wide { "Image" input name="image" value=[fields.get("image")] required; }
            label.wide { "Command" input name="command" value=[fields.get("command")] placeholder="the image's own, or such as torchrun train.py"; }
            @for (flag, label, example) in FLAGS { (input(fields, flag, label, example)) }
            label.tick { input type="checkbox" name="preemptible" checked[fields.get("preemptible").is_some()]; "Preemptible" }
            fieldset.wide {
                legend { "Storage" }
                p.notice.unsure.wide { (SCRATCH) }
                @if storages.is_empty() { p { "This namespace has no storage. " a href={ "/storage?namespace=" (namespace) } { "Create some." } } }
                @for name in storages.iter().map(|storage| storage.name_any()) {
                    label { (name) select name="attach" {
                        option value="" { "Not attached" }
                        @for (value, mode) in [(name.clone(), "Read-write"), (format!("{name}:ro"), "Read-only")] {
                            option value=(value) selected[fields.all("attach").any(|chosen| chosen == value)] { (mode) }
                        }
                    } }
                }
            }
            button #create { "Create job" }
        }
    };
    console.page("Work", "New job", fields, Ok(content))
}
