//! The roster: which nodes pass models to each other, which versions, and each one's seed.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{ModelReport, PieceHashes},
    duration::between,
    model::{
        ListedModel,
        peers::{self, Peer, Roster, Seed},
    },
};
use serde_json::json;

use super::{certificate, records::Records};
use crate::{
    fleet::{Fleet, FleetNode},
    models::{
        progress,
        seeds::{self, Term},
    },
    reconcile::{Context, context::named},
};

/// Every peer is sent each change of the roster, so a fleet of N sees newcomers every N / this seconds.
const PEERS_A_SECOND: u64 = 50;

#[derive(Default)]
pub(super) struct Peers {
    pub(super) roster: Roster,
    members_at: Option<Timestamp>,
    /// By version.
    terms: BTreeMap<String, Term>,
}

/// `levels` are the labels of the topology, widest first.
fn peer(node: &FleetNode, levels: &[String]) -> Option<Peer> {
    let report = node.member().current_report(&node.standing)?;
    let mut address: SocketAddr = report.cache.as_ref()?.peer_address.as_ref()?.parse().ok()?;
    if address.ip().is_unspecified() {
        let addresses = node.node.status.as_ref()?.addresses.as_ref()?;
        let internal = addresses.iter().find(|found| found.type_ == "InternalIP")?;
        address.set_ip(internal.address.parse().ok()?);
    }
    let domains: Vec<_> = levels.iter().filter_map(|key| node.node.labels().get(key)).collect();
    // Racks of different blocks may share a name. A digest keeps the roster small.
    let rack =
        (!domains.is_empty()).then(|| lattice_common::text::digest(&json!(domains).to_string(), 3));
    Some(Peer { node: node.name().to_owned(), address, rack: rack.unwrap_or_default() })
}

impl Peers {
    pub(super) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        levels: &[String],
        listed: &[ListedModel],
        records: &mut Records,
        most_seeds: usize,
    ) {
        let (now, stored) = (context.now, context.own_config_map(peers::NAME));
        if self.members_at.is_none() {
            let earlier = stored.as_ref().and_then(|map| Roster::in_config_map(map));
            for (version, seed) in earlier.unwrap_or_default().seeds {
                self.terms.insert(version, Term::adopted(&seed.node, now));
            }
        }
        let gap = Duration::from_secs(self.roster.peers.len() as u64 / PEERS_A_SECOND);
        if self.members_at.is_none_or(|at| between(at, now) >= gap) {
            self.roster.peers = fleet.nodes.iter().filter_map(|node| peer(node, levels)).collect();
            self.members_at = Some(now);
        }
        if self.roster.peers.is_empty() && stored.is_none() {
            return;
        }
        self.roster.secret_version = certificate::ensure(context);
        self.choose_seeds(fleet, listed, records, most_seeds, now);
        context.publish(named(peers::NAME), Roster::KEY, json!(self.roster).to_string());
    }

    fn choose_seeds(
        &mut self,
        fleet: &Fleet,
        listed: &[ListedModel],
        records: &mut Records,
        most_seeds: usize,
        now: Timestamp,
    ) {
        let mut earlier = std::mem::take(&mut self.terms);
        self.roster.shared.clear();
        self.roster.seeds.clear();
        for version in listed.iter().map(|model| model.pin.version()) {
            let entry = records.by_version.get_mut(&version).filter(|entry| entry.can_be_shared);
            let Some(entry) = entry else { continue };
            self.roster.shared.insert(version.clone());
            let reports = progress::of_version(fleet, Some(&version));
            let reports: Vec<_> = reports.filter(|(node, _)| self.has(node)).collect();
            let (term, pieces) = (earlier.remove(&version), entry.pieces);
            let of_seed = reports
                .iter()
                .find(|(node, _)| term.as_ref().is_some_and(|term| term.node == *node));
            if let Some(seeding) = of_seed.and_then(|(_, report)| report.seeding.as_ref()) {
                entry.change_hashes(|known| seeds::merge(known, &seeding.pieces, pieces));
            }
            let epoch = entry.hashes().epoch;
            let refuter = reports.iter().find(|(_, report)| report.refuted_epoch == Some(epoch));
            if let Some((node, _)) = refuter {
                tracing::warn!(version, node, "its piece hashes are wrong; taking them anew");
                entry.change_hashes(|known| {
                    *known = PieceHashes { epoch: epoch.wrapping_add(1), sha256: Vec::new() };
                    true
                });
            }
            let lacks_hashes = entry.hashes().known() < pieces;
            if pieces > 0
                && self.terms.len() < most_seeds
                && let Some(term) =
                    seeds::choose(term, refuter.is_some(), &reports, lacks_hashes, now)
            {
                let seed = Seed { node: term.node.clone(), epoch: entry.hashes().epoch };
                self.roster.seeds.insert(version.clone(), seed);
                self.terms.insert(version, term);
            }
        }
    }

    fn has(&self, node: &str) -> bool {
        self.roster.peers.binary_search_by(|peer| peer.node.as_str().cmp(node)).is_ok()
    }

    /// Whether the node would fetch this model from its source, given a turn.
    pub(super) fn leaves_to_source(&self, node: &FleetNode, model: &ModelReport) -> bool {
        let report = node.member().report.and_then(|report| report.cache.as_ref());
        model.needs_source
            || report.is_none_or(|cache| cache.peer_address.is_none())
            || !self.roster.shared.contains(&model.version)
    }

    /// The seeds that take a turn at a source.
    pub(super) fn fetching_seeds(&self, fleet: &Fleet) -> usize {
        let is_fetching = |(version, seed): &(&String, &Seed)| {
            progress::of_version(fleet, Some(version)).any(|(node, report)| {
                node == seed.node && report.state != lattice_common::api::ModelState::Ready
            })
        };
        self.roster.seeds.iter().filter(is_fetching).count()
    }
}
