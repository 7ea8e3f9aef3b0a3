//! Carrying grants out on the nodes: each node's plan of mounts, and the holder pods.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use lattice_common::{
    api::{StorageAttachment, names},
    duration::after,
    mounts::{MountPlan, PLAN_KEY, PlannedBind, plan_name},
};

use crate::{
    cache::digest,
    fleet::{
        Fleet, FleetNode,
        pods::{PodFacts, PodPhase},
    },
    reconcile::{Context, context::named},
    storage::{Key, Mounts, Place, StorageVolume, Volumes, holder},
    writer::{Change, Object, Priority},
};

const CREATE: &str = "create";
/// Before a holder that has ended is replaced.
const PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Holders {
    /// Why each place's last holder ended, and when it may have another.
    ended: HashMap<Place, (String, Timestamp)>,
}

fn pod_object(context: &Context<'_>, place: &Place) -> Object {
    Object::new(context.cache.pods.kind, &place.0.0, &holder::name(place))
}

impl Holders {
    pub(super) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        attachments: &[Rc<StorageAttachment>],
        volumes: &Volumes,
    ) -> Mounts {
        let mut mounts = Mounts::new(&context.index.pods, fleet, context.now);
        let config_maps = context.cache.config_maps.all();
        let planned =
            config_maps.iter().filter_map(|map| map.annotations().get(names::NODE_ANNOTATION));
        let mut wanted = BTreeSet::new();
        for (node, binds) in mounts.plan(context.cache, attachments, volumes, planned) {
            wanted.extend(
                binds
                    .iter()
                    .map(|bind| ((bind.namespace.clone(), bind.storage.clone()), node.clone())),
            );
            if fleet.get(&node).is_some_and(|found| !publish(context, found, binds)) {
                mounts.behind.insert(node);
            }
        }
        for (place, holder) in &mounts.holders {
            self.remove_if_needless(
                context,
                fleet,
                holder,
                place,
                holder::is_needless(holder, place, &wanted, &mounts),
            );
        }
        self.ended.retain(|_, (_, until)| *until > context.now);

        // A holder that is being created has its storage as much as one that exists.
        let is_being_created = |place: &&Place| {
            context.writes.queue.current(&pod_object(context, place).target()) == Some(CREATE)
        };
        let mut next_nodes: HashMap<&Key, &str> = wanted
            .iter()
            .filter(is_being_created)
            .map(|(key, node)| (key, node.as_str()))
            .collect();
        for place in &wanted {
            let Some(volume) = volumes.get(&place.0) else { continue };
            let problem = if let Some(holder) = mounts.holders.get(place) {
                trouble(context, holder)
            } else {
                let holding = mounts
                    .holding_node(&place.0)
                    .unwrap_or_else(|| next_nodes.entry(&place.0).or_insert(&place.1));
                holder::obstacle(volume, place, Some(holding))
                    .or_else(|| self.create(context, volume, place))
            };
            mounts.unheld.extend(problem.map(|why| (place.clone(), why)));
        }
        mounts
    }

    fn remove_if_needless(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        holder: &PodFacts,
        place: &Place,
        is_needless: bool,
    ) {
        let object = Object::new(context.cache.pods.kind, &holder.namespace, &holder.name);
        let write =
            |purpose| object.target().write(purpose, Priority::Work).based_on(digest(&holder.uid));
        let is_lost = || fleet.get(&place.1).is_some_and(|node| node.member().is_lost(context.now));
        match holder.deleting {
            None if is_needless => {
                if holder.has_ended() {
                    let why = format!(
                        "its holder pod ended: {}",
                        holder.trouble.as_deref().unwrap_or_default()
                    );
                    self.ended.insert(place.clone(), (why, after(context.now, PAUSE)));
                }
                context.writes.submit(write("stop"), || {
                    Change::of([object.clone().delete(&holder.uid)])
                        .noting("deleted a holder that is no longer needed")
                });
            }
            // No kubelet will confirm that it has stopped, and it would keep the storage from every other node.
            Some(deadline) if deadline <= context.now && is_lost() => {
                context.writes.submit(write("abandon"), || {
                    Change::of([object.clone().delete_by_force(&holder.uid)])
                        .noting("deleted a holder by force, since its node is lost")
                });
            }
            _ => {}
        }
    }

    /// Returns why there is none yet, if anything stands in the way.
    fn create(
        &self,
        context: &Context<'_>,
        volume: &StorageVolume,
        place: &Place,
    ) -> Option<String> {
        if let Some((why, _)) = self.ended.get(place) {
            return Some(why.clone());
        }
        let object = pod_object(context, place);
        let error = context.writes.error(&object.target(), CREATE);
        context.writes.submit(object.target().write(CREATE, Priority::Work), || {
            Change::of([object.create(&holder::pod(
                &volume.storage,
                place,
                &context.options.agent_image,
            ))])
        });
        error.map(|error| format!("cannot create its holder pod: {}", error.cause()))
    }
}

fn trouble(context: &Context<'_>, holder: &PodFacts) -> Option<String> {
    let warning = || context.index.warning(&holder.uid).map(|warning| &warning.text);
    let why =
        holder.trouble.as_ref().or_else(warning).filter(|_| holder.phase != PodPhase::Running)?;
    Some(format!("its holder pod {} cannot start: {why}", holder.name))
}

/// Returns whether the node has carried this very plan out, or is past caring.
fn publish(context: &Context<'_>, node: &FleetNode, binds: Vec<PlannedBind>) -> bool {
    let (member, name) = (node.member(), plan_name(node.name()));
    let stored = context.own_config_map(&name).and_then(|map| MountPlan::in_config_map(&map));
    if let Some(plan) = stored.filter(|plan| plan.binds == binds) {
        let is_being_replaced =
            context.writes.queue.current(&context.own_config_map_object(&name).target()).is_some();
        let done = member.report.and_then(|report| report.mounts.as_ref());
        return member.is_lost(context.now)
            || (!is_being_replaced && done.is_some_and(|done| done.revision == plan.revision));
    }
    let mut metadata = named(&name);
    metadata.annotations =
        Some([(names::NODE_ANNOTATION.to_owned(), node.name().to_owned())].into());
    metadata.owner_references = member.node.owner_ref(&()).map(|owner| vec![owner]);
    context.publish(
        metadata,
        PLAN_KEY,
        MountPlan { revision: context.now.to_string(), binds }.text(),
    );
    false
}
