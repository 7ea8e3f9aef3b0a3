//! Holder pods, for which the kubelet mounts a claim on a node, so that the driver can bind it from there.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Resource, ResourceExt, api::DeleteParams};
use lattice_common::{api::names, cluster::call, duration::after, mounts::plan_name};
use lattice_controller::fleet::pods::{PodFacts, PodPhase};
use serde_json::json;

use super::{
    mounts::{Mounts, Place, publish},
    volumes::{Volume, Volumes},
};
use crate::{
    context::{Context, post_params},
    nodes::Fleet,
    world::PodEntry,
};

const RETRY: Duration = Duration::from_secs(5);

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
                delete(context, holder, &DeleteParams::default()).await;
            }
        }
        // No kubelet will confirm that these have stopped, and they would keep the storage from every other node.
        for ((_, node), holder) in &mounts.holders {
            if holder.deleting.is_some_and(|deadline| deadline <= context.now)
                && fleet.get(node).is_some_and(|known| known.member().is_lost(context.now))
            {
                delete(context, holder, &DeleteParams::default().grace_period(0)).await;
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
                mounts.holders.insert(place.clone(), Rc::new(PodEntry::from(&created)));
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

async fn delete(context: &Context<'_>, holder: &PodFacts, params: &DeleteParams) {
    let api = Api::<Pod>::namespaced(context.client.clone(), &holder.namespace);
    let deleted = call(api.delete(&holder.name, params)).await;
    context.note(
        "a holder",
        &holder.name,
        deleted.map(|either| either.map_left(|pod| context.world.pods.wrote(pod))),
    );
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
