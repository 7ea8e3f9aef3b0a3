//! One term as the leader: changes are gathered, and each batch gets one pass.

use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use lattice_common::{cluster::ClusterError, daemon::Awaiting, metrics::NO_LABELS};
use tokio::time::{Instant, sleep};

use crate::{
    Options,
    children::Children,
    context::Context,
    drift::Drift,
    jobs::Jobs,
    mesh::Breaches,
    metrics::Metrics,
    models::Models,
    nodes::{Fleet, Nodes},
    platform::Settings,
    recipes::Recipes,
    roster::Roster,
    services::Services,
    storage::Storage,
    world::Watches,
};

/// Expiry, timeouts, schedules and retries are all noticed on this tick.
const TICK: Duration = Duration::from_secs(1);

/// A pass costs time for each unfinished job and each node, and one for every single change would
/// take a whole core. So changes are gathered for this long from the start of one pass to the next.
fn gathering(roster: &Roster, fleet: &Fleet) -> Duration {
    let micros = 10 * (roster.waiting().len() + roster.started().len()) + 80 * fleet.nodes.len();
    Duration::from_micros(micros as u64).min(TICK / 2)
}

pub(crate) async fn serve(
    client: &Client,
    options: &Options,
    metrics: &Metrics,
    awaiting: &Awaiting,
) {
    loop {
        metrics.leader.with_label_values(NO_LABELS).set(1.0);
        let Err(error) = from_scratch(client, options, metrics, awaiting).await;
        tracing::warn!(%error, "an admission may or may not have been stored; reading everything again");
        sleep(TICK).await;
    }
}

async fn from_scratch(
    client: &Client,
    options: &Options,
    metrics: &Metrics,
    awaiting: &Awaiting,
) -> Result<std::convert::Infallible, ClusterError> {
    let mut watches = Watches::start(client, &options.namespace);
    let (mut nodes, mut settings, mut drift) =
        (Nodes::default(), Settings::default(), Drift::default());
    let (mut jobs, mut services, children) =
        (Jobs::default(), Services::default(), Children::default());
    let (mut recipes, mut models, mut storage) =
        (Recipes::default(), Models::default(), Storage::default());
    let mut breaches = Breaches::default();
    let mut roster = Roster::default();
    loop {
        watches.follow_add_ons(options.admission);
        let world = watches.world();
        let (awaited, mut next_pass) = (world.awaited(), Instant::now());
        if awaited.is_none() {
            let (started, now) = (Instant::now(), Timestamp::now());
            let context = &Context { client, options, world: &world, metrics, now };
            roster.catch_up(context);
            let in_force = recipes.pass(context).await;
            let fleet = nodes.survey(context, &in_force);
            models.pass(context, &fleet, &roster).await;
            let attachments = storage.pass(context, &fleet, &roster).await;
            let scene = settings.pass(context, &roster, &models.catalogue, attachments).await;
            breaches.find(&world, now);
            jobs.pass(context, &fleet, &scene, &children, &breaches, &mut roster).await?;
            roster.export(context);
            services.pass(context, &scene, &children, &breaches).await;
            nodes.pass(context, &fleet).await;
            drift.pass(context, &fleet, &in_force).await;
            metrics
                .pass_seconds
                .with_label_values(NO_LABELS)
                .observe(started.elapsed().as_secs_f64());
            next_pass = started + gathering(&roster, &fleet);
        }
        awaiting.send_replace(awaited);
        watches.changes(next_pass, TICK).await;
    }
}
