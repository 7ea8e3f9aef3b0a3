//! Whose turn it is to fetch from the models' sources.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use lattice_common::{
    api::{ModelCache, ModelState},
    duration::{after, between},
};

use super::progress::reports;
use crate::nodes::Fleet;

/// A node that shows no progress for this long loses its turn, for as long again.
const IDLE_TURN: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct Turns {
    /// When each node was given its turn, or when one that wasted it may have another.
    turns: HashMap<String, Timestamp>,
}

impl Turns {
    /// Nodes keep their turn while they get on; free turns go to those that wait.
    pub(super) fn fetchers(
        &mut self,
        fleet: &Fleet,
        earlier: &[String],
        cache: &ModelCache,
        now: Timestamp,
    ) -> Vec<String> {
        let (mut kept, mut waiting, mut turns) = (Vec::new(), Vec::new(), HashMap::new());
        for (name, models) in fleet
            .nodes
            .iter()
            .filter_map(|known| Some((known.member().name().to_owned(), reports(known)?)))
        {
            if !models
                .iter()
                .any(|model| matches!(model.state, ModelState::Waiting | ModelState::Fetching))
            {
                continue;
            }
            let since = self.turns.get(&name).copied().unwrap_or(now);
            let active = models
                .iter()
                .filter_map(|model| model.last_progress.as_ref())
                .map(|time| time.0)
                .fold(since, Timestamp::max);
            match (earlier.contains(&name), between(active, now) < IDLE_TURN) {
                (true, true) => kept.push((name, active)),
                (true, false) => drop(turns.insert(name, after(now, IDLE_TURN))),
                (false, _) if since > now => drop(turns.insert(name, since)),
                (false, _) => waiting.push((name, now)),
            }
        }
        let granted: Vec<_> =
            kept.into_iter().chain(waiting).take(cache.max_concurrent_nodes as usize).collect();
        turns.extend(granted.iter().cloned());
        self.turns = turns;
        granted.into_iter().map(|(name, _)| name).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
