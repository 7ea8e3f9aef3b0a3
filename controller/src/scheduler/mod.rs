//! Native admission, from stored objects to decisions about jobs.
//!
//! The `snapshot` builds the ledger, and `usage` says what each queue holds, and `timing` until when.
//! A `cycle` runs the
//! planner on those, within each job's `limits`, and reads its plan as admissions, preemptions and reasons to wait.

mod cycle;
mod limits;
mod snapshot;
mod timing;
mod usage;

use std::collections::HashSet;

pub(crate) use cycle::{Cycle, WaitingJob};
use lattice_common::api::names;
pub(crate) use snapshot::{AdmittedJob, Repairs, Snapshot};

use crate::{
    admission::{PastUse, PlannerState, Policy},
    workload::resource_quota::Quotas,
};

/// Their summary must fit in one ConfigMap.
const MOST_QUEUES: usize = 3_000;

/// What one cycle hands to the next.
#[derive(Default)]
pub(crate) struct Scheduler {
    planner: PlannerState,
    usage: usage::Usage,
    pub(crate) past_use: PastUse,
}

impl Scheduler {
    /// `nominations` name the jobs that others were preempted for.
    pub(crate) fn cycle<'a>(
        &'a mut self,
        snapshot: &'a Snapshot<'a>,
        policy: &'a Policy,
        waiting: &'a [WaitingJob<'a>],
        nominations: &HashSet<&str>,
        quotas: &mut Quotas<'_>,
    ) -> Cycle<'a> {
        let holders = self.usage.holders(snapshot, policy);
        let memory = (&mut self.planner, &mut self.past_use);
        Cycle::run(snapshot, policy, waiting, &holders, nominations, quotas, memory)
    }
}

/// The policy in this text of the ConfigMap of `namespace`, or why no job can be admitted.
pub(crate) fn load_policy(text: Option<&[u8]>, namespace: &str) -> Result<Policy, String> {
    let place = format!("ConfigMap {namespace}/{}", names::QUEUES_CONFIG_MAP);
    let text = text.ok_or_else(|| {
        format!("there is no queue policy; create {place} with the key {}", names::QUEUES_KEY)
    })?;
    let invalid =
        |why: &dyn std::fmt::Display| format!("the queue policy in {place} is invalid: {why}");
    let policy = Policy::parse(text).map_err(|error| invalid(&error))?;
    if policy.queues.len() > MOST_QUEUES {
        return Err(invalid(&format_args!(
            "it has {} queues, and the limit is {MOST_QUEUES}",
            policy.queues.len()
        )));
    }
    Ok(policy)
}
