//! One day's record of GPU time, as it is stored.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use lattice_common::duration::between;
use serde::{Deserialize, Serialize};

/// The records of so many days are kept, and then their ConfigMaps are used again.
const KEPT_DAYS: i64 = 401;
pub(super) const DAY_MILLIS: i64 = 86_400_000;
/// Past so many rows, new ones lose their namespace and user, and past twice as many their queue.
const MOST_NAMED_ROWS: usize = 750;
const OTHERS: &str = "(others)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Starting,
    Idle,
    Reserved,
    Unhealthy,
    InRepair,
    LostToFaults,
    LostToPreemption,
    /// No controller was there to see.
    Unrecorded,
}

lattice_common::display_as_serialized!(State);

/// Who held GPUs. What is not known is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// With no account, nobody held them.
pub(super) type Key = (State, Option<Account>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    /// Thousandths of a GPU, times milliseconds.
    pub(super) total: i64,
    /// Thousandths of a GPU at the end of the record.
    pub(super) rate: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Day {
    /// Days since 1970, in UTC.
    pub(super) number: i64,
    pub(super) until: Timestamp,
    pub(super) rows: BTreeMap<Key, Amount>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    day: i64,
    until: Timestamp,
    rows: Vec<(State, Option<Account>, i64, i64)>,
}

impl From<Stored> for Day {
    fn from(Stored { day, until, rows }: Stored) -> Self {
        let row = |(state, account, total, rate)| ((state, account), Amount { total, rate });
        Self { number: day, until, rows: rows.into_iter().map(row).collect() }
    }
}

impl From<Day> for Stored {
    fn from(Day { number, until, rows }: Day) -> Self {
        let row = |((state, account), Amount { total, rate })| (state, account, total, rate);
        Self { day: number, until, rows: rows.into_iter().map(row).collect() }
    }
}

pub(super) fn day_of(time: Timestamp) -> i64 {
    time.as_millisecond().div_euclid(DAY_MILLIS)
}

impl Day {
    /// It marks the records' ConfigMaps.
    pub const LABEL: &str = "lattice.dev/usage";
    pub(crate) const KEY: &str = "usage.json";
    /// A record is written when a rate changes, and at least this often.
    pub(crate) const REFRESH: Duration = Duration::from_mins(1);

    pub(super) fn new(number: i64) -> Self {
        let mut day = Self { number, until: Timestamp::UNIX_EPOCH, rows: BTreeMap::new() };
        day.until = day.start();
        day
    }

    pub(crate) fn config_map_name(number: i64) -> String {
        format!("lattice-usage-{}", number.rem_euclid(KEPT_DAYS))
    }

    pub(crate) fn metadata(&self) -> ObjectMeta {
        let labels = [(Self::LABEL.to_owned(), "true".to_owned())];
        let name = Self::config_map_name(self.number);
        ObjectMeta { name: Some(name), labels: Some(labels.into()), ..ObjectMeta::default() }
    }

    pub fn read(stored: &ConfigMap) -> serde_json::Result<Self> {
        serde_json::from_str(
            stored.data.as_ref().and_then(|data| data.get(Self::KEY)).map_or("", String::as_str),
        )
    }

    pub fn start(&self) -> Timestamp {
        Timestamp::from_millisecond(self.number.saturating_mul(DAY_MILLIS))
            .unwrap_or(Timestamp::MAX)
    }

    /// The end of what it accounts for, with its rates carried on for as long as they can be trusted.
    pub fn end(&self, now: Timestamp) -> Timestamp {
        let is_running = self.rows.values().any(|amount| amount.rate > 0);
        let is_fresh = between(self.until, now) < Self::REFRESH * 2;
        if is_running && is_fresh { now.max(self.until) } else { self.until }
    }

    /// GPU-hours up to `end`.
    #[allow(clippy::cast_precision_loss, reason = "fifteen digits are enough")]
    pub fn hours(&self, end: Timestamp) -> impl Iterator<Item = (State, Option<&Account>, f64)> {
        let more = (end.as_millisecond() - self.until.as_millisecond()).max(0) as f64;
        self.rows.iter().map(move |((state, account), Amount { total, rate })| {
            (*state, account.as_ref(), (*total as f64 + *rate as f64 * more) / 3.6e9)
        })
    }

    pub(super) fn row(&mut self, key: &Key) -> &mut Amount {
        let mut key = key.clone();
        if let Some(account) = &key.1
            && self.rows.len() >= MOST_NAMED_ROWS
            && !self.rows.contains_key(&key)
        {
            let others = || Some(OTHERS.to_owned());
            key.1 =
                Some(Account { queue: account.queue.clone(), namespace: others(), user: others() });
            if self.rows.len() >= 2 * MOST_NAMED_ROWS && !self.rows.contains_key(&key) {
                key.1 = Some(Account { queue: others(), namespace: others(), user: others() });
            }
        }
        self.rows.entry(key).or_default()
    }
}
