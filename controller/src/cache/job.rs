//! Jobs and services in memory. Each is of bounded size, and a finished job is a few words.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashSet},
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use kube::api::ObjectMeta;
use lattice_common::{
    api::{
        Admission, JobPhase, LatticeJob, LatticeJobSpec, LatticeJobStatus, LatticeService,
        LatticeServiceSpec, Scheduler, names,
    },
    duration::after,
    text::shortened,
};
use serde::Serialize;
use serde_json::Result;

use super::{Key, Raw, Store};
use crate::{admission::Shape, kueue, lifecycle, workload::resource_quota::GangUsage};

/// Twice what Linux lets one argument hold.
pub(crate) const MOST_SPEC_BYTES: usize = 256 << 10;

/// A tenant's resource, with only the labels and annotations that we read.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cached<K> {
    resource: K,
    pub(crate) version: u64,
    /// The version at which we first saw it. Creation times are only whole seconds.
    pub(crate) arrival: u64,
    /// The size of a spec that is past the limit, and so was not kept.
    pub(crate) oversize: Option<usize>,
}

impl<K> Deref for Cached<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.resource
    }
}

fn trim(metadata: &mut ObjectMeta) {
    const READ: [&str; 4] = [
        names::QUEUE_ANNOTATION,
        names::SUBMITTER_ANNOTATION,
        names::CHECKPOINT_ANNOTATION,
        kueue::QUEUE_LABEL,
    ];
    for map in [&mut metadata.annotations, &mut metadata.labels] {
        let entries =
            map.take().into_iter().flatten().filter(|(key, _)| READ.contains(&key.as_str()));
        let kept: BTreeMap<_, _> =
            entries.map(|(key, value)| (key, shortened(&value, 300))).collect();
        *map = (!kept.is_empty()).then_some(kept);
    }
    metadata.finalizers = None;
    metadata.owner_references = None;
}

fn oversize(raw: &Raw<'_>, spec: &impl Serialize) -> Result<Option<usize>> {
    if raw.text.len() <= MOST_SPEC_BYTES {
        return Ok(None);
    }
    Ok(Some(serde_json::to_vec(spec)?.len()).filter(|bytes| *bytes > MOST_SPEC_BYTES))
}

pub(super) fn service(raw: &Raw<'_>) -> Result<Option<Cached<LatticeService>>> {
    let mut service: LatticeService = raw.decode()?;
    trim(&mut service.metadata);
    let has_started = service.status.as_ref().is_some_and(|status| status.backends.is_some());
    let oversize = oversize(raw, &service.spec)?.filter(|_| !has_started);
    if oversize.is_some() {
        service.spec = LatticeServiceSpec::default();
    }
    Ok(Some(Cached { resource: service, version: raw.version, arrival: 0, oversize }))
}

#[derive(Debug, PartialEq)]
pub(crate) enum CachedJob {
    Unfinished(Rc<Cached<LatticeJob>>),
    Finished(FinishedJob),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FinishedJob {
    pub(crate) uid: Box<str>,
    pub(crate) phase: JobPhase,
    pub(crate) has_timed_out: bool,
    pub(crate) used_volcano: bool,
    pub(crate) at: Timestamp,
    ttl_seconds: Option<u32>,
    /// For one that succeeded in the end: where and when it had failed.
    pub(crate) failures: Option<Box<(Vec<String>, Timestamp)>>,
}

fn uses_volcano(status: &LatticeJobStatus) -> bool {
    status.backends.as_ref().is_some_and(|backends| backends.scheduler == Scheduler::Volcano)
}

impl CachedJob {
    pub(super) fn of(raw: &Raw<'_>) -> Result<Option<Self>> {
        let mut job: LatticeJob = raw.decode()?;
        if let Some(status) = job.status.as_ref().filter(|status| status.phase.is_finished()) {
            return Ok(Some(Self::Finished(FinishedJob {
                phase: status.phase,
                has_timed_out: status.reason == lifecycle::TIMED_OUT,
                ttl_seconds: job
                    .spec
                    .ttl_seconds_after_finished
                    .filter(|_| job.metadata.deletion_timestamp.is_none()),
                used_volcano: uses_volcano(status),
                at: status.completion_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
                failures: status
                    .last_ending
                    .as_ref()
                    .filter(|_| {
                        status.phase == JobPhase::Succeeded && !status.avoided_nodes.is_empty()
                    })
                    .filter(|ending| lifecycle::accuses_nodes(ending))
                    .map(|ending| Box::new((status.avoided_nodes.clone(), ending.time.0))),
                uid: job.metadata.uid.unwrap_or_default().into(),
            })));
        }
        trim(&mut job.metadata);
        let has_started = job
            .status
            .as_ref()
            .is_some_and(|status| status.admission.is_some() || status.start_time.is_some());
        let oversize = oversize(raw, &job.spec)?.filter(|_| !has_started);
        if oversize.is_some() {
            job.spec = LatticeJobSpec::default();
        }
        let cached = Cached { resource: job, version: raw.version, arrival: raw.version, oversize };
        Ok(Some(Self::Unfinished(Rc::new(cached))))
    }

    pub(super) fn merge(old: &Self, new: &mut Self) -> bool {
        if let (Self::Unfinished(old), Self::Unfinished(new)) = (old, new)
            && old.metadata.uid == new.metadata.uid
        {
            Rc::make_mut(new).arrival = old.arrival;
        }
        true
    }

    fn expiry(&self) -> Option<(Timestamp, Box<str>)> {
        let Self::Finished(job) = self else { return None };
        Some((after(job.at, Duration::from_secs(job.ttl_seconds?.into())), job.uid.clone()))
    }

