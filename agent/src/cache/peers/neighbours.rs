//! What one fetch has learnt of its peers: which are in use, which have failed, and how fast they are.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use lattice_common::model::peers::{self, Peer};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A piece may take this many times as long as is usual, and at least `LEAST_LIMIT`.
const SLOW_FACTOR: u32 = 8;
const LEAST_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Neighbours {
    /// By the connection's number.
    in_use: HashMap<usize, String>,
    /// Failures not yet made up for, and until when the peer is left alone.
    strikes: HashMap<String, (u32, Instant)>,
    wrong_pieces: HashSet<(String, usize)>,
    /// A moving mean over whole pieces.
    usual_time: Option<Duration>,
}

impl Neighbours {
    /// Two connections share a peer only when there is no other.
    pub(super) fn choose(
        &mut self,
        roster: &[Peer],
        own_node: &str,
        connection: usize,
        now: Instant,
    ) -> Option<Peer> {
        let rack = roster.iter().find(|peer| peer.node == own_node).map_or("", |own| &own.rack);
        let is_resting = |node| self.strikes.get(node).is_some_and(|(_, until)| *until > now);
        let (busy, free): (Vec<_>, Vec<_>) = roster
            .iter()
            .filter(|peer| peer.node != own_node && !is_resting(&peer.node))
            .partition(|peer| self.in_use.values().any(|node| *node == peer.node));
        let candidates = if free.is_empty() { busy } else { free };
        self.in_use.remove(&connection);
        let chosen = peers::choose(&candidates, rack, connection, fastrand::usize(..))?;
        self.in_use.insert(connection, chosen.node.clone());
        Some(chosen.clone())
    }

    pub(super) fn failed(&mut self, node: &str, now: Instant) {
        let (strikes, until) = self.strikes.entry(node.to_owned()).or_insert((0, now));
        *until = now + (FIRST_PAUSE * (1 << (*strikes).min(8))).min(LONGEST_PAUSE);
        *strikes += 1;
    }

    pub(super) fn succeeded(&mut self, node: &str) {
        if let Some((strikes, _)) = self.strikes.get_mut(node) {
            *strikes = strikes.saturating_sub(1);
        }
    }

    /// Its other pieces may be sound, and it may be their only holder.
    pub(super) fn sent_wrong(&mut self, node: &str, piece: usize) {
        self.wrong_pieces.insert((node.to_owned(), piece));
    }

    pub(super) fn may_send(&self, node: &str, piece: usize) -> bool {
        !self.wrong_pieces.contains(&(node.to_owned(), piece))
    }

    /// A piece that was given up counts too, so that the limit grows when every peer slows down.
    pub(super) fn took(&mut self, time: Duration) {
        self.usual_time = Some(self.usual_time.map_or(time, |usual| (usual * 7 + time) / 8));
    }

    pub(super) fn time_limit(&self) -> Option<Duration> {
        self.usual_time.map(|usual| (usual * SLOW_FACTOR).max(LEAST_LIMIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_fails_rests_for_longer_each_time_and_others_are_asked() {
        let roster = ["self", "a", "b"].map(|node| Peer {
            node: node.to_owned(),
            address: ([127, 0, 0, 1], 1).into(),
            rack: String::new(),
        });
        let (start, neighbours) = (Instant::now(), &mut Neighbours::default());
        let asked = |neighbours: &mut Neighbours, millis| {
            neighbours.in_use.clear();
            let now = start + Duration::from_millis(millis);
            let mut nodes = [0, 1].map(|number| neighbours.choose(&roster, "self", number, now));
            nodes.sort_by_key(|peer| peer.clone().map(|peer| peer.node));
            nodes.into_iter().flatten().map(|peer| peer.node).collect::<String>()
        };
        neighbours.failed("a", start);
        assert_eq!([asked(neighbours, 249), asked(neighbours, 250)], ["bb", "ab"]);
        neighbours.failed("a", start);
        assert_eq!([asked(neighbours, 499), asked(neighbours, 500)], ["bb", "ab"]);
    }

    #[test]
    fn slow_is_measured_against_the_others_and_eases_when_all_are_slow() {
        let mut neighbours = Neighbours::default();
        assert_eq!(neighbours.time_limit(), None);
        neighbours.took(Duration::from_secs(2));
        assert_eq!(neighbours.time_limit(), Some(Duration::from_secs(16)));
        neighbours.took(Duration::from_secs(16));
        assert_eq!(neighbours.time_limit(), Some(Duration::from_secs(30)));
    }
}
