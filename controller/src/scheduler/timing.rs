//! How long a job may hold its GPUs, from its timeout and its grace period.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::{
    api::LatticeJob,
    duration::{self, after},
};

use super::AdmittedJob;
use crate::admission::{Loan, Recall, Tenure, Terms};

const DEFAULT_GRACE_SECONDS: u32 = 30;

fn grace(job: &LatticeJob) -> Duration {
    let seconds = job.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
    Duration::from_secs(seconds.into())
}

fn longest(job: &LatticeJob) -> Option<Duration> {
    let timeout = duration::parse(job.spec.timeout.as_ref()?).ok()?;
    let spent = Duration::from_secs(job.status.as_ref().map_or(0, |status| status.run_seconds));
    Some(timeout.saturating_sub(spent).saturating_add(grace(job)))
}

pub(super) fn terms(job: &LatticeJob) -> Terms {
    Terms { longest: longest(job), notice: job.spec.preemptible.then(|| grace(job)) }
}

pub(super) fn tenure<'a>(
    admitted: &AdmittedJob<'a>,
    least_run: Duration,
    has_just_started: bool,
    now: Timestamp,
) -> Tenure<'a> {
    let AdmittedJob { job, admission, is_writable, .. } = *admitted;
    let since = admission.running_since.as_ref().unwrap_or(&admission.time).0;
    let longest = longest(job);
    let loan = admission.backfill.as_ref().map(|backfill| {
        // Counted from the admission, so that a longer timeout forfeits the room and a slow start does not.
        let ends_in_time = longest
            .zip(backfill.until.as_ref())
            .is_some_and(|(longest, until)| after(admission.time.0, longest) <= until.0);
        let recall = Recall {
            from: after(since, least_run),
            grace: grace(job),
            is_possible: is_writable && !has_just_started && admission.ending.is_none(),
        };
        Loan { owner: &backfill.reserved_for, recall: (!ends_in_time).then_some(recall) }
    });
    let running_since = admission.running_since.as_ref().map_or(now, |time| time.0);
    Tenure {
        end: longest.map(|longest| after(running_since, longest)),
        is_reclaimable: false,
        loan,
    }
}
