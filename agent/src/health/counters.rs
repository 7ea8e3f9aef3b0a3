//! Error counters, which are a fault when they rise and not for what they once counted.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::between;
use serde::{Deserialize, Serialize};

/// A counter that has been quiet for this long is no fault any more.
const QUIET: Duration = Duration::from_hours(1);
pub(super) const CLEARED_BY: &str =
    "an hour without such errors, a reboot, or `lattice node accept-hardware`";

/// So many in so much time are still normal.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit(pub(super) u32, pub(super) Duration);

pub(super) const ANY_RISE: Limit = Limit(0, Duration::from_secs(1));

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Counter {
    value: u64,
    /// The errors that the limit has yet to make up for.
    surplus: f64,
    passed_its_limit: Option<Timestamp>,
}

/// Of one boot, by device and name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counters(BTreeMap<String, Counter>);

/// When counters are read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sampling {
    pub(super) now: Timestamp,
    pub(super) since_last: Duration,
    /// Links go down and count errors while they are first trained.
    pub(super) is_booting: bool,
}

impl Counters {
    pub(super) fn sample(
        &mut self,
        device: &str,
        name: &str,
        value: u64,
        limit: Limit,
        at: Sampling,
    ) {
        let counter = self
            .0
            .entry(format!("{device} {name}"))
            .or_insert(Counter { value, ..Counter::default() });
        // One that has fallen was reset.
        let rise = value.saturating_sub(std::mem::replace(&mut counter.value, value));
        if at.is_booting {
            return;
        }
        let Limit(most, time) = limit;
        let allowed = f64::from(most) * at.since_last.div_duration_f64(time);
        let surplus =
            counter.surplus + f64::from(u32::try_from(rise).unwrap_or(u32::MAX)) - allowed;
        if rise > 0 && surplus > most.into() {
            counter.passed_its_limit = Some(at.now);
        }
        counter.surplus = surplus.clamp(0.0, most.into());
    }

    pub(super) fn forget(&mut self, device: &str, name: &str) {
        self.0.remove(&format!("{device} {name}"));
    }

    pub(super) fn is_rising(&self, device: &str, name: &str, now: Timestamp) -> bool {
        let passed =
            self.0.get(&format!("{device} {name}")).and_then(|counter| counter.passed_its_limit);
        passed.is_some_and(|at| between(at, now) < QUIET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is a fault after each sample, which has its minute and its value.
    fn faults(limit: Limit, samples: &[(i64, u64)]) -> Vec<bool> {
        let (mut counters, mut last) = (Counters::default(), Timestamp::UNIX_EPOCH);
        let sample = |&(minute, value): &(i64, u64)| {
            let now = Timestamp::from_second(minute * 60).unwrap();
            let since_last = between(std::mem::replace(&mut last, now), now);
            counters.sample(
                "d",
                "n",
                value,
                limit,
                Sampling { now, since_last, is_booting: false },
            );
            counters.is_rising("d", "n", now)
        };
        samples.iter().map(sample).collect()
    }

    #[test]
    fn only_a_rise_past_the_limit_is_a_fault_and_a_quiet_hour_ends_it() {
        assert_eq!(
            faults(ANY_RISE, &[(0, 9), (1, 0), (2, 1), (61, 1), (62, 1)]),
            [false, false, true, true, false]
        );
        let hourly = Limit(120, Duration::from_hours(1));
        assert_eq!(faults(hourly, &[(0, 0), (1, 100), (61, 200), (1500, 2000)]), [false; 4]);
        assert_eq!(faults(hourly, &[(0, 0), (1, 100), (2, 200)]), [false, false, true]);
    }
}
