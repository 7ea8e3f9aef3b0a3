//! Which nodes may download from the models' sources now.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::{ModelReport, ModelState},
    duration::{after, between},
};

/// A node that shows no progress for this long loses its slot, for as long again.
const IDLE: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(crate) struct DownloadSlots {
    /// When each node was given its slot, or when one that wasted it may have another.
    since: HashMap<String, Timestamp>,
}

impl DownloadSlots {
    /// Each node comes with the models that it would fetch from their sources.
    /// The `holders` keep their slots while they get on, and free ones go to the nodes that wait.
    pub(crate) fn assign<'a>(
        &mut self,
        nodes: impl Iterator<Item = (&'a str, Vec<&'a ModelReport>)>,
        holders: &[String],
        slots: usize,
        now: Timestamp,
    ) -> Vec<String> {
        let earlier = std::mem::take(&mut self.since);
        let (mut keeping, mut waiting) = (Vec::new(), Vec::new());
        for (name, models) in nodes {
            if !models
                .iter()
                .any(|model| matches!(model.state, ModelState::Waiting | ModelState::Fetching))
            {
                continue;
            }
            let name = name.to_owned();
            let since = earlier.get(&name).copied().unwrap_or(now);
            let progress = models.iter().filter_map(|model| model.last_progress.as_ref());
            let active = progress.map(|time| time.0).fold(since, Timestamp::max);
            if !holders.contains(&name) && since > now {
                self.since.insert(name, since);
            } else if !holders.contains(&name) {
                waiting.push((name, now));
            } else if between(active, now) < IDLE {
                keeping.push((name, active));
            } else {
                self.since.insert(name, after(now, IDLE));
            }
        }
        let granted: Vec<_> = keeping.into_iter().chain(waiting).take(slots).collect();
        let mut names: Vec<_> = granted.iter().map(|(name, _)| name.clone()).collect();
        self.since.extend(granted);
        names.sort_unstable();
        names
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json};

    #[test]
    fn a_node_that_makes_no_progress_gives_its_slot_up_and_sits_out() {
        let waiting: [ModelReport; 1] = from_json(
            json!([{"name": "m", "version": "v", "commit": "c", "state": "Waiting", "bytesDone": 0, "bytesTotal": 0}]),
        );
        let (mut slots, mut holders) = (DownloadSlots::default(), Vec::new());
        let history = [0, 119, 120, 130, 240].map(|second| {
            holders = slots.assign(
                ["a", "b"].map(|name| (name, vec![&waiting[0]])).into_iter(),
                &holders,
                1,
                at(second),
            );
            holders.concat()
        });
        assert_eq!(history, ["a", "a", "b", "b", "a"]);
    }
}
