//! What the agent and the controller share as long-running programs: logs, probes and a clean stop.

use std::{
    io::{self, IsTerminal},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, clap::Args)]
pub struct Logging {
    /// The least important messages to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "LATTICE_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: tracing::Level,
    #[arg(
        long,
        global = true,
        env = "LATTICE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

impl Logging {
    pub fn start(&self) {
        use tracing_subscriber::{
            Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt,
        };
        // Libraries log each failed request; we log what it means, once.
        let ours = Targets::new().with_target("lattice", self.log_level);
        let filter = if self.log_level > tracing::Level::INFO {
            ours.with_default(tracing::Level::WARN)
        } else {
            ours
        };
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let layer = match self.log_format {
            LogFormat::Text if io::stderr().is_terminal() => layer.without_time().boxed(),
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
    }
}

/// What `/readyz` answers: nothing awaited means ready.
pub type Readiness = watch::Sender<Option<String>>;
pub type Awaiting = Readiness;

/// What `/healthz` answers: a loop is alive while it keeps renewing this.
#[derive(Debug, Clone)]
pub struct Liveness {
    renewed: watch::Sender<Instant>,
    limit: Duration,
}

impl Liveness {
    pub fn new(limit: Duration) -> Self {
        Self { renewed: watch::Sender::new(Instant::now()), limit }
    }

    pub fn renew(&self) {
        self.renewed.send_replace(Instant::now());
    }
}

fn health(liveness: Option<&Liveness>, now: Instant) -> (StatusCode, String) {
    match liveness.filter(|found| now.duration_since(*found.renewed.borrow()) > found.limit) {
        Some(Liveness { limit, .. }) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the main loop has not turned for {limit:?}\n"),
        ),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}

struct Probes {
    registry: Registry,
    awaiting: watch::Receiver<Option<String>>,
    liveness: Option<Liveness>,
}

#[derive(Debug, Clone, clap::Args)]
pub struct Endpoint {
    /// Serve /metrics, /healthz and /readyz while running; 0 picks a free port
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// The address to serve them on [default: all]
    #[arg(long, value_name = "IP", requires = "metrics_port")]
    metrics_address: Option<IpAddr>,
}

impl Endpoint {
    /// Serves in the background, if a port was given.
    pub async fn serve(&self, registry: Registry, readiness: &Readiness) -> io::Result<()> {
        self.serve_with(registry, readiness, None).await
    }

    pub async fn serve_with(
        &self,
        registry: Registry,
        readiness: &Readiness,
        liveness: Option<Liveness>,
    ) -> io::Result<()> {
        let Some(port) = self.metrics_port else { return Ok(()) };
        let candidates: Vec<SocketAddr> = match self.metrics_address {
            Some(address) => vec![(address, port).into()],
            None => {
                vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
            }
        };
        let listener = TcpListener::bind(candidates.as_slice()).await.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot serve metrics on port {port}: {error}"))
        })?;
        serve_on(listener, Probes { registry, awaiting: readiness.subscribe(), liveness })
    }
}

fn serve_on(listener: TcpListener, probes: Probes) -> io::Result<()> {
    let address = listener.local_addr()?;
    tracing::info!(%address, "serving metrics");
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(Arc::new(probes));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    match TextEncoder::new().encode_to_string(&probes.registry.gather()) {
        Ok(text) => Ok(([("content-type", TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

async fn liveness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    health(probes.liveness.as_ref(), Instant::now())
}

async fn readiness(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    match &*probes.awaiting.borrow() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n")),
    }
}

/// Resolves on SIGTERM or SIGINT. The handlers are in place when this returns.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_stops_turning_is_unhealthy() {
        let liveness = Liveness::new(Duration::from_mins(1));
        let after =
            |seconds| health(Some(&liveness), Instant::now() + Duration::from_secs(seconds)).0;
        assert_eq!([after(0), after(61)], [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE]);
    }
}
