//! The meter across midnight, failovers and outages.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Account, Census, Day, Meter, State, census::Run};
use crate::testing::{at, from_json};

const DAY: i64 = 86_400;

/// A meter, and what it has stored.
#[derive(Default)]
struct Books {
    meter: Meter,
    stored: BTreeMap<String, Day>,
}

/// Eight GPUs, of which a job has held six since then.
fn census(running_since: Option<i64>, saved: i64) -> Census {
    let mut census = Census::default();
    census.add((State::Idle, None), None, if running_since.is_some() { 2000 } else { 8000 });
    if let Some(since) = running_since {
        let account = Account::default();
        census.add((State::Running, Some(account.clone())), Some(at(since)), 6000);
        let (namespace, name) = Default::default();
        let run = Run {
            namespace,
            name,
            attempt: 1,
            account,
            milli: 6000,
            unsaved_since: at(saved.max(since)),
        };
        census.runs.insert("job".to_owned(), run);
    }
    census
}

impl Books {
    /// A job that no longer runs has ended for this `reason`.
    fn advance(&mut self, second: i64, census: Census, reason: &str) {
        let status =
            json!({"attempts": 1, "lastEnding": {"reason": reason, "message": "", "time": at(0)}});
        let stored = |number| self.stored.get(&Day::config_map_name(number)).cloned();
        self.meter.advance(census, at(second), &stored, |_, _, _| Some(from_json(status.clone())));
    }

    fn store(&mut self) {
        for (number, day) in std::mem::take(&mut self.meter.open) {
            self.stored.insert(Day::config_map_name(number), from_json(json!(day)));
        }
    }

    fn fail_over(&mut self) {
        self.meter = Meter::resume(self.stored.values().cloned());
    }

    fn gpu_seconds(&mut self) -> String {
        self.store();
        let mut sums: BTreeMap<_, i64> = BTreeMap::new();
        for ((state, _), amount) in self.stored.values().flat_map(|day| &day.rows) {
            *sums.entry(*state).or_default() += amount.total;
        }
        let spent = sums.iter().filter(|(_, total)| **total != 0);
        spent
            .map(|(state, total)| format!("{state} {}", total / 1_000_000))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

#[test]
fn a_new_leader_counts_each_second_once_whatever_the_last_had_stored() {
    for stores_last in [true, false] {
        let mut books = Books::default();
        books.advance(DAY - 50, census(None, 0), "");
        books.store();
        books.advance(DAY + 10, census(Some(DAY - 20), 0), "");
        if stores_last {
            books.store();
        }
        books.fail_over();
        // Its clock is behind at first.
        books.advance(DAY + 5, census(Some(DAY - 20), 0), "");
        books.advance(DAY + 50, census(Some(DAY - 20), 0), "");
        assert_eq!(books.gpu_seconds(), "running 420, idle 380");
    }
}

#[test]
fn after_an_outage_only_what_jobs_prove_is_booked_and_no_more_than_400_days_are_kept() {
    let mut books = Books::default();
    books.advance(0, census(None, 0), "");
    books.advance(1000, census(Some(900), 0), "");
    assert_eq!(books.gpu_seconds(), "running 600, unrecorded 7400");
    for day in 1..=500 {
        books.advance(day * DAY + 1000, census(None, 0), "");
        books.store();
    }
    assert_eq!(books.gpu_seconds(), format!("unrecorded {}", 8 * (400 * DAY + 1000)));
}

#[test]
fn work_since_the_last_checkpoint_is_written_off_on_the_days_that_it_ran() {
    for (reason, saved, expected) in [
        ("NativePreempted", 0, "idle 208, lost-to-preemption 600"),
        ("NodeFault", DAY - 10, "running 240, idle 208, lost-to-faults 360"),
        ("Retrying", 0, "running 600, idle 208"),
    ] {
        let mut books = Books::default();
        books.advance(DAY - 50, census(Some(DAY - 50), saved), "");
        books.advance(DAY + 50, census(Some(DAY - 50), 0), "");
        books.store();
        books.advance(DAY + 51, census(None, 0), reason);
        assert_eq!(books.gpu_seconds(), expected);
    }
}

#[test]
fn a_day_of_any_number_of_accounts_fits_a_config_map_and_keeps_its_sum() {
    let mut books = Books::default();
    for second in [0, 1] {
        let mut census = Census::default();
        for number in 0..5000 {
            let [queue, namespace, user] =
                [253, 63, 128].map(|length| Some(format!("{number:length$}")));
            census.add((State::Running, Some(Account { queue, namespace, user })), None, 1000);
        }
        books.advance(second, census, "");
    }
    assert_eq!(books.gpu_seconds(), "running 5000");
    assert!(json!(books.stored).to_string().len() < 1_000_000);
}

#[test]
fn a_record_is_written_again_only_when_its_rates_change_or_it_has_grown_old() {
    for (second, running, is_outdated) in [(59, None, false), (60, None, true), (2, Some(1), true)]
    {
        let mut books = Books::default();
        books.advance(0, census(None, 0), "");
        books.store();
        books.advance(second, census(running, 0), "");
        assert_eq!(
            Meter::is_outdated(&books.meter.open[&0], books.stored.values().next()),
            is_outdated
        );
    }
}
