//! Jobs by what they need of a pass. Only those that changed are sorted again, so a pass does not
//! visit the finished ones, which pile up.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use lattice_common::{
    api::{JobPhase, LatticeJob},
    metrics::sample,
};
use lattice_controller::lifecycle;

use crate::{
    context::Context,
    jobs::{Prepared, kueue, runner_kind},
    world::{Key, facts::JobEntry},
};

/// A job that waits or runs.
pub(crate) struct Listed {
    pub(crate) entry: Rc<JobEntry>,
    pub(crate) prepared: RefCell<Prepared>,
}

#[derive(Default)]
pub(crate) struct Roster {
    waiting: BTreeMap<Key, Listed>,
    /// Admitted, or finished with a Job that may still have to be deleted.
    started: BTreeMap<Key, Listed>,
    /// Unfinished, with dependencies or project storage.
    linked: BTreeMap<Key, Rc<JobEntry>>,
    /// By victim: the claim of the job that its GPUs are held for.
    claims: BTreeMap<Key, Vec<String>>,
    /// Finished, or deleted while waiting, with a Workload that Kueue may still count.
    holding_quota: BTreeMap<Key, Rc<JobEntry>>,
    counts: BTreeMap<JobPhase, usize>,
}

fn claims_on(job: &LatticeJob) -> Vec<String> {
    let last = job.status.iter().flat_map(|status| &status.last_ending);
    let current = job.admission().and_then(|admission| admission.ending.as_ref());
    last.chain(current).filter_map(|ending| ending.held_for.clone()).collect()
}

impl Roster {
    /// Takes in what has changed, by our own writes too.
    pub(crate) fn catch_up(&mut self, context: &Context<'_>) {
        for (key, before, now) in context.world.jobs.take_changes() {
            let listed = self.waiting.remove(&key).or_else(|| self.started.remove(&key));
            self.linked.remove(&key);
            self.claims.remove(&key);
            self.holding_quota.remove(&key);
            if let Some(before) = before {
                *self.counts.entry(before.job.phase()).or_default() -= 1;
            }
            if let Some(entry) = now {
                *self.counts.entry(entry.job.phase()).or_default() += 1;
                self.add(key, entry, listed);
            }
        }
        self.holding_quota.retain(|_, entry| kueue::may_hold_quota(context, entry));
    }

    /// Lets go of the finished jobs that have nothing left to stop.
    pub(crate) fn retire(&mut self, context: &Context<'_>, has_live_pods: impl Fn(&str) -> bool) {
        self.started.retain(|_, Listed { entry, .. }| {
            let Some(status) =
                entry.job.status.as_ref().filter(|status| status.admission.is_none())
            else {
                return true;
            };
            let kind = runner_kind(&entry.job);
            let jobs = context.world.children(kind);
            match jobs.get(entry.namespace(), entry.name()) {
                Some(child) => status.reason == lifecycle::TIMED_OUT || has_live_pods(&child.uid),
                None => !jobs.is_synced() && context.world.has_crd(kind),
            }
        });
    }

    pub(crate) fn export(&self, context: &Context<'_>) {
        use JobPhase::{Failed, Pending, Preempted, Queued, Running, Succeeded};
        for phase in [Pending, Queued, Running, Preempted, Succeeded, Failed] {
            let count = self.counts.get(&phase).copied().unwrap_or(0);
            context.metrics.jobs.with_label_values(&[phase.to_string()]).set(sample(count));
        }
    }

    fn add(&mut self, key: Key, entry: Rc<JobEntry>, earlier: Option<Listed>) {
        let (job, is_finished) = (&entry.job, entry.job.phase().is_finished());
        let is_linked = !job.spec.resources.is_empty() || !job.spec.attachments.is_empty();
        let is_withdrawn = job.metadata.deletion_timestamp.is_some() && job.admission().is_none();
        if is_finished || is_withdrawn {
            self.holding_quota.insert(key.clone(), entry.clone());
        }
        if is_linked && !is_finished {
            self.linked.insert(key.clone(), entry.clone());
        }
        let claims = claims_on(job);
        if !claims.is_empty() {
            self.claims.insert(key.clone(), claims);
        }
        let list = if job.admission().is_some() || is_finished {
            &mut self.started
        } else if job.metadata.deletion_timestamp.is_none() {
            &mut self.waiting
        } else {
            return;
        };
        let prepared = earlier
            .filter(|earlier| earlier.entry.uid() == entry.uid())
            .map(|earlier| earlier.prepared.into_inner().carried_over(&earlier.entry.job, job));
        list.insert(key, Listed { prepared: prepared.unwrap_or_default().into(), entry });
    }

    pub(crate) fn waiting(&self) -> impl ExactSizeIterator<Item = &Listed> {
        self.waiting.values()
    }

    pub(crate) fn started(&self) -> impl ExactSizeIterator<Item = &Listed> {
        self.started.values()
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &JobEntry> {
        let all = self.waiting().chain(self.started()).map(|listed| &*listed.entry);
        all.filter(|entry| !entry.job.phase().is_finished())
    }

    pub(crate) fn holding_quota(&self) -> impl Iterator<Item = &JobEntry> {
        self.holding_quota.values().map(|entry| &**entry)
    }

    pub(crate) fn linked(&self) -> impl Iterator<Item = &LatticeJob> {
        self.linked.values().map(|entry| &entry.job)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &str> {
        self.claims.values().flatten().map(String::as_str)
    }
}
