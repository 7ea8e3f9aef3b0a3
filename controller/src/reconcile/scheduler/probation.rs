//! Keeping jobs whose admission cannot be stored out of the plan, so that they keep no GPUs from others.
//!
//! A job is on probation after a failed write of its own. All of a namespace's are while a write
//! hangs there, or each in turn would keep its GPUs for as long as a request may take. A dry run of
//! its admission ends a job's probation.

use std::{collections::HashMap, time::Instant};

use crate::{
    cache::{JobInfo, Key},
    reconcile::{
        Context,
        candidate::Candidate,
        context::STATUS,
        job_status::{self, KIND, PROBE},
    },
    writer::Priority,
};

/// A conflict means no more than that the job has changed, unless it comes this often in a row.
const MOST_CONFLICTS: u32 = 4;

/// When each job on probation last passed a dry run.
#[derive(Default)]
pub(super) struct Probation(HashMap<Key, Instant>);

pub(super) fn last_passed(context: &Context<'_>, info: &JobInfo) -> Option<Instant> {
    let outcome = context.writes.queue.outcome(&job_status::target(info), PROBE)?;
    outcome.error.is_none().then_some(outcome.at)
}

impl Probation {
    /// The candidates that may be planned. The others are probed.
    pub(super) fn trusted<'a, 'b>(
        &mut self,
        context: &Context<'_>,
        candidates: &'a [Candidate<'b>],
    ) -> Vec<&'a Candidate<'b>> {
        let (queue, now) = (context.writes.queue, context.writes.now);
        let hangs = queue.hangs(KIND, now);
        let failures = queue.failures(KIND, MOST_CONFLICTS);
        let passed_earlier = std::mem::take(&mut self.0);
        let is_trusted = |candidate: &&Candidate<'_>| {
            let info = candidate.info;
            let own = failures.get(&info.key).copied();
            let Some(doubted_since) = own.max(hangs.get(info.namespace()).copied()) else {
                return true;
            };
            let passed = last_passed(context, info).or(passed_earlier.get(&info.key).copied());
            if let Some(at) = passed.filter(|at| *at > doubted_since) {
                self.0.insert(info.key.clone(), at);
                return true;
            }
            if !queue.is_backing_off(&job_status::target(info).write(STATUS, Priority::Work), now) {
                job_status::probe(context, info, Priority::Report);
            }
            false
        };
        candidates.iter().filter(is_trusted).collect()
    }
}
