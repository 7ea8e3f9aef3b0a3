//! Passing models between nodes.
//!
//! A `swarm` fetches one version piece by piece. Each of its `connection`s asks one of its
//! `neighbours` for what the `board` lacks, and that peer's `upload` sends what it has sent least.
//! One node, the `seed`, takes the pieces from the source and reports their hashes. Hashes reach the
//! others through the controller alone, never over the `wire`. `tls` keeps everyone else out.

mod board;
mod connection;
mod disk;
mod finish;
mod neighbours;
mod seed;
mod swarm;
mod tls;
mod upload;
mod wire;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use kube::{Api, Client};
use lattice_common::model::peers::{self, Roster, Seed};
pub(super) use seed::{OwnHashes, hash_blobs};
pub(super) use swarm::{Stop, Swarm};
use tokio::{net::TcpListener, sync::watch};

use super::store::Store;
use crate::cluster::follow_config_map;

/// This node's place among its peers.
pub(crate) struct Peering {
    node: String,
    pub(super) address: SocketAddr,
    pub(super) roster: watch::Receiver<Option<Roster>>,
    identity: watch::Receiver<Option<tls::Identity>>,
    uploads: Arc<upload::Uploads>,
}

pub(crate) struct Listen {
    pub(crate) address: SocketAddr,
    pub(crate) bytes_per_second: u64,
}

impl Peering {
    /// Serves in the background from now on.
    pub(crate) async fn start(
        listen: &Listen,
        client: &Client,
        namespace: &str,
        node: &str,
        store: &Store,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(listen.address)
            .await
            .with_context(|| format!("cannot listen for peers on {}", listen.address))?;
        let address = listener.local_addr()?;
        let ((rosters, roster), (identities, identity)) =
            (watch::channel(None), watch::channel(None));
        let config_maps = Api::namespaced(client.clone(), namespace);
        follow_config_map(config_maps, peers::NAME, Roster::in_config_map, rosters);
        let secrets = Api::namespaced(client.clone(), namespace);
        tokio::spawn(tls::follow(secrets, roster.clone(), identities));
        let uploads = Arc::new(upload::Uploads::new(store.clone(), listen.bytes_per_second));
        tokio::spawn(uploads.clone().serve(listener, identity.clone()));
        tracing::info!(%address, "serving peers");
        Ok(Self { node: node.to_owned(), address, roster, identity, uploads })
    }

    pub(super) fn shares(&self, version: &str) -> bool {
        self.roster.borrow().as_ref().is_some_and(|roster| roster.shared.contains(version))
    }

    /// The epoch for which this node is the version's seed.
    pub(super) fn seeds(&self, version: &str) -> Option<u32> {
        self.seed_of(version).filter(|seed| seed.node == self.node).map(|seed| seed.epoch)
    }

    fn seed_of(&self, version: &str) -> Option<Seed> {
        self.roster.borrow().as_ref()?.seeds.get(version).cloned()
    }

    pub(super) fn count(&self) -> usize {
        self.roster.borrow().as_ref().map_or(0, |roster| roster.peers.len())
    }
}
