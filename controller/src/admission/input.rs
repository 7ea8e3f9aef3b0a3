//! What a pass is given, and what it decides.

use std::time::Duration;

use jiff::Timestamp;

use super::{Ledger, Policy, Shape};

#[derive(Debug, Clone)]
pub struct Waiting<'a> {
    pub uid: &'a str,
    /// Its place in the policy.
    pub queue: usize,
    pub priority: i32,
    /// Creation time, and a number that orders jobs created in the same second.
    pub arrival: (i64, u64),
    pub since: Timestamp,
    pub shape: &'a Shape,
    /// Others were preempted for it, so it goes before everyone.
    pub has_claim: bool,
}

/// A job that holds capacity.
#[derive(Debug, Clone)]
pub struct Admitted<'a> {
    /// What the ledger knows its pods by.
    pub attempt: &'a str,
    /// Absent if its queue has left the policy.
    pub queue: Option<usize>,
    pub priority: i32,
    pub milli: i64,
    pub since: Timestamp,
    /// Preemptible, and not writing a checkpoint.
    pub evictable: bool,
    pub stopping: bool,
}

pub struct Input<'a> {
    pub ledger: &'a Ledger<'a>,
    pub policy: &'a Policy,
    pub waiting: &'a [Waiting<'a>],
    pub admitted: &'a [Admitted<'a>],
    pub now: Timestamp,
}

/// More about the jobs and queues of an [`Input`], whose own fields are fixed by its release.
/// Each list goes by the same index as its counterpart there, and may be empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details<'a> {
    pub(crate) terms: &'a [Terms],
    pub(crate) tenures: &'a [Tenure<'a>],
    /// By queue: decayed use, in thousandths of a GPU-second.
    pub(crate) past_use: &'a [f64],
}

/// How long a waiting job would hold its GPUs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Terms {
    /// What is left of its timeout, with its grace period.
    pub(crate) longest: Option<Duration>,
    /// Its grace period, if it is preemptible.
    pub(crate) notice: Option<Duration>,
}

/// How long an admitted job holds its GPUs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tenure<'a> {
    /// When they are free at the latest.
    pub(crate) end: Option<Timestamp>,
    /// It may be stopped as a borrower, evictable or not.
    pub(crate) is_reclaimable: bool,
    pub(crate) loan: Option<Loan<'a>>,
}

/// The terms on which a job was backfilled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Loan<'a> {
    /// The UID of the job whose reservation it uses.
    pub(crate) owner: &'a str,
    /// Absent if it ends in time by itself.
    pub(crate) recall: Option<Recall>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Recall {
    /// When its queue's `minRunTime` is over.
    pub(crate) from: Timestamp,
    pub(crate) grace: Duration,
    /// Whether it could be told to stop in this pass.
    pub(crate) is_possible: bool,
}

impl<'a> Details<'a> {
    pub(super) fn terms(&self, waiting: usize) -> Terms {
        self.terms.get(waiting).copied().unwrap_or_default()
    }

    pub(super) fn tenure(&self, admitted: usize) -> Tenure<'a> {
        self.tenures.get(admitted).copied().unwrap_or_default()
    }
}

impl<'a> Tenure<'a> {
    /// The job that may stop it now, whatever their priorities.
    pub(super) fn yields_to(&self) -> Option<&'a str> {
        let loan = self.loan?;
        loan.recall?.is_possible.then_some(loan.owner)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    /// It is larger than its queue may ever hold.
    TooLargeForQueue,
    QueueFull,
    Capacity,
    /// Room is being kept for it as other jobs end.
    Reserved,
    /// Its queue's quota is being kept for it, and no node.
    QuotaReserved,
    /// Room is being kept for it as stopping jobs leave.
    Victims,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// Workers for each of the ledger's sites. With several pod sets, those of each in turn.
    Admit(Vec<(usize, u32)>),
    Wait(Wait),
}

#[derive(Debug, Default)]
pub struct Plan {
    /// For each waiting job, by its index, in the order in which they were considered.
    pub decisions: Vec<(usize, Decision)>,
    /// The index of an admitted job to stop, and of the waiting job that this is for.
    pub evictions: Vec<(usize, usize)>,
}

/// What became of reserved room, which a [`Plan`] has no fields for.
#[derive(Debug, Default)]
pub(crate) struct Reserved {
    /// Thousandths of a GPU on each site, free or not.
    pub(crate) sites: Vec<(usize, i64)>,
    pub(crate) backfills: Vec<Backfill>,
}

/// An admission onto reserved room. Both jobs are named by their index among the waiting.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Backfill {
    pub(crate) job: usize,
    pub(crate) owner: usize,
    /// When the owner is to start, if that is known.
    pub(crate) until: Option<Timestamp>,
}
