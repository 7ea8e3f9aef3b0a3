//! Which storage each node is to bind into which pod, and how far that has got.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use kube::{Resource, ResourceExt};
use lattice_common::{
    api::{AttachmentPhase, BindReport, StorageAttachment, names},
    mounts::{BindSource, MountPlan, PLAN_KEY, PlannedBind, plan_name},
    text::counted,
};
use lattice_controller::fleet::pods::{PodFacts, PodPhase};

use super::{
    target::Target,
    volumes::{Key, Volumes, key_of},
};
use crate::{
    context::{Context, named},
    nodes::Fleet,
    world::PodEntry,
};

/// A storage, and a node.
pub(super) type Place = (Key, String);

/// How things stand after a pass.
#[derive(Default)]
pub(super) struct Mounts {
    /// A node on which a pod has each storage as a plain claim.
    claimed: HashMap<Key, String>,
    /// Those that have not ended, by their workload's UID.
    pods: HashMap<String, Vec<Rc<PodEntry>>>,
    pub(super) holders: BTreeMap<Place, Rc<PodEntry>>,
    /// Why a place has no running holder.
    pub(super) unheld: HashMap<Place, String>,
    reported: HashMap<String, Vec<BindReport>>,
    /// Nodes that have not yet carried out their newest plan.
    pub(super) behind: BTreeSet<String>,
}

/// Returns whether the node has carried this very plan out, or is past caring.
pub(super) async fn publish(
    context: &Context<'_>,
    fleet: &Fleet,
    node: &str,
    binds: Vec<PlannedBind>,
) -> bool {
    let Some(member) = fleet.get(node).map(|known| known.member()) else { return true };
    let stored = context.world.config_maps.get(&context.options.namespace, &plan_name(node));
    if let Some(plan) =
        stored.and_then(|map| MountPlan::in_config_map(&map)).filter(|plan| plan.binds == binds)
    {
        return member.is_lost(context.now)
            || member
                .report
                .and_then(|report| report.mounts.as_ref())
                .is_some_and(|done| done.revision == plan.revision);
    }
    let mut metadata = named(&plan_name(node));
    metadata.annotations = Some([(names::NODE_ANNOTATION.to_owned(), node.to_owned())].into());
    metadata.owner_references = member.node.owner_ref(&()).map(|owner| vec![owner]);
    context
        .publish(metadata, PLAN_KEY, MountPlan { revision: context.now.to_string(), binds }.text())
        .await;
    false
}

impl Mounts {
    pub(super) fn read(context: &Context<'_>, fleet: &Fleet) -> Self {
        let mut mounts = Self::default();
        for pod in context.world.pods.all() {
            if let Some((storage, node)) = pod.holds.clone() {
                mounts.holders.insert(((pod.namespace.clone(), storage), node), pod);
            } else if let Some(uid) = pod.workload.clone().filter(|_| !pod.has_ended()) {
                for (storage, node) in pod
                    .plain_storage
                    .iter()
                    .filter_map(|storage| Some((storage, pod.node.as_ref()?)))
                {
                    mounts.claimed.insert((pod.namespace.clone(), storage.clone()), node.clone());
                }
                mounts.pods.entry(uid).or_default().push(pod);
            }
        }
        for member in fleet
            .nodes
            .iter()
            .map(|known| known.member())
            .filter(|member| !member.is_lost(context.now))
        {
            let binds = member
                .report
                .and_then(|report| Some(&report.mounts.as_ref()?.binds))
                .filter(|binds| !binds.is_empty());
            mounts.reported.extend(binds.map(|binds| (member.name().to_owned(), binds.clone())));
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

    /// Every node that has or needs a plan.
    pub(super) fn plan(
        &self,
        context: &Context<'_>,
        volumes: &Volumes,
    ) -> BTreeMap<String, Vec<PlannedBind>> {
        let (world, config_maps) = (context.world, context.world.config_maps.all());
        let planned =
            config_maps.iter().filter_map(|map| map.annotations().get(names::NODE_ANNOTATION));
        let mut plans: BTreeMap<_, Vec<_>> =
            planned.chain(self.reported.keys()).map(|node| (node.clone(), Vec::new())).collect();
        // The pods of a workload that has ended keep their storage, for a last checkpoint.
        for attachment in world.attachments.all().iter().filter(|attachment| {
            attachment.is_in_force() || Target::live(world, attachment).is_none()
        }) {
            let key = key_of(attachment);
            let volume = volumes.get(&key);
            let bound_to = volume.and_then(|volume| volume.claim.as_ref().ok()?.volume.clone());
            let host_path = volume.and_then(|volume| volume.bound_to(world)?.host_path.clone());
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

    pub(super) fn holding_node(&self, key: &Key) -> Option<&str> {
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

    pub(super) fn may_be_bound(&self, place: &Place, pod: Option<&str>) -> bool {
        self.behind.contains(&place.1) || self.binds(place, pod).any(|bind| bind.mounted)
    }

    pub(super) fn progress(&self, attachment: &StorageAttachment) -> (AttachmentPhase, String) {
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

    pub(super) fn why_not_detached(
        &self,
        context: &Context<'_>,
        attachment: &StorageAttachment,
    ) -> Option<String> {
        let (key, has_ended) =
            (key_of(attachment), Target::live(context.world, attachment).is_none());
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
