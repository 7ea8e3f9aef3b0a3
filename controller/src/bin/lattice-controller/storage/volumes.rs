//! Each ProjectStorage's claim. It has no owner, so nothing but deleting the ProjectStorage deletes it.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use lattice_common::{
    api::{
        Capabilities, ProjectStorage, ProjectStorageStatus, StorageAttachment, StorageBackend,
        StoragePhase, names,
    },
    cluster::call,
    duration::after,
    text::listed,
};
use lattice_controller::storage::crowding;
use serde_json::json;

use super::{mounts::Mounts, set_finalizer};
use crate::{
    context::{Context, post_params},
    platform::cluster_in_force,
    world::{
        World,
        facts::{self, Claim},
    },
};

const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Volume {
    pub(super) storage: ProjectStorage,
    /// Or why there is none that can be used.
    pub(super) claim: Result<Rc<Claim>, String>,
    pub(super) can: Capabilities,
    backend: Option<String>,
    /// Why it has not grown.
    stuck: Option<String>,
}

impl Volume {
    pub(super) fn bound_to(&self, world: &World) -> Option<Rc<facts::Volume>> {
        world.volumes.get("", self.claim.as_ref().ok()?.volume.as_ref()?)
    }
}

/// A namespace and a storage's name.
pub(super) type Key = (String, String);
pub(super) type Volumes = BTreeMap<Key, Volume>;

pub(super) fn key_of(attachment: &StorageAttachment) -> Key {
    (attachment.namespace().unwrap_or_default(), attachment.spec.storage.clone())
}

#[derive(Default)]
pub(super) struct Claims {
    /// By UID and generation: the last write that was refused, and when to try again.
    refused: HashMap<(Option<String>, Option<i64>), (String, Timestamp)>,
}

impl Claims {
    pub(super) async fn ensure(&mut self, context: &Context<'_>) -> Volumes {
        let (world, mut volumes) = (context.world, Volumes::new());
        let backends = cluster_in_force(world)
            .map(|cluster| cluster.spec.storage.backends.clone())
            .unwrap_or_default();
        self.refused.retain(|_, (_, until)| *until > context.now);
        for stored in world.storages.all() {
            let guarded = if stored.metadata.deletion_timestamp.is_some() {
                None
            } else {
                set_finalizer(context, &world.storages, &*stored, true).await
            };
            let (storage, namespace) = (
                guarded.clone().unwrap_or_else(|| (*stored).clone()),
                stored.namespace().unwrap_or_default(),
            );
            let named = backends
                .iter()
                .find(|backend| Some(&backend.name) == storage.spec.backend.as_ref());
            let attempt = (storage.uid(), storage.metadata.generation);
            if guarded.is_some()
                && !self.refused.contains_key(&attempt)
                && let Err(why) = write_claim(context, &storage, named).await
            {
                self.refused.insert(attempt.clone(), (why, after(context.now, RETRY)));
            }
            let stuck = self.refused.get(&attempt).map(|(why, _)| why.clone());
            let claim = usable(
                &storage,
                world.claims.get(&namespace, storage.claim_name()),
                named.is_some(),
            )
            .map_err(|why| stuck.clone().unwrap_or(why));
            // A tenant cannot gain a backend's capabilities by naming it for a claim of another class.
            let has_its_class = |backend: &&StorageBackend| {
                claim.as_ref().map_or(storage.spec.claim_name.is_none(), |claim| {
                    claim.class.as_ref() == Some(&backend.storage_class)
                })
            };
            let backend = named
                .into_iter()
                .chain(backends.iter().filter(|_| claim.is_ok()))
                .find(has_its_class);
            let (can, backend) = (
                backend.map(StorageBackend::capabilities).unwrap_or_default(),
                backend.map(|backend| backend.name.clone()),
            );
            volumes.insert(
                (namespace, storage.name_any()),
                Volume { storage, claim, can, backend, stuck },
            );
        }
        volumes
    }
}

fn is_made_for(claim: &Claim, storage: &ProjectStorage) -> bool {
    storage.spec.claim_name.is_none() && claim.storage == storage.metadata.name
}

fn was_bound(storage: &ProjectStorage) -> bool {
    storage.status.as_ref().is_some_and(|status| status.capacity.is_some())
}

fn usable(
    storage: &ProjectStorage,
    claim: Option<Rc<Claim>>,
    has_backend: bool,
) -> Result<Rc<Claim>, String> {
    let (name, is_new) = (storage.claim_name(), storage.spec.claim_name.is_none());
    Err(match claim {
        Some(claim) if claim.is_deleting => format!("its claim {name} is being deleted"),
        Some(claim) if is_new && !is_made_for(&claim, storage) => {
            format!("a claim named {name} exists; use it through claimName, or choose another name")
        }
        Some(claim) => return Ok(claim),
        None if is_new && was_bound(storage) => {
            format!("its claim {name} was deleted; restore it, or delete this and start empty")
        }
        None if is_new && !has_backend => format!(
            "the LatticeCluster declares no storage backend {}",
            storage.spec.backend.as_deref().unwrap_or_default()
        ),
        None => format!("the claim {name} does not exist"),
    })
}

