//! How soon one pass follows another.
//!
//! A pass costs time for each unfinished job and each node, and one for every single change would
//! take a whole core. So passes earn their time: a quiet controller answers a change at once, and a
//! busy one gathers changes. It gathers for longer while the API server is still at work on what the
//! last pass decided, since further writes would only wait.

use std::time::{Duration, Instant};

/// Passes may take one part in this many of the time.
const SHARE: u32 = 100;
/// The unspent time that is saved up for a burst.
const SAVED: Duration = Duration::from_secs(2);
/// The longest gathering, unless passes would then take more than a third of the time.
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// The same while the writer is busy.
const LONGEST_BUSY_GAP: Duration = Duration::from_secs(2);

/// When the next pass may start.
pub(super) struct NextPass {
    pub(super) if_idle: Instant,
    pub(super) if_busy: Instant,
}

pub(super) struct Pacing {
    /// When all the passes so far will have been earned.
    earned_at: Instant,
}

impl Pacing {
    pub(super) fn new(now: Instant) -> Self {
        Self { earned_at: now }
    }

    pub(super) fn next_pass(&mut self, started: Instant, ended: Instant) -> NextPass {
        let took = ended - started;
        let oldest = started.checked_sub(SAVED).unwrap_or(started);
        let at_most = |gap: Duration| ended + gap.max(2 * took);
        self.earned_at = (self.earned_at.max(oldest) + took * SHARE).min(at_most(LONGEST_BUSY_GAP));
        NextPass { if_idle: self.earned_at.min(at_most(LONGEST_GAP)), if_busy: self.earned_at }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_runs_at_once_and_a_lasting_load_is_gathered() {
        let begun = Instant::now();
        let mut pacing = Pacing::new(begun);
        let mut now = begun + Duration::from_mins(1);
        let mut gap_after = |millis| {
            let ended = now + Duration::from_millis(millis);
            let next = pacing.next_pass(now, ended);
            now = next.if_idle.max(ended);
            [next.if_idle, next.if_busy].map(|at| (at.max(ended) - ended).as_millis())
        };
        let gaps: Vec<_> = (0..40).map(|_| gap_after(1)).collect();
        assert_eq!((gaps[10], gaps[39]), ([0, 0], [99, 99]));
        assert_eq!([gap_after(30), gap_after(1000)], [[250, 2000], [2000, 2000]]);
    }
}
