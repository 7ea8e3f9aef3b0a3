//! `lattice ui`: a console on loopback, with the user's own credentials.
//!
//! The `guard` lets in only the browser that got our link. `pages` show what `live` has watched
//! into memory, and their forms call the same code as the commands.

mod guard;
mod live;
mod pages;

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use axum::{
    Router,
    http::header::CONTENT_TYPE,
    middleware,
    routing::{get, post},
};
use guard::Guard;
use kube::Client;
use lattice_common::{daemon::stop_signal, output};
use live::Live;
use pages::{fleet, models, new_job, node, storage, work, workload};
use tokio::net::TcpListener;

use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// On 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

struct Console {
    client: Client,
    target: Target,
    live: Live,
    /// What each action came to. A redirect names one by its number, so no link can put words on a page.
    outcomes: Mutex<Vec<Result<String, String>>>,
}

pub(crate) async fn run(options: &Options, target: Target) -> anyhow::Result<()> {
    let (stop, client) = (stop_signal()?, target.client().await?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))
        .await
        .with_context(|| format!("cannot listen on port {}", options.port))?;
    let guard = Arc::new(Guard::new(listener.local_addr()?.port())?);
    let console =
        Console { live: Live::start(&client, &target), client, target, outcomes: Mutex::default() };
    let routes = Router::new()
        .route("/", get(fleet::home))
        .route("/fleet", get(fleet::show))
        .route("/nodes/{name}", get(node::show))
        .route("/jobs", get(work::show))
        .route("/new-job", get(new_job::show).post(new_job::submit))
        .route("/{kind}/{namespace}/{name}", get(workload::show))
        .route("/{kind}/{namespace}/{name}/{action}", post(workload::change_storage))
        .route("/storage", get(storage::show).post(storage::create))
        .route("/storage/{namespace}/{name}", get(storage::confirm).post(storage::delete))
        .route("/models", get(models::show))
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/live.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))))
        .fallback(pages::not_found)
        .layer(middleware::from_fn_with_state(guard.clone(), guard::check))
        .with_state(Arc::new(console));
    output::print(&guard.link())?;
    eprintln!("Whoever has this link acts as you. Ctrl-C stops the console.");
    tokio::select! {
        () = stop => Ok(()),
        served = axum::serve(listener, routes) => Ok(served?),
    }
}
