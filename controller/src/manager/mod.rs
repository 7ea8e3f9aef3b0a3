//! The program: it wins the `leader` election, and then watches, makes each `pass`, and writes.
//! A leader starts from nothing, and decides nothing until it has listed everything.

mod leader;
mod pacing;
pub(crate) mod pass;

use std::{
    process::ExitCode,
    rc::Rc,
    time::{Duration, Instant},
};

use clap::Parser;
use jiff::Timestamp;
use kube::Client;
use lattice_common::{
    daemon::{Liveness, Readiness, stop_signal},
    metrics::NO_LABELS,
    output::{Outcome, exit_code},
};
use leader::Election;
use pacing::Pacing;
use pass::Reconcilers;
use tokio::{
    sync::Notify,
    time::{sleep_until, timeout_at},
};

use crate::{
    cache::{Cache, Watches},
    config::Options,
    metrics::Metrics,
    writer::{Batch, Writer},
};

#[cfg(test)]
mod tests;

/// Expiry, timeouts and schedules are all noticed on this tick.
const TICK: Duration = Duration::from_secs(1);
/// `/healthz` fails once neither a pass nor a turn of the election has ended for this long.
const STUCK_AFTER: Duration = Duration::from_mins(1);

/// Runs `lattice-controller` with the process's arguments.
pub fn run() -> ExitCode {
    let options = Options::parse();
    options.logging.start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime
        .map_err(Into::into)
        .and_then(|runtime| tokio::task::LocalSet::new().block_on(&runtime, serve(options)));
    exit_code(outcome)
}

struct Manager {
    client: Client,
    options: Options,
    metrics: Rc<Metrics>,
    readiness: Readiness,
    liveness: Liveness,
}

async fn serve(options: Options) -> anyhow::Result<Outcome> {
    let stop = stop_signal()?;
    let registry = prometheus::Registry::new();
    let manager = Manager {
        client: options.connection.client().await?,
        metrics: Rc::new(Metrics::register(&registry)?),
        readiness: Readiness::new(Some("the API server".to_owned())),
        liveness: Liveness::new(STUCK_AFTER),
        options,
    };
    let Manager { client, options, metrics, readiness, liveness } = &manager;
    options.endpoint.serve_with(registry, readiness, Some(liveness.clone())).await?;
    let mut election = Election::new(client, &options.namespace, options.leader_timeout);
    let lead_whenever_possible = async {
        loop {
            metrics.step_down();
            election.win(readiness, liveness).await;
            tracing::info!("leading");
            metrics.leader.with_label_values(NO_LABELS).set(1.0);
            // First, so that after a pause the lost lease is noticed before anything is decided.
            tokio::select! {
                biased;
                () = election.hold() => tracing::warn!("no longer the leader"),
                () = manager.lead() => {}
            }
        }
    };
    tokio::select! {
        () = stop => {}
        () = lead_whenever_possible => {}
    }
    election.resign().await;
    Ok(Outcome::Done)
}

impl Manager {
    async fn lead(&self) {
        let cache = Rc::new(Cache::default());
        let changed = Rc::new(Notify::new());
        let writer =
            Writer::new(self.client.clone(), cache.clone(), self.metrics.clone(), changed.clone());
        tokio::join!(writer.run(), self.make_passes(&cache, &writer, changed));
    }

    async fn make_passes(&self, cache: &Cache, writer: &Writer, changed: Rc<Notify>) {
        let mut watches = Watches::new(self.client.clone(), changed.clone());
        let mut reconcilers = Reconcilers::new(self.client.clone());
        let mut pacing = Pacing::new(Instant::now());
        loop {
            watches.follow(cache, &self.options);
            let started = Instant::now();
            let intents = reconcilers.pass(
                cache,
                &self.options,
                &self.metrics,
                Batch::new(&writer.queue(), started),
                Timestamp::now(),
            );
            let next_retry = writer.submit(intents);
            let ended = Instant::now();
            if cache.is_fresh() {
                self.metrics
                    .pass_seconds
                    .with_label_values(NO_LABELS)
                    .observe((ended - started).as_secs_f64());
            }
            self.readiness.send_replace(cache.awaited());
            self.liveness.renew();

            let tick = started + TICK;
            drop(
                timeout_at(next_retry.map_or(tick, |at| at.min(tick)).into(), changed.notified())
                    .await,
            );
            let next = pacing.next_pass(started, ended);
            if next.if_busy > Instant::now() {
                sleep_until(next.if_idle.into()).await;
                drop(timeout_at(next.if_busy.into(), writer.until_idle()).await);
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}
