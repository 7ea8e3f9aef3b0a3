//! Lookups over the cache. They follow its changes, so their upkeep costs nothing for what stays as it is.

use std::{collections::HashMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::between;

use super::{Cache, CachedJob, Child, FinishedJob, JobIndex, Kind, Warning, Watched, key};
use crate::fleet::PodIndex;

const SWEEP_PERIOD: Duration = Duration::from_secs(10);

/// By their owner's UID.
#[derive(Default)]
pub(crate) struct ChildIndex(HashMap<String, Vec<(Kind, Rc<Child>)>>);

impl ChildIndex {
    pub(crate) fn of(&self, owner: &str) -> &[(Kind, Rc<Child>)] {
        self.0.get(owner).map_or(&[], Vec::as_slice)
    }

    /// The owner's one child of a kind.
    pub(crate) fn one(&self, owner: &str, kind: Kind) -> Option<&Child> {
        self.of(owner).iter().find(|(found, _)| *found == kind).map(|(_, child)| &**child)
    }

    fn remove(&mut self, child: &Rc<Child>) {
        let Some(owner) = &child.owner else { return };
        let Some(siblings) = self.0.get_mut(&owner.uid) else { return };
        siblings.retain(|(_, found)| !Rc::ptr_eq(found, child));
        if siblings.is_empty() {
            self.0.remove(&owner.uid);
        }
    }

    fn insert(&mut self, kind: Kind, child: Rc<Child>) {
        if let Some(owner) = &child.owner {
            self.0.entry(owner.uid.clone()).or_default().push((kind, child));
        }
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) pods: PodIndex,
    pub(crate) children: ChildIndex,
    /// The latest about each object, by its UID.
    warnings: HashMap<String, Rc<Warning>>,
    warnings_version: u64,
    /// When finished work was last let go of, and the cache's version then.
    swept: Option<(Timestamp, u64)>,
}

impl Index {
    pub(crate) fn refresh(&mut self, cache: &Cache, jobs: &mut JobIndex, now: Timestamp) {
        jobs.refresh(&cache.jobs);
        self.sweep(cache, jobs, now);
        for (_, before, after) in cache.pods.take_changes() {
            self.pods.replace(before.as_ref(), after);
        }
        for store in &cache.children {
            for (_, before, after) in store.take_changes() {
                if let Some(before) = before {
                    self.children.remove(&before);
                }
                if let Some(after) = after {
                    self.children.insert(store.kind, after);
                }
            }
        }
        if self.warnings_version != cache.warnings.version() {
            self.warnings_version = cache.warnings.version();
            let mut all = cache.warnings.all();
            all.sort_by_key(|warning| warning.version);
            self.warnings =
                all.into_iter().map(|warning| (warning.about.clone(), warning)).collect();
        }
    }

    pub(crate) fn warning(&self, uid: &str) -> Option<&Warning> {
        self.warnings.get(uid).map(|warning| &**warning)
    }

    /// Forgets the children and the ended pods of jobs that nothing more is decided about.
    fn sweep(&mut self, cache: &Cache, jobs: &JobIndex, now: Timestamp) {
        let of_children: u64 = cache.children.iter().map(|store| store.version()).sum();
        let version = of_children + cache.pods.version() + jobs.finishing.len() as u64;
        if self.swept.is_some_and(|(at, seen)| seen == version || between(at, now) < SWEEP_PERIOD) {
            return;
        }
        self.swept = Some((now, version));
        let is_over = |namespace: &str, name: &str, uid: &str, also: fn(&FinishedJob) -> bool| {
            let key = key(namespace, name);
            let is_it = |job: &CachedJob| matches!(job, CachedJob::Finished(job) if *job.uid == *uid && also(job));
            cache.jobs.at(&key).is_some_and(|job| is_it(&job))
                && !jobs.finishing.contains_key(key.as_str())
        };
        for store in &cache.children {
            store.forget(|child| {
                child.owner.as_ref().is_some_and(|owner| {
                    is_over(&child.namespace, &owner.name, &owner.uid, |_| true)
                })
            });
        }
        // Under Volcano, a later job of the same name must wait for these pods to go.
        cache.pods.forget(|pod| match (&pod.job, &pod.workload) {
            (Some(name), Some(uid)) if pod.has_ended() => {
                is_over(&pod.namespace, name, uid, |job| !job.used_volcano)
            }
            _ => false,
        });
    }
}
