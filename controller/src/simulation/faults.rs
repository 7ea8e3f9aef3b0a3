//! A fleet's record of faults: when each node went out, and when it came back.

use std::collections::HashMap;

use anyhow::{Context, anyhow, ensure};
use lattice_common::document::to_text;
use serde::Deserialize;

const LAST_DAY: f64 = 90_000.0;

#[derive(Deserialize)]
struct Event {
    node_id: String,
    /// In days.
    event_time: f64,
    event_type: Kind,
}

#[derive(Deserialize, PartialEq)]
enum Kind {
    #[serde(rename = "fault_start")]
    Start,
    #[serde(rename = "fault_end")]
    End,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub(super) second: i64,
    /// Nodes are numbered as they first appear.
    pub(super) node: usize,
    pub(super) starts: bool,
}

#[derive(Debug, Default)]
pub struct Faults {
    /// In the order of their times.
    pub(super) changes: Vec<Change>,
    pub nodes: usize,
}

impl Faults {
    pub fn parse(origin: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let text = to_text(bytes).map_err(|(line, why)| anyhow!("{origin}:{line}: {why}"))?;
        let events: Vec<Event> = serde_json::from_str(&text).with_context(|| {
            format!("{origin} is not a list of events with node_id, event_time and event_type")
        })?;
        let (mut numbers, mut changes) = (HashMap::new(), Vec::new());
        for (index, Event { node_id, event_time, event_type }) in events.into_iter().enumerate() {
            ensure!(
                (0.0..=LAST_DAY).contains(&event_time),
                "{origin}: [{index}].event_time: {event_time} is not a number of days from 0 to {LAST_DAY}"
            );
            let next = numbers.len();
            #[allow(clippy::cast_possible_truncation, reason = "the range is checked")]
            changes.push(Change {
                second: (event_time * 86_400.0).round() as i64,
                node: *numbers.entry(node_id).or_insert(next),
                starts: event_type == Kind::Start,
            });
        }
        changes.sort_by_key(|change| change.second);
        Ok(Self { changes, nodes: numbers.len() })
    }
}
