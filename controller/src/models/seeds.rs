//! Which node takes a version from its source for all its peers, and what it has hashed.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{ModelReport, ModelState, PieceHashes, Time},
    duration::{after, between},
    model::is_hex,
};

/// Three heartbeats.
const SILENT: Duration = Duration::from_secs(9);
/// For a new seed's first heartbeat. It grows with each seed that was tried, in case the API server is slow.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_mins(2);

/// One version's seed. Times are the controller's own, so a node's clock does not matter.
pub(crate) struct Term {
    pub(crate) node: String,
    had_it_whole: bool,
    /// The seeds before it.
    tried: Vec<String>,
    /// The last one, and when the next is overdue.
    heartbeat: (Option<u32>, Timestamp),
    progress: ((Option<Time>, usize), Timestamp),
}

fn heartbeat(report: &ModelReport) -> Option<u32> {
    report.seeding.as_ref().map(|seeding| seeding.heartbeat)
}

impl Term {
    /// For the seed that an earlier controller named.
    pub(crate) fn adopted(node: &str, now: Timestamp) -> Self {
        Self {
            node: node.to_owned(),
            had_it_whole: false,
            tried: Vec::new(),
            heartbeat: (None, after(now, SILENT)),
            progress: ((None, 0), now),
        }
    }

    fn new(node: &str, report: &ModelReport, tried: Vec<String>, now: Timestamp) -> Self {
        let limit = FIRST_ANSWER + Duration::from_secs(tried.len() as u64 / 2);
        Self {
            had_it_whole: report.state == ModelState::Ready,
            heartbeat: (heartbeat(report), after(now, limit.min(SILENT))),
            tried,
            ..Self::adopted(node, now)
        }
    }

    fn goes_on(&mut self, report: &ModelReport, lacks_hashes: bool, now: Timestamp) -> bool {
        let seeding = report.seeding.as_ref();
        if heartbeat(report) != self.heartbeat.0 {
            self.heartbeat = (heartbeat(report), after(now, SILENT));
        }
        let hashed = seeding.map_or(0, |seeding| seeding.pieces.known());
        let progress = (report.last_progress.clone(), hashed);
        if progress != self.progress.0 {
            self.progress = (progress, now);
        }
        let has_work = lacks_hashes || report.state != ModelState::Ready;
        now < self.heartbeat.1 && (!has_work || between(self.progress.1, now) < IDLE)
    }
}

fn may_seed(report: &ModelReport) -> bool {
    matches!(report.state, ModelState::Fetching | ModelState::Ready) && !report.needs_source
}

/// There is a seed for as long as some peer fetches. One that has the version is best, since it needs
/// no source; if it does not get on, one that lacks it is tried. Of those, the one that has come
/// furthest is the least likely to have died with the last seed.
pub(crate) fn choose(
    mut term: Option<Term>,
    must_change: bool,
    peers: &[(&str, &ModelReport)],
    lacks_hashes: bool,
    now: Timestamp,
) -> Option<Term> {
    let is_fetching = |report: &ModelReport| report.state != ModelState::Ready && may_seed(report);
    if !peers.iter().any(|(_, report)| is_fetching(report) || report.needs_source) {
        return None;
    }
    let stays = |term: &mut Term| {
        let report = peers.iter().find(|(node, _)| *node == term.node).map(|(_, report)| report);
        report.is_some_and(|report| may_seed(report) && term.goes_on(report, lacks_hashes, now))
    };
    if !must_change && term.as_mut().is_some_and(stays) {
        return term;
    }
    let wants_whole = term.as_ref().is_none_or(|old| !old.had_it_whole);
    let mut tried = term.map(|old| [old.tried, vec![old.node]].concat()).unwrap_or_default();
    let turns: HashMap<_, _> = tried.iter().map(String::as_str).zip(0..).collect();
    let able = peers.iter().filter(|(_, report)| may_seed(report));
    let (node, report) = able.min_by_key(|(node, report)| {
        let is_whole = report.state == ModelState::Ready;
        (turns.get(node).copied(), is_whole != wants_whole, Reverse(report.bytes_done))
    })?;
    tried.retain(|name| name != node);
    Some(Term::new(node, report, tried, now))
}

/// Takes in the seed's new hashes. A hash that is known already stays. Returns whether any was new.
pub(crate) fn merge(known: &mut PieceHashes, reported: &PieceHashes, pieces: usize) -> bool {
    let before = known.known();
    if reported.epoch == known.epoch {
        for (piece, hash) in reported.sha256.iter().enumerate().take(pieces) {
            if known.get(piece).is_none() && is_hex(hash, 64) {
                known.set(piece, hash.clone());
            }
        }
    }
    known.known() > before
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json};

    /// Each step is a second, and the state and heartbeat of nodes a, b and c. Returns each step's seed.
    fn seeds(steps: &[(i64, [(&str, u32); 3])]) -> String {
        let mut term = None;
        let mut step = |(second, nodes): &(i64, [(&str, u32); 3])| {
            let reports = nodes.map(|(state, heartbeat)| {
                from_json::<ModelReport>(
                    json!({"name": "m", "version": "v", "commit": "c", "state": state,
                    "bytesDone": 0, "bytesTotal": 0, "seeding": {"heartbeat": heartbeat}}),
                )
            });
            let peers: Vec<_> = ["a", "b", "c"].into_iter().zip(&reports).collect();
            term = choose(term.take(), false, &peers, true, at(*second));
            term.as_ref().map_or("-".to_owned(), |term| term.node.clone())
        };
        steps.iter().map(&mut step).collect()
    }

    #[test]
    fn a_seed_that_falls_silent_fails_or_does_not_get_on_is_replaced() {
        let [fetching, failed, ready] = ["Fetching", "Failed", "Ready"].map(|state| (state, 0));
        let all = [fetching; 3];
        assert_eq!(seeds(&[0, 2, 3, 6, 10].map(|second| (second, all))), "aabca");
        let answered = [("Fetching", 1), fetching, fetching];
        assert_eq!(seeds(&[(0, all), (1, answered), (9, answered), (10, answered)]), "aaab");
        assert_eq!(seeds(&[(0, all), (1, [failed, fetching, fetching]), (2, [ready; 3])]), "ab-");
        let beating = |second: u32| (second.into(), [("Fetching", second), fetching, fetching]);
        assert_eq!(seeds(&[0, 60, 119, 120].map(beating)), "aaab");
        let one_has_it = [fetching, fetching, ready];
        assert_eq!(seeds(&[0, 2, 3].map(|second| (second, one_has_it))), "cca");
    }

    #[test]
    fn only_new_and_well_formed_hashes_of_this_epoch_are_taken() {
        let hashes = |epoch, letters: &[&str]| PieceHashes {
            epoch,
            sha256: letters.iter().map(|letter| letter.repeat(64)).collect(),
        };
        let mut known = hashes(1, &["a"]);
        assert!(!merge(&mut known, &hashes(0, &["b", "b"]), 3));
        assert!(merge(&mut known, &hashes(1, &["b", "?", "c", "d"]), 3));
        assert_eq!(known, hashes(1, &["a", "", "c"]));
    }
}
