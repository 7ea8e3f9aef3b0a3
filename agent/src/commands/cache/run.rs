//! `cache run`: the DaemonSet's loop.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Endpoint, Readiness, stop_signal},
    duration,
};

use super::Options;
use crate::cache::{
    follow::Follower,
    peers::{Listen, Peering},
    store::Store,
};

#[derive(Debug, clap::Args)]
pub(super) struct Run {
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// The controller's namespace
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    namespace: String,
    /// What --dir is on the host, so that a LatticeCluster with another path is reported
    #[arg(long, value_name = "DIR")]
    host_path: Option<PathBuf>,
    /// The rest between two slow readings of every file
    #[arg(long, default_value = "6h", value_name = "DURATION", value_parser = duration::parse)]
    scrub_interval: Duration,
    /// Serves this node's models to the cluster's other agents here, and fetches from them
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    peer_listen: Option<SocketAddr>,
    /// The most that it sends to all its peers in a second
    #[arg(long, default_value = "1Gi", value_name = "SIZE", value_parser = rate)]
    peer_upload_rate: u64,
    #[command(flatten)]
    endpoint: Endpoint,
    #[command(flatten)]
    connection: Connection,
}

/// Also takes an IPv6 address with no brackets, as the chart's `$(HOST_IP):PORT` gives it.
fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let parse = || {
        let (ip, port) = text.rsplit_once(':')?;
        Some(SocketAddr::new(ip.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?))
    };
    parse().ok_or_else(|| "expected an address and a port, such as 10.0.0.5:9412".to_owned())
}

fn rate(text: &str) -> Result<u64, String> {
    const LEAST: u64 = 1 << 20;
    let bytes = super::request::bytes(text).map_err(|error| error.to_string())?;
    if bytes < LEAST { Err("expected at least 1Mi".to_owned()) } else { Ok(bytes) }
}

impl Options {
    pub(super) async fn follow(&self, run: &Run) -> anyhow::Result<()> {
        let (stop, readiness) =
            (stop_signal()?, Readiness::new(Some("the controller's list of models".to_owned())));
        let (client, store) = (run.connection.client().await?, Store::create(&self.dir)?);
        let mut peering = None;
        if let Some(address) = run.peer_listen {
            let listen = Listen { address, bytes_per_second: run.peer_upload_rate };
            peering = Some(
                Peering::start(&listen, &client, &run.namespace, &run.node_name, &store).await?,
            );
        }
        let follower = Follower {
            client,
            peering,
            node: run.node_name.clone(),
            namespace: run.namespace.clone(),
            store,
            host_path: run.host_path.clone(),
            floor: self.min_free,
            connections: self.connections.into(),
            patience: self.patience(),
            scrub_interval: run.scrub_interval,
        };
        run.endpoint.serve(prometheus::Registry::new(), &readiness).await?;
        tokio::select! {
            () = stop => Ok(()),
            () = follower.run(&readiness) => Ok(()),
        }
    }
}
