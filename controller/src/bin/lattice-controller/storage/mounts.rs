//! Getting granted storage into pods that run. A holder pod has the kubelet mount the claim on
//! the node, and the node's plan tells its driver which pods to bind that into.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Resource, ResourceExt, api::DeleteParams};
use lattice_common::{
    api::{AttachmentPhase, BindReport, StorageAttachment, names},
    cluster::call,
    duration::after,
    mounts::{BindSource, MountPlan, PLAN_KEY, PlannedBind, plan_name},
    text::counted,
};
use lattice_controller::fleet::pods::{PodFacts, PodPhase};
use serde_json::json;

use super::{
    target::Target,
    volumes::{Key, Volume, Volumes, key_of},
};
use crate::{
    context::{Context, named, post_params},
    nodes::Fleet,
};

const RETRY: Duration = Duration::from_secs(5);

/// A storage, and a node.
type Place = (Key, String);

/// How things stand after a pass.
#[derive(Default)]
pub(super) struct Mounts {
    /// A node on which a pod has each storage as a plain claim.
    claimed: HashMap<Key, String>,
    /// Those that have not ended, by their workload's UID.
    pods: HashMap<String, Vec<Rc<PodFacts>>>,
    holders: BTreeMap<Place, Rc<PodFacts>>,
    /// Why a place has no running holder.
    unheld: HashMap<Place, String>,
    reported: HashMap<String, Vec<BindReport>>,
    /// Nodes that have not yet carried out their newest plan.
    behind: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Holders {
    refused: HashMap<Place, (String, Timestamp)>,
}

impl Holders {
    pub(super) async fn pass(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        volumes: &Volumes,
    ) -> Mounts {
        let mut mounts = Mounts::read(context, fleet);
        let plans = mounts.plan(context, volumes);
        let wanted: BTreeSet<Place> = plans
            .iter()
            .flat_map(|(node, binds)| {
                binds
                    .iter()
                    .map(|bind| ((bind.namespace.clone(), bind.storage.clone()), node.clone()))
            })
            .collect();
        for (node, binds) in plans {
            if !publish(context, fleet, &node, binds).await {
                mounts.behind.insert(node);
            }
        }
        // Binds outlive their holder, and the claim could then be deleted under a job that writes to it.
        for (place, holder) in mounts.holders.iter().filter(|(_, holder)| holder.deleting.is_none())
        {
            if holder.has_ended() {
                let why = format!(
                    "its holder pod ended: {}",
                    holder.trouble.as_deref().unwrap_or_default()
                );
                self.refused.insert(place.clone(), (why, after(context.now, 3 * RETRY)));
            }
            if holder.has_ended() || !(wanted.contains(place) || mounts.may_be_bound(place, None)) {
                let api = Api::<Pod>::namespaced(context.client.clone(), &holder.namespace);
                let deleted = call(api.delete(&holder.name, &DeleteParams::default())).await;
                context.note(
                    "a holder",
                    &holder.name,
                    deleted.map(|either| either.map_left(|pod| context.world.pods.wrote(pod))),
                );
            }
        }
        self.refused.retain(|_, (_, until)| *until > context.now);
        for (place, volume) in
            wanted.iter().filter_map(|place| Some((place, volumes.get(&place.0)?)))
        {
            if let Err(why) = self.ensure(context, &mut mounts, place, volume).await {
                mounts.unheld.insert(place.clone(), why);
            }
        }
        mounts
    }

    async fn ensure(
        &mut self,
        context: &Context<'_>,
        mounts: &mut Mounts,
        place: &Place,
        volume: &Volume,
    ) -> Result<(), String> {
        if let Some(holder) = mounts.holders.get(place) {
            let warning = || {
                context
                    .world
                    .warnings
                    .all()
                    .iter()
                    .find_map(|found| (**found).clone().filter(|(uid, _)| *uid == holder.uid))
                    .map(|(_, text)| text)
            };
            let trouble = (holder.phase != PodPhase::Running)
                .then(|| holder.trouble.clone().or_else(warning))
                .flatten();
            return trouble.map_or(Ok(()), |why| {
                Err(format!("its holder pod {} cannot start: {why}", holder.name))
            });
        }
        if let Some(other) = mounts
            .holding_node(&place.0)
            .filter(|other| *other != place.1 && !volume.can.supports_concurrent_mounts)
        {
            return Err(format!(
                "node {other} has it mounted, and the backend allows only one (supportsConcurrentMounts is false)"
            ));
        }
        if let Some((why, _)) = self.refused.get(place) {
            return Err(why.clone());
        }
        let pod = holder(volume, &place.1, &context.options.agent_image)
            .map_err(|error| error.to_string())?;
        match call(
            Api::<Pod>::namespaced(context.client.clone(), &place.0.0).create(&post_params(), &pod),
        )
        .await
        {
            Ok(created) => {
                mounts.holders.insert(place.clone(), Rc::new(PodFacts::from(&created)));
                context.world.pods.wrote(created);
                Ok(())
            }
            Err(error) => {
                let why = format!("cannot create its holder pod: {error}");
                self.refused.insert(place.clone(), (why.clone(), after(context.now, RETRY)));
                Err(why)
            }
        }
    }
}

/// It goes through the scheduler, since some claims are bound only then. It has no `fsGroup`, which would rewrite every file.
fn holder(volume: &Volume, node: &str, image: &str) -> serde_json::Result<Pod> {
    let (name, small) = (volume.storage.name_any(), json!({"cpu": "10m", "memory": "32Mi"}));
    let on_node = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
    serde_json::from_value(json!({
        "metadata": {
            "name": format!("{}-{name}", plan_name(node)),
            "labels": {names::STORAGE_LABEL: name, names::MANAGED_BY_LABEL.0: names::MANAGED_BY_LABEL.1, "istio.io/dataplane-mode": "none", "sidecar.istio.io/inject": "false"},
            "annotations": {names::NODE_ANNOTATION: node},
            "ownerReferences": [volume.storage.controller_owner_ref(&())],
        },
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_node}},
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "hold",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["lattice-agent", "hold"],
                "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
                "resources": {"requests": small, "limits": {"cpu": "200m", "memory": "64Mi"}},
                "securityContext": lattice_controller::compile::unprivileged(),
                "volumeMounts": [{"name": "storage", "mountPath": "/storage", "readOnly": true}],
            }],
            "volumes": [{"name": "storage", "persistentVolumeClaim": {"claimName": volume.storage.claim_name()}}],
        },
    }))
}

/// Returns whether the node has carried this very plan out, or is past caring.
async fn publish(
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
    fn read(context: &Context<'_>, fleet: &Fleet) -> Self {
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
        pods.map(|pod| &**pod)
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
    fn plan(&self, context: &Context<'_>, volumes: &Volumes) -> BTreeMap<String, Vec<PlannedBind>> {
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
            let host_path =
                bound_to.as_ref().and_then(|name| world.volumes.get("", name)?.host_path.clone());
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

    fn may_be_bound(&self, place: &Place, pod: Option<&str>) -> bool {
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
