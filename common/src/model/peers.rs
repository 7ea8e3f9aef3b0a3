//! The nodes that pass models to each other, and their two choices: whom to ask, and what to send.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

/// Of the ConfigMap with the roster, and of the Secret with the agents' certificate.
pub const NAME: &str = "lattice-peers";
/// The name in that certificate.
pub const SERVER_NAME: &str = "agent.lattice.dev";
/// The peers that a node fetches from at once.
pub const CONNECTIONS: usize = 6;
/// Those of them that stay in its rack where they can.
const NEAR_CONNECTIONS: usize = 4;
/// The pieces that a node sends at once.
pub const UPLOADS: usize = 4;
/// A node asks for the first so many pieces that it lacks, so files become whole in turn.
pub const WINDOW: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Roster {
    /// Changes with the Secret.
    pub secret_version: Option<String>,
    pub peers: Vec<Peer>,
    /// The versions that come from peers. Any other comes from its source.
    pub shared: BTreeSet<String>,
    /// By version, while some node fetches it.
    pub seeds: BTreeMap<String, Seed>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub node: String,
    pub address: SocketAddr,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rack: String,
}

/// The one node that takes a version's pieces from the source, and says what they hash to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub node: String,
    pub epoch: u32,
}

impl Roster {
    pub const KEY: &str = "peers.json";

    pub fn in_config_map(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(Self::KEY)?).ok()
    }
}

/// The peer for a node's connection of this number, by a `random` number. A few connections go
/// anywhere, which is how a piece reaches every rack in few steps.
pub fn choose<'a>(
    candidates: &[&'a Peer],
    rack: &str,
    connection: usize,
    random: usize,
) -> Option<&'a Peer> {
    let near: Vec<_> = candidates.iter().copied().filter(|peer| peer.rack == rack).collect();
    let pool = if connection < NEAR_CONNECTIONS && !near.is_empty() { &near } else { candidates };
    pool.get(random.checked_rem(pool.len())?).copied()
}

/// Of the wanted pieces that a node has, each with how often it has sent it, the few that it offers.
/// The rarest go first, so that a seed sends nothing twice while a piece has not left it. There are
/// several, since the asker may have begun some of them elsewhere.
pub fn offer(held: impl Iterator<Item = (usize, u32)>) -> Vec<usize> {
    let mut held: Vec<_> = held.collect();
    held.sort_unstable_by_key(|(piece, sent)| (*sent, *piece));
    held.into_iter().map(|(piece, _)| piece).take(2 * CONNECTIONS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_connections_stay_in_the_rack_and_some_leave_it() {
        let peers = ["a", "b", "b", "b"].map(|rack| Peer {
            node: String::new(),
            address: ([127, 0, 0, 1], 1).into(),
            rack: rack.to_owned(),
        });
        let racks = |own: &str| -> String {
            let candidates: Vec<_> = peers.iter().collect();
            let chosen = (0..CONNECTIONS).filter_map(|number| choose(&candidates, own, number, 1));
            chosen.map(|peer| peer.rack.as_str()).collect()
        };
        assert_eq!([racks("a"), racks("alone")], ["aaaabb", "bbbbbb"]);
        assert_eq!(choose(&[], "a", 0, 1), None);
    }

    #[test]
    fn what_was_sent_least_is_offered_first() {
        assert_eq!(offer([(0, 2), (1, 0), (5, 1), (7, 0)].into_iter()), [1, 7, 5, 0]);
    }
}
