//! Pods by what decisions ask of them. A pod that has ended is found only by its job.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use super::{PodInfo, pods::PodFacts};

#[derive(Default)]
pub(crate) struct PodIndex {
    /// By UID: those that have not ended, holders, and gangs' pods that were turned away.
    current: BTreeMap<String, Rc<PodInfo>>,
    /// By namespace, and the name of their job.
    of_jobs: HashMap<String, HashMap<String, Vec<Rc<PodInfo>>>>,
}

impl PodIndex {
    pub(crate) fn replace(&mut self, before: Option<&Rc<PodInfo>>, after: Option<Rc<PodInfo>>) {
        if let Some(before) = before {
            self.remove(before);
        }
        let Some(pod) = after else { return };
        if let Some(job) = pod.job.as_ref().filter(|_| pod.attempt.is_some()) {
            let siblings = self
                .of_jobs
                .entry(pod.namespace.clone())
                .or_default()
                .entry(job.clone())
                .or_default();
            let place = siblings.partition_point(|other| other.name < pod.name);
            siblings.insert(place, pod.clone());
        }
        if !pod.has_ended()
            || pod.holds.is_some()
            || (pod.admission().is_some() && pod.obstacle.is_some())
        {
            self.current.insert(pod.uid.clone(), pod);
        }
    }

    fn remove(&mut self, pod: &Rc<PodInfo>) {
        self.current.remove(&pod.uid);
        let Some((jobs, job)) = self.of_jobs.get_mut(&pod.namespace).zip(pod.job.as_ref()) else {
            return;
        };
        let Some(siblings) = jobs.get_mut(job) else { return };
        siblings.retain(|other| !Rc::ptr_eq(other, pod));
        if siblings.is_empty() {
            jobs.remove(job);
        }
        if jobs.is_empty() {
            self.of_jobs.remove(&pod.namespace);
        }
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Rc<PodInfo>> {
        self.current.values().filter(|pod| !pod.has_ended())
    }

    pub(crate) fn gang_members(&self) -> impl Iterator<Item = &PodInfo> {
        self.current.values().map(|pod| &**pod).filter(|pod| pod.member.is_some())
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = &Rc<PodInfo>> {
        self.current.values().filter(|pod| pod.holds.is_some())
    }

    /// Of every attempt of every job of this name, by their own names.
    pub(crate) fn of_job(&self, namespace: &str, name: &str) -> &[Rc<PodInfo>] {
        self.of_jobs.get(namespace).and_then(|jobs| jobs.get(name)).map_or(&[], Vec::as_slice)
    }

    /// Those that the Job of this UID made.
    pub(crate) fn of_attempt(
        &self,
        namespace: &str,
        name: &str,
        child: Option<&str>,
    ) -> Vec<&PodFacts> {
        let pods = self.of_job(namespace, name).iter().map(|pod| &pod.facts);
        pods.filter(|pod| pod.attempt.as_deref() == child).collect()
    }
}