    fn phase(&self) -> JobPhase {
        match self {
            Self::Unfinished(job) => job.phase(),
            Self::Finished(job) => job.phase,
        }
    }
}

/// An unfinished job, with what passes have worked out about it.
pub(crate) struct JobInfo {
    pub(crate) key: Key,
    pub(crate) job: Rc<Cached<LatticeJob>>,
    /// It has dependencies or project storage.
    pub(crate) is_linked: bool,
    /// A digest of what `shape` and `refusal` were worked out from.
    pub(crate) checked: Option<u64>,
    /// A CPU job has none. It outlasts a refusal, since an admitted job still holds its room.
    pub(crate) shape: Option<Rc<Shape>>,
    pub(crate) refusal: Option<String>,
    /// Absent in a namespace with no ResourceQuota.
    pub(crate) quota_usage: Option<Box<GangUsage>>,
    /// Why its namespace would refuse its pods.
    pub(crate) forbidden: Option<String>,
    /// The version of a policy, and the job's queue in it.
    pub(crate) queue: Option<(u64, std::result::Result<usize, String>)>,
    /// An admission or a preemption that is being written. It lapses when the stored job changes.
    pub(crate) assumed: Option<Box<LatticeJobStatus>>,
    /// Admissions whose writes got no answer, and whose GPUs may have gone to others since.
    pub(crate) abandoned: Vec<Admission>,
    /// It would preempt, once a dry run has shown that its objects can be created.
    pub(crate) awaits_dry_run: Cell<bool>,
    /// Under Volcano: an attempt's number, and when its pods were first seen to be gone.
    pub(crate) pods_gone: Cell<Option<(u32, Timestamp)>>,
}

impl JobInfo {
    pub(crate) fn uid(&self) -> &str {
        self.job.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.job.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.job.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.job.metadata.deletion_timestamp.is_some()
    }

    /// Whether it started under Volcano.
    pub(crate) fn uses_volcano(&self) -> bool {
        self.job.status.as_ref().is_some_and(uses_volcano)
    }

    /// As it is stored, or about to be.
    pub(crate) fn assumed_status(&self) -> Option<&LatticeJobStatus> {
        self.assumed.as_deref().or(self.job.status.as_ref())
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.is_deleting() && self.assumed_status().is_none_or(|status| status.admission.is_none())
    }

    /// Whether its stored admission is one that was given up on.
    pub(crate) fn was_admitted_late(&self) -> bool {
        self.job.admission().is_some_and(|admission| self.abandoned.contains(admission))
    }

    fn new(key: Key, job: Rc<Cached<LatticeJob>>, earlier: Option<Self>) -> Self {
        let is_linked = !job.spec.resources.is_empty() || !job.spec.attachments.is_empty();
        let mut info = Self {
            key,
            job,
            is_linked,
            checked: None,
            shape: None,
            refusal: None,
            quota_usage: None,
            forbidden: None,
            queue: None,
            assumed: None,
            abandoned: Vec::new(),
            awaits_dry_run: false.into(),
            pods_gone: None.into(),
        };
        let Some(earlier) = earlier.filter(|earlier| earlier.uid() == info.uid()) else {
            return info;
        };
        let basis = |job: &LatticeJob| {
            let status = job.status.as_ref();
            let avoided = status.map(|status| status.avoided_nodes.clone()).unwrap_or_default();
            (job.metadata.generation, status.map_or(0, |status| status.attempts), avoided)
        };
        info.checked = earlier.checked.filter(|_| basis(&earlier.job) == basis(&info.job));
        info.pods_gone = earlier.pods_gone;
        info.shape = earlier.shape;
        info.refusal = earlier.refusal;
        info.quota_usage = earlier.quota_usage;
        info.forbidden = earlier.forbidden;
        // Each write names the version that it replaces, so of the abandoned only this one can have landed.
        let assumed = earlier.assumed.and_then(|status| status.admission);
        let stored = info.job.admission().filter(|stored| Some(*stored) != assumed.as_ref());
        info.abandoned =
            earlier.abandoned.into_iter().filter(|found| Some(found) == stored).collect();
        info
    }
}

#[derive(Default)]
pub(crate) struct JobIndex {
    pub(crate) unfinished: BTreeMap<Key, JobInfo>,
    /// Finished, but perhaps with pods to stop or with quota to give back.
    pub(crate) finishing: BTreeMap<Key, FinishedJob>,
    /// By when each is to be deleted, and its UID.
    pub(crate) expiring: BTreeMap<(Timestamp, Box<str>), Key>,
    pub(crate) counts: BTreeMap<JobPhase, usize>,
}

impl JobIndex {
    pub(super) fn refresh(&mut self, store: &Store<CachedJob>) {
        for (key, before, after) in store.take_changes() {
            let earlier = self.unfinished.remove(&key);
            self.finishing.remove(&key);
            if let Some(before) = before {
                *self.counts.entry(before.phase()).or_default() -= 1;
                if let Some(expiry) = before.expiry() {
                    self.expiring.remove(&expiry);
                }
            }
            let Some(after) = after else { continue };
            *self.counts.entry(after.phase()).or_default() += 1;
            self.expiring.extend(after.expiry().map(|expiry| (expiry, key.clone())));
            match &*after {
                CachedJob::Unfinished(job) => {
                    self.unfinished.insert(key.clone(), JobInfo::new(key, job.clone(), earlier));
                }
                CachedJob::Finished(job) => {
                    self.finishing.insert(key, job.clone());
                }
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &JobInfo> {
        self.unfinished.values()
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &LatticeJob> {
        self.iter().filter(|info| info.is_linked).map(|info| &**info.job)
    }

    pub(crate) fn nominations(&self) -> HashSet<&str> {
        lifecycle::nominations(self.iter().filter_map(JobInfo::assumed_status))
    }
}
