//! Which storage each node is to bind into which pod, and how far that has got.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use jiff::Timestamp;
use lattice_common::{
    api::{AttachmentPhase, BindReport, StorageAttachment},
    mounts::{BindSource, PlannedBind},
    text::counted,
};

use super::{Key, Lookup, Volumes, key_of};
use crate::fleet::{
    Fleet, FleetNode, PodIndex, PodInfo,
    pods::{PodFacts, PodPhase},
};

/// A storage, and a node.
pub(crate) type Place = (Key, String);

/// How things stand after a pass.
#[derive(Default)]
pub(crate) struct Mounts {
    /// A node on which a pod has each storage as a plain claim.
    claimed: HashMap<Key, String>,
    /// Those that have not ended, by their workload's UID.
    pods: HashMap<String, Vec<Rc<PodInfo>>>,
    pub(crate) holders: BTreeMap<Place, Rc<PodInfo>>,
    /// Why a place has no running holder.
    pub(crate) unheld: HashMap<Place, String>,
    reported: HashMap<String, Vec<BindReport>>,
    /// Nodes that have not yet carried out their newest plan.
    pub(crate) behind: BTreeSet<String>,
}

impl Mounts {
    pub(crate) fn new(pods: &PodIndex, fleet: &Fleet, now: Timestamp) -> Self {
        let mut mounts = Self::default();
        for pod in pods.holders() {
            let Some((storage, node)) = pod.holds.clone() else { continue };
            mounts.holders.insert(((pod.namespace.clone(), storage), node), pod.clone());
        }
        for pod in pods.live().filter(|pod| pod.holds.is_none()) {
            let Some(uid) = &pod.workload else { continue };
            mounts.pods.entry(uid.clone()).or_default().push(pod.clone());
            let Some(node) = &pod.node else { continue };
            for storage in &pod.plain_storage {
                mounts.claimed.insert((pod.namespace.clone(), storage.clone()), node.clone());
            }
        }
        for member in
            fleet.nodes.iter().map(FleetNode::member).filter(|member| !member.is_lost(now))
        {
            let reported = member.report.and_then(|report| report.mounts.as_ref());
            if let Some(reported) = reported.filter(|reported| !reported.binds.is_empty()) {
                mounts.reported.insert(member.name().to_owned(), reported.binds.clone());
            }
        }
        mounts
    }

