//! The frame of every page, and the states that it can be in.

pub(super) mod fleet;
pub(super) mod models;
pub(super) mod new_job;
pub(super) mod node;
mod parts;
pub(super) mod storage;
pub(super) mod work;
pub(super) mod workload;

use std::sync::{Arc, PoisonError};

use axum::{
    extract::State,
    http::StatusCode,
    response::{Html, IntoResponse, Redirect, Response},
};
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::{Console, live::Unavailable};

type Shared = State<Arc<Console>>;
type Shown = Result<Markup, Unavailable>;

const SECTIONS: [(&str, &str); 4] =
    [("Fleet", "/fleet"), ("Work", "/jobs"), ("Storage", "/storage"), ("Models", "/models")];

/// Of a query or a form. A name can repeat.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.trim())
            .filter(|value| !value.is_empty())
    }

    fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }
}

/// Names go into the paths of requests, where a slash or a question mark would mean something else.
fn require_names(names: &[&str]) -> anyhow::Result<()> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .bytes()
                .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b))
    };
    let wrong = names.iter().find(|name| !is_name(name));
    wrong.map_or(Ok(()), |name| {
        anyhow::bail!("`{name}` is not a name: use lower-case letters, digits and dashes")
    })
}

fn advice(why: &Unavailable) -> (StatusCode, Markup) {
    let (status, tone, headline, cause, remedy) = match why {
        Unavailable::Loading => (
            StatusCode::OK,
            "",
            "Loading",
            "",
            "A large cluster takes a few seconds. This page fills in by itself.",
        ),
        Unavailable::Forbidden(cause) => (
            StatusCode::FORBIDDEN,
            "unsure",
            "You may not see this",
            cause.as_str(),
            "For your own project, start `lattice ui -n NAMESPACE`. For the fleet, ask for the ClusterRole lattice-fleet-view.",
        ),
        Unavailable::Missing(cause) => (
            StatusCode::NOT_FOUND,
            "unsure",
            "Not found",
            cause.as_str(),
            "It may have been deleted. If Lattice is new to this cluster, run `lattice install`.",
        ),
        Unavailable::Failed(cause) => (
            StatusCode::BAD_GATEWAY,
            "bad",
            "The cluster did not answer",
            cause.as_str(),
            "Check your network and your login. This page keeps trying.",
        ),
    };
    (
        status,
        html! { div.notice.(tone) { strong { (headline) } "\n" (parts::prose(remedy)) "\n" span.quiet { (cause) } } },
    )
}

/// A part of a page that can be missing while the rest shows.
fn or_advice(shown: Shown) -> Markup {
    shown.unwrap_or_else(|why| advice(&why).1)
}

impl Console {
    fn namespace<'a>(&'a self, fields: &'a Fields) -> &'a str {
        fields.get("namespace").unwrap_or(self.target.namespace(&self.client))
    }

    /// Goes to `path`, which then says how the action came out.
    fn conclude(&self, path: &str, outcome: anyhow::Result<String>) -> Response {
        let mut outcomes = self.outcomes.lock().unwrap_or_else(PoisonError::into_inner);
        outcomes.push(outcome.map_err(|error| format!("{error:#}")));
        Redirect::to(&format!("{path}?said={}", outcomes.len() - 1)).into_response()
    }

    fn page(&self, section: &str, title: &str, fields: &Fields, shown: Shown) -> Response {
        let said = fields.get("said").and_then(|number| {
            self.outcomes.lock().ok()?.get(number.parse::<usize>().ok()?).cloned()
        });
        let (state, (status, content)) = shown.map_or_else(
            |why| ("unavailable", advice(&why)),
            |content| ("shown", (StatusCode::OK, content)),
        );
        let outage = self.live.outage.borrow().clone();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Lattice" }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href="/style.css";
                    script type="module" src="/live.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header {
                        strong { "Lattice" }
                        nav { @for (name, path) in SECTIONS { a href=(path) aria-current=[(name == section).then_some("page")] { (name) } } }
                    }
                    p.notice.bad #stopped role="alert" hidden { "Disconnected: the console has stopped. Run " code { "lattice ui" } " again, and open its new link." }
                    div #outage data-live role="alert" {
                        @if let Some(why) = outage { p.notice.bad { "Disconnected from the cluster, so this may be out of date. Check your network and your login; the console keeps trying. " span.quiet { (why) } } }
                    }
                    main #main tabindex="-1" data-state=(state) {
                        h1 { (title) }
                        @match said {
                            Some(Ok(text)) => p.notice.good role="status" { (text) },
                            Some(Err(text)) => p.notice.bad role="alert" { (text) },
                            None => {},
                        }
                        (content)
                    }
                }
            }
        };
        (status, Html(page.into_string())).into_response()
    }
}

pub(super) async fn not_found(State(console): Shared) -> Response {
    console.page("", "No such page", &Fields::default(), Err(Unavailable::Missing(String::new())))
}
