//! What each queue holds.

use super::Input;

/// In thousandths of a GPU.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    /// With what is kept for its waiting jobs.
    pub(super) held: i64,
    /// The part that stopping jobs hold.
    pub(super) leaving: i64,
    /// The part that is only kept.
    pub(super) kept: i64,
    /// The part that no reservation waits for.
    pub(super) lasting: i64,
}

impl Usage {
    pub(super) fn of_queues(input: &Input<'_>) -> Vec<Self> {
        let mut usage = vec![Self::default(); input.policy.queues.len()];
        for (queue, job) in input.admitted.iter().filter_map(|job| Some((job.queue?, job))) {
            usage[queue].held += job.milli;
            if job.stopping {
                usage[queue].leaving += job.milli;
            } else if input.ledger.is_lasting(job.attempt) {
                usage[queue].lasting += job.milli;
            }
        }
        usage
    }
}