    /// The UID in a pod's annotation is the pod's own word, so its namespace must agree too.
    fn all_pods_of<'a>(
        &'a self,
        attachment: &'a StorageAttachment,
    ) -> impl Iterator<Item = &'a PodFacts> {
        let pods = attachment
            .grant()
            .and_then(|grant| self.pods.get(&grant.target_uid))
            .into_iter()
            .flatten();
        pods.map(|pod| &pod.facts)
            .filter(|pod| Some(&pod.namespace) == attachment.metadata.namespace.as_ref())
    }

    /// Those that are bound, each with its node.
    fn pods_of<'a>(
        &'a self,
        attachment: &'a StorageAttachment,
    ) -> impl Iterator<Item = (&'a PodFacts, &'a String)> {
        self.all_pods_of(attachment).filter_map(|pod| Some((pod, pod.node.as_ref()?)))
    }

    /// For every node that needs a plan, or is among those that have one.
    pub(crate) fn plan<'a>(
        &'a self,
        lookup: &impl Lookup,
        attachments: &[Rc<StorageAttachment>],
        volumes: &Volumes,
        planned: impl Iterator<Item = &'a String>,
    ) -> BTreeMap<String, Vec<PlannedBind>> {
        let mut plans: BTreeMap<_, Vec<_>> =
            planned.chain(self.reported.keys()).map(|node| (node.clone(), Vec::new())).collect();
        // The pods of a workload that has ended keep their storage, for a last checkpoint.
        let is_mounted = |attachment: &&Rc<StorageAttachment>| {
            attachment.is_in_force() || lookup.live_attachee(attachment).is_none()
        };
        for attachment in attachments.iter().filter(is_mounted) {
            let key = key_of(attachment);
            let volume = volumes.get(&key);
            let bound_to = volume.and_then(|volume| volume.claim.as_ref().ok()?.volume.clone());
            let host_path = volume.and_then(|volume| volume.bound_to(lookup)?.host_path.clone());
            for (pod, node) in self.pods_of(attachment).filter(|(pod, _)| pod.attaches_live) {
                let holder = self.holders.get(&(key.clone(), node.clone())).filter(|holder| {
                    holder.phase == PodPhase::Running && holder.deleting.is_none()
                });
                let source = holder.zip(bound_to.clone()).map(|(holder, volume)| {
                    host_path.clone().map_or(
                        BindSource::Holder { pod: holder.uid.clone(), volume },
                        BindSource::HostPath,
                    )
                });
                plans.entry(node.clone()).or_default().push(PlannedBind {
                    namespace: key.0.clone(),
                    pod: pod.uid.clone(),
                    storage: key.1.clone(),
                    read_only: attachment.spec.read_only,
                    make_writable: volume.is_some_and(|volume| volume.storage.may_change_modes()),
                    source,
                });
            }
        }
        plans
    }

    pub(crate) fn holding_node(&self, key: &Key) -> Option<&str> {
        let mut holders = self
            .holders
            .range((key.clone(), String::new())..)
            .take_while(|((found, _), _)| found == key);
        // One that the scheduler turns away has mounted nothing.
        let holder = holders.find(|(_, holder)| holder.node.is_some() || holder.trouble.is_none());
        holder.map(|((_, node), _)| node).or(self.claimed.get(key)).map(String::as_str)
    }

    /// In that pod, or with none in any.
    fn binds<'a>(
        &'a self,
        ((namespace, storage), node): &'a Place,
        pod: Option<&'a str>,
    ) -> impl Iterator<Item = &'a BindReport> {
        let on_node = self.reported.get(node).into_iter().flatten();
        on_node.filter(move |bind| {
            bind.namespace == *namespace
                && bind.storage == *storage
                && pod.is_none_or(|pod| bind.pod == pod)
        })
    }

    pub(crate) fn may_be_bound(&self, place: &Place, pod: Option<&str>) -> bool {
        self.behind.contains(&place.1) || self.binds(place, pod).any(|bind| bind.mounted)
    }

    pub(crate) fn progress(&self, attachment: &StorageAttachment) -> (AttachmentPhase, String) {
        let key = key_of(attachment);
        let lacking = |(pod, node): (&PodFacts, &String)| {
            if !pod.attaches_live {
                return (!pod.plain_storage.contains(&key.1)).then(|| "it takes effect at the next start, since these pods do not have Lattice's CSI driver".to_owned());
            }
            let place = (key.clone(), node.clone());
            let bind = self.binds(&place, Some(&pod.uid)).next();
            let why = self
                .unheld
                .get(&place)
                .or(bind.map(|bind| &bind.problem))
                .map_or("its agent has not answered", String::as_str);
            bind.is_none_or(|bind| !bind.mounted).then(|| format!("waits for node {node}: {why}"))
        };
        match (self.pods_of(attachment).find_map(lacking), self.pods_of(attachment).count()) {
            (Some(why), _) => (AttachmentPhase::Pending, why),
            (None, 0) => (
                AttachmentPhase::Pending,
                "granted; it will be in place when the pods start".to_owned(),
            ),
            (None, pods) => {
                (AttachmentPhase::Attached, format!("mounted in {}", counted(pods, "pod")))
            }
        }
    }

    pub(crate) fn why_not_detached(
        &self,
        lookup: &impl Lookup,
        attachment: &StorageAttachment,
    ) -> Option<String> {
        let (key, has_ended) = (key_of(attachment), lookup.live_attachee(attachment).is_none());
        if let Some(pod) =
            self.all_pods_of(attachment).find(|pod| has_ended || pod.plain_storage.contains(&key.1))
        {
            return Some(format!("it stays mounted until pod {} ends", pod.name));
        }
        self.pods_of(attachment).find_map(|(pod, node)| {
            let place = (key.clone(), node.clone());
            let problem = self
                .binds(&place, Some(&pod.uid))
                .map(|bind| bind.problem.as_str())
                .find(|problem| !problem.is_empty());
            (pod.attaches_live && self.may_be_bound(&place, Some(&pod.uid))).then(|| {
                format!(
                    "node {node} has not unmounted it from pod {}: {}",
                    pod.name,
                    problem.unwrap_or("its agent has not answered")
                )
            })
        })
    }
}
