//! `cache run`: the DaemonSet's loop.

use std::{path::PathBuf, time::Duration};

use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Endpoint, Readiness, stop_signal},
    duration,
};

use super::Options;
use crate::cache::{follow::Follower, store::Store};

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
    #[command(flatten)]
    endpoint: Endpoint,
    #[command(flatten)]
    connection: Connection,
}

impl Options {
    pub(super) async fn follow(&self, run: &Run) -> anyhow::Result<()> {
        let (stop, readiness) =
            (stop_signal()?, Readiness::new(Some("the controller's list of models".to_owned())));
        let follower = Follower {
            client: run.connection.client().await?,
            node: run.node_name.clone(),
            namespace: run.namespace.clone(),
            store: Store::create(&self.dir)?,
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
