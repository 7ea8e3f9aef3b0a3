//! Booking the time from one census to the next. It goes on from the end of what is stored, so a
//! new leader counts nothing twice.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use lattice_common::{api::LatticeJobStatus, duration::between};

use super::{
    Census, Day, State,
    census::{Run, loss_of},
    day::{DAY_MILLIS, Key, day_of},
};

/// Over a longer gap, such as an outage, a census says nothing about what went before it.
const LONGEST_GAP: Duration = Duration::from_mins(3);
const OLDEST_MILLIS: i64 = 400 * DAY_MILLIS;

#[derive(Default)]
pub(crate) struct Meter {
    until: Option<Timestamp>,
    /// Today's record, and those of earlier days that have changes still to be stored.
    pub(crate) open: BTreeMap<i64, Day>,
    runs: HashMap<String, Run>,
}

/// Each day that a span of milliseconds touches, with how many of them it has.
fn by_day(from: i64, to: i64) -> impl Iterator<Item = (i64, i64)> {
    let from = from.max(to - OLDEST_MILLIS);
    let days = from.div_euclid(DAY_MILLIS)..=to.div_euclid(DAY_MILLIS);
    let part = move |day: i64| (day, to.min((day + 1) * DAY_MILLIS) - from.max(day * DAY_MILLIS));
    days.map(part).filter(|(_, millis)| *millis > 0)
}

impl Meter {
    pub(crate) fn resume(stored: impl Iterator<Item = Day>) -> Self {
        Self { until: stored.map(|day| day.until).max(), ..Self::default() }
    }

    fn day(&mut self, number: i64, stored: &impl Fn(i64) -> Option<Day>) -> &mut Day {
        self.open.entry(number).or_insert_with(|| {
            stored(number).filter(|day| day.number == number).unwrap_or_else(|| Day::new(number))
        })
    }

    /// `status` looks a job up by its namespace, name and UID. Returns the work that has turned out
    /// to be lost, in thousandths of a GPU times milliseconds.
    pub(crate) fn advance(
        &mut self,
        mut census: Census,
        now: Timestamp,
        stored: &impl Fn(i64) -> Option<Day>,
        status: impl Fn(&str, &str, &str) -> Option<LatticeJobStatus>,
    ) -> Vec<(State, i64)> {
        let from = self.until.unwrap_or(now);
        // The last leader's clock may have been ahead.
        let now = now.max(from);
        let is_gap = between(from, now) > LONGEST_GAP;
        let before = (if is_gap { State::Unrecorded } else { State::Idle }, None);
        let (start, end) = (from.as_millisecond(), now.as_millisecond());
        for (key, shares) in &census.shares {
            for (since, milli) in shares {
                let known =
                    since.map_or(if is_gap { end } else { start }, Timestamp::as_millisecond);
                let known = known.clamp(start, end);
                self.book(&before, *milli, by_day(start, known), stored);
                self.book(key, *milli, by_day(known, end), stored);
            }
        }
        let mut lost = Vec::new();
        for (uid, run) in std::mem::take(&mut self.runs) {
            if let Some(found) =
                census.runs.get_mut(&uid).filter(|found| found.attempt == run.attempt)
            {
                // Its node may have been deleted, which is about to end it.
                found.milli = found.milli.max(run.milli);
                found.unsaved_since = found.unsaved_since.max(run.unsaved_since);
            } else if let Some(status) = status(&run.namespace, &run.name, &uid)
                && let Some(cause) = loss_of(&status, run.attempt)
            {
                lost.push((cause, self.write_off(&run, cause, start, stored)));
            }
        }
        self.close_days(from, now, stored);
        let today = self.day(day_of(now), stored);
        for (key, shares) in &census.shares {
            today.row(key).rate += shares.values().sum::<i64>();
        }
        (self.until, self.runs) = (Some(now), census.runs);
        lost
    }

    fn book(
        &mut self,
        key: &Key,
        milli: i64,
        days: impl Iterator<Item = (i64, i64)>,
        stored: &impl Fn(i64) -> Option<Day>,
    ) {
        for (number, millis) in days {
            self.day(number, stored).row(key).total += milli * millis;
        }
    }

    /// Moves what it ran since its last checkpoint to `cause`.
    fn write_off(
        &mut self,
        run: &Run,
        cause: State,
        end: i64,
        stored: &impl Fn(i64) -> Option<Day>,
    ) -> i64 {
        let mut sum = 0;
        for (number, millis) in by_day(run.unsaved_since.as_millisecond(), end) {
            let day = self.day(number, stored);
            let running = day.row(&(State::Running, Some(run.account.clone())));
            let moved = running.total.min(run.milli * millis);
            running.total -= moved;
            day.row(&(cause, Some(run.account.clone()))).total += moved;
            sum += moved;
        }
        sum
    }

    fn close_days(
        &mut self,
        from: Timestamp,
        now: Timestamp,
        stored: &impl Fn(i64) -> Option<Day>,
    ) {
        for number in day_of(from).max(day_of(now) - OLDEST_MILLIS / DAY_MILLIS)..=day_of(now) {
            let day = self.day(number, stored);
            day.until = Day::new(number + 1).start().min(now);
            day.rows.values_mut().for_each(|amount| amount.rate = 0);
        }
    }

    /// Whether a reader of `stored` would be misled. Today's rates carry on by themselves for a while.
    pub(crate) fn is_outdated(day: &Day, stored: Option<&Day>) -> bool {
        let Some(stored) = stored.filter(|stored| stored.number == day.number) else {
            return !day.rows.is_empty();
        };
        let millis = day.until.as_millisecond() - stored.until.as_millisecond();
        let is_foreseen = |(key, amount): (&Key, &super::day::Amount)| {
            let known = stored.rows.get(key).copied().unwrap_or_default();
            known.rate == amount.rate && known.total + known.rate * millis == amount.total
        };
        between(stored.until, day.until) >= Day::REFRESH || !day.rows.iter().all(is_foreseen)
    }
}