/// Creates or grows it.
async fn write_claim(
    context: &Context<'_>,
    storage: &ProjectStorage,
    backend: Option<&StorageBackend>,
) -> Result<(), String> {
    let (namespace, name, Some(size)) =
        (storage.namespace().unwrap_or_default(), storage.claim_name(), &storage.spec.size)
    else {
        return Ok(());
    };
    let (api, resources) = (
        Api::<PersistentVolumeClaim>::namespaced(context.client.clone(), &namespace),
        json!({"requests": {"storage": size.0}}),
    );
    let written = match (context.world.claims.get(&namespace, name), backend) {
        (Some(claim), _) if is_made_for(&claim, storage) && size.whole().ok() > claim.requested => {
            let patch = Patch::Merge(json!({"spec": {"resources": resources}}));
            call(api.patch(name, &PatchParams::default(), &patch))
                .await
                .map_err(|error| format!("cannot grow it to {size}: {error}"))
        }
        // An empty volume must not silently take the place of one that held data.
        (None, Some(backend)) if !was_bound(storage) => {
            let mode =
                if backend.supports_concurrent_mounts { "ReadWriteMany" } else { "ReadWriteOnce" };
            let claim = serde_json::from_value(json!({
                "metadata": {"name": name, "labels": {names::STORAGE_LABEL: name, names::MANAGED_BY_LABEL.0: names::MANAGED_BY_LABEL.1}},
                "spec": {"accessModes": [mode], "storageClassName": backend.storage_class, "resources": resources},
            }));
            call(api.create(&post_params(), &claim.map_err(|error| error.to_string())?))
                .await
                .map_err(|error| format!("cannot create its claim: {error}"))
        }
        _ => return Ok(()),
    };
    written.map(|claim| context.world.claims.wrote(claim))
}

pub(super) async fn report(context: &Context<'_>, volumes: &Volumes, mounts: &Mounts) {
    let mut users: HashMap<Key, Vec<String>> = HashMap::new();
    for attachment in
        context.world.attachments.all().iter().filter(|attachment| attachment.grant().is_some())
    {
        users.entry(key_of(attachment)).or_default().push(attachment.spec.target.to_string());
    }
    for (key, Volume { storage, claim, can, backend, stuck }) in volumes {
        let (used_by, is_deleting) =
            (users.remove(key).unwrap_or_default(), storage.metadata.deletion_timestamp.is_some());
        let is_made_by_us = claim.as_ref().is_ok_and(|claim| is_made_for(claim, storage));
        let shares_it = |(other, volume): &(&Key, &Volume)| {
            other.0 == key.0 && other.1 != key.1 && volume.storage.claim_name() == key.1
        };
        let sharers: Vec<_> = volumes
            .iter()
            .filter(|_| is_deleting && is_made_by_us)
            .filter(shares_it)
            .map(|(other, _)| &other.1)
            .collect();
        let (phase, message) = match (claim, mounts.holding_node(key)) {
            _ if !sharers.is_empty() => (
                StoragePhase::Deleting,
                format!("waits while its claim is also that of storage {}", listed(&sharers, 8)),
            ),
            _ if is_deleting && !used_by.is_empty() => (
                StoragePhase::Deleting,
                format!("waits until it is detached from {}", listed(&used_by, 8)),
            ),
            (_, Some(node)) if is_deleting => {
                (StoragePhase::Deleting, format!("waits until node {node} has unmounted it"))
            }
            _ if is_deleting => {
                delete(context, storage, claim.as_deref().ok()).await;
                continue;
            }
            (Err(why), _) => (StoragePhase::Pending, why.clone()),
            (Ok(claim), _) => {
                let unbound = claim.volume.is_none().then(|| {
                    "its claim is not bound yet; some storage classes wait for the first pod"
                        .to_owned()
                });
                (
                    StoragePhase::Ready,
                    stuck.clone().or(crowding(*can, used_by.len())).or(unbound).unwrap_or_default(),
                )
            }
        };
        let capacity = claim
            .as_ref()
            .ok()
            .and_then(|claim| claim.capacity.clone())
            .or_else(|| storage.status.as_ref()?.capacity.clone());
        let status = Some(ProjectStorageStatus {
            phase,
            message,
            backend: backend.clone(),
            capacity,
            capabilities: *can,
            used_by,
        });
        if status != storage.status {
            context.note(
                "a ProjectStorage",
                &key.1,
                context
                    .write_status(
                        &context.world.storages,
                        &ProjectStorage { status, ..storage.clone() },
                    )
                    .await,
            );
        }
    }
}

async fn delete(
    context: &Context<'_>,
    storage: &ProjectStorage,
    claim: Option<&Claim>,
) -> Option<()> {
    let is_guarded = storage.finalizers().iter().any(|name| name == names::STORAGE_FINALIZER);
    if let Some(claim) = claim.filter(|claim| is_guarded && is_made_for(claim, storage)) {
        // Removing Lattice's CRDs deletes every ProjectStorage, which is not a user's wish to lose its data.
        let definition = call(
            Api::<CustomResourceDefinition>::all(context.client.clone())
                .get_metadata(ProjectStorage::crd_name()),
        )
        .await;
        if context
            .note("a ProjectStorage", storage.claim_name(), definition)?
            .metadata
            .deletion_timestamp
            .is_none()
        {
            let params = DeleteParams::default().preconditions(Preconditions {
                uid: Some(claim.uid.clone()),
                resource_version: None,
            });
            let api = Api::<PersistentVolumeClaim>::namespaced(
                context.client.clone(),
                &storage.namespace()?,
            );
            context.note(
                "a claim",
                storage.claim_name(),
                call(api.delete(storage.claim_name(), &params)).await,
            )?;
        }
    }
    set_finalizer(context, &context.world.storages, storage, false).await.map(drop)
}
