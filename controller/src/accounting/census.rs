//! What every GPU of the fleet is doing at one moment.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{Ending, LatticeJob, LatticeJobStatus, names},
    text::shortened,
};

use super::{Account, State, day::Key};
use crate::{
    fleet::{fence, pods::PodPhase},
    lifecycle,
    scheduler::{AdmittedJob, Snapshot},
};

const LONGEST_USER: usize = 128;

/// An attempt that runs.
#[derive(Debug, Clone)]
pub(super) struct Run {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) attempt: u32,
    pub(super) account: Account,
    pub(super) milli: i64,
    /// Its start, or its last checkpoint.
    pub(super) unsaved_since: Timestamp,
}

#[derive(Default)]
pub(crate) struct Census {
    /// Thousandths of a GPU, by since when they are known to have been so.
    pub(super) shares: BTreeMap<Key, BTreeMap<Option<Timestamp>, i64>>,
    /// By a job's UID.
    pub(super) runs: HashMap<String, Run>,
}

fn loss(ending: &Ending) -> Option<State> {
    match ending.reason.as_str() {
        lifecycle::PREEMPTED | "Evicted" => Some(State::LostToPreemption),
        "NodeFault" | "NodeLost" | lifecycle::DRAINED => Some(State::LostToFaults),
        _ => None,
    }
}

/// What the attempt with this number was lost to, if it was.
pub(super) fn loss_of(status: &LatticeJobStatus, attempt: u32) -> Option<State> {
    match &status.admission {
        Some(admission) if status.attempts == attempt => loss(admission.ending.as_ref()?),
        None if status.attempts == attempt && status.phase.is_finished() => None,
        _ => loss(status.last_ending.as_ref()?),
    }
}

fn account(job: &LatticeJob, status: &LatticeJobStatus) -> Account {
    let user = job.annotations().get(names::SUBMITTER_ANNOTATION).filter(|user| !user.is_empty());
    let user = user.map(|user| shortened(user, LONGEST_USER));
    Account { queue: status.queue.clone(), namespace: job.namespace(), user }
}

impl Census {
    /// `reserved` is by a node's name.
    pub(crate) fn take(snapshot: &Snapshot<'_>, reserved: &HashMap<String, i64>) -> Self {
        let (ledger, mut census) = (snapshot.ledger(), Self::default());
        let mut left: Vec<_> =
            ledger.sites.iter().map(crate::admission::NodeInfo::installed_gpus).collect();
        let mut by_attempt: HashMap<_, _> =
            snapshot.admitted.iter().map(|job| (job.attempt(), 0)).collect();
        for held in &ledger.uses {
            // A node that is overdrawn has no more hours for that.
            let milli = held.milli.min(left[held.site]);
            left[held.site] -= milli;
            if let Some(sum) = held.attempt.and_then(|attempt| by_attempt.get_mut(attempt)) {
                *sum += milli;
                continue;
            }
            let is_starting = held.pod.is_some_and(|pod| pod.phase == PodPhase::Pending);
            let namespace = held.pod.map(|pod| pod.namespace.clone());
            let state = if is_starting { State::Starting } else { State::Running };
            census.add((state, Some(Account { namespace, ..Account::default() })), None, milli);
        }
        for job in &snapshot.admitted {
            census.add_job(job, by_attempt.remove(job.attempt()).unwrap_or(0), snapshot.now);
        }
        let members = snapshot.fleet.gpu_nodes().map(crate::fleet::FleetNode::member);
        let fenced: HashSet<_> = members
            .filter(|node| fence::has_our_taint(node.node))
            .map(|node| node.name())
            .collect();
        for (site, left) in ledger.sites.iter().zip(left) {
            let (state, kept) = match site.unfit {
                _ if fenced.contains(site.name) => (State::InRepair, 0),
                Some(_) => (State::Unhealthy, 0),
                None => (State::Idle, reserved.get(site.name).map_or(0, |milli| left.min(*milli))),
            };
            census.add((State::Reserved, None), None, kept);
            census.add((state, None), None, left - kept);
        }
        census
    }

    fn add_job(&mut self, admitted: &AdmittedJob<'_>, milli: i64, now: Timestamp) {
        let AdmittedJob { job, status, admission, .. } = *admitted;
        let account = account(job, status);
        let lost =
            admission.ending.as_ref().and_then(|ending| Some((loss(ending)?, ending.time.0)));
        let (state, since) = match (lost, &admission.running_since) {
            (Some(lost), _) => lost,
            (None, Some(since)) => (State::Running, since.0),
            (None, None) => (State::Starting, admission.time.0),
        };
        if state == State::Running && admission.milli_gpu.max(milli) > 0 {
            let checkpoint = job.annotations().get(names::CHECKPOINT_ANNOTATION);
            let saved = checkpoint.and_then(|text| text.trim().parse::<Timestamp>().ok());
            let run = Run {
                namespace: job.namespace().unwrap_or_default(),
                name: job.name_any(),
                attempt: status.attempts,
                account: account.clone(),
                unsaved_since: saved.map_or(since, |until| until.min(now).max(since)),
                milli,
            };
            self.runs.insert(admitted.uid().to_owned(), run);
        }
        self.add((state, Some(account)), Some(since), milli);
    }

    pub(super) fn add(&mut self, key: Key, since: Option<Timestamp>, milli: i64) {
        if milli > 0 {
            *self.shares.entry(key).or_default().entry(since).or_default() += milli;
        }
    }

    /// Thousandths of a GPU, by state and queue.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (State, &str, i64)> {
        self.shares.iter().map(|((state, account), shares)| {
            let queue = account.as_ref().and_then(|account| account.queue.as_deref());
            (*state, queue.unwrap_or_default(), shares.values().sum())
        })
    }
}
