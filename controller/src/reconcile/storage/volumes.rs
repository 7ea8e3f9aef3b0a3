//! Creating, growing and deleting each ProjectStorage's claim.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use kube::{CustomResourceExt, ResourceExt};
use lattice_common::api::{ProjectStorage, StorageAttachment, StorageBackend};
use serde_json::Value;

use super::{attachments::may_be_granted, finalizer_step, has_finalizer, set_finalizer};
use crate::{
    reconcile::{Context, context::object},
    storage::{ClaimWrite, Key, Mounts, StorageVolume, Volumes, key_of},
    writer::{Change, Object, Priority, Step, WriteError},
};

const RESIZE: &str = "size";

pub(super) fn ensure_claims(context: &Context<'_>) -> Volumes {
    let cache = context.cache;
    let backends = cache
        .cluster_in_force()
        .map(|cluster| cluster.spec.storage.backends.clone())
        .unwrap_or_default();
    let mut volumes = Volumes::new();
    for storage in cache.storages.all() {
        let is_guarded = storage.metadata.deletion_timestamp.is_none()
            && set_finalizer(context, cache.storages.kind, &*storage, true);
        let write_error = is_guarded.then(|| write_claim(context, &storage, &backends)).flatten();
        let key = (storage.namespace().unwrap_or_default(), storage.name_any());
        volumes.insert(key, StorageVolume::new(cache, storage, &backends, write_error));
    }
    volumes
}

fn claim_object(context: &Context<'_>, storage: &ProjectStorage) -> Object {
    Object::new(
        context.cache.claims.kind,
        &storage.namespace().unwrap_or_default(),
        storage.claim_name(),
    )
}

/// Returns why the last try failed, if another is needed.
fn write_claim(
    context: &Context<'_>,
    storage: &ProjectStorage,
    backends: &[StorageBackend],
) -> Option<String> {
    let claim = claim_object(context, storage);
    let target = claim.target();
    let (step, what) = match ClaimWrite::needed(context.cache, storage, backends)? {
        ClaimWrite::Create(body) => (claim.create(&body), "create its claim".to_owned()),
        ClaimWrite::Grow(patch) => {
            (claim.patch(patch), format!("grow it to {}", storage.spec.size.as_ref()?))
        }
    };
    let error = context.writes.error(&target, RESIZE);
    let generation = storage.metadata.generation.unwrap_or(0).cast_unsigned();
    context
        .writes
        .submit(target.write(RESIZE, Priority::Work).based_on(generation), || Change::of([step]));
    Some(format!("cannot {what}: {}", error?.cause()))
}

pub(super) fn report(
    context: &Context<'_>,
    attachments: &[Rc<StorageAttachment>],
    volumes: &Volumes,
    mounts: &Mounts,
) {
    let mut users: HashMap<Key, Vec<String>> = HashMap::new();
    let mut being_granted = HashSet::new();
    for attachment in attachments {
        if attachment.grant().is_some() {
            users.entry(key_of(attachment)).or_default().push(attachment.spec.target.to_string());
        } else if may_be_granted(context, attachment) {
            being_granted.insert(key_of(attachment));
        }
    }
    for (key, volume) in volumes {
        match volume.status(
            volumes,
            users.remove(key).unwrap_or_default(),
            mounts.holding_node(key),
        ) {
            Some(status) if volume.storage.status.as_ref() == Some(&status) => {}
            Some(status) => {
                context.write_status(context.cache.storages.kind, &*volume.storage, &status, None);
            }
            None if being_granted.contains(key) => {}
            None => delete(context, volume),
        }
    }
}

/// Removing Lattice's CRDs deletes every ProjectStorage, which is not a user's wish to lose its data.
fn delete(context: &Context<'_>, volume: &StorageVolume) {
    let (cache, storage) = (context.cache, &*volume.storage);
    if !has_finalizer(storage) {
        return;
    }
    let mut change = Change::default();
    let is_uninstalling =
        cache.crds.get("", ProjectStorage::crd_name()).is_none_or(|crd| crd.is_deleting);
    if let Some(claim) = volume.own_claim().filter(|_| !is_uninstalling) {
        // The watch of CRDs may be behind.
        change.steps.push(Step::Require(
            Object::new(cache.crds.kind, "", ProjectStorage::crd_name()),
            crd_stays,
        ));
        change.steps.push(claim_object(context, storage).delete(&claim.uid));
        change.notice =
            Some(format!("deleted its claim {}, and so its data", storage.claim_name()));
    }
    change.steps.push(finalizer_step(cache.storages.kind, storage, false));
    context.writes.submit(
        object(cache.storages.kind, storage).target().write("delete", Priority::Work),
        || change,
    );
}

fn crd_stays(crd: Option<&Value>) -> Result<(), WriteError> {
    let stays = crd.is_some_and(|crd| crd["metadata"]["deletionTimestamp"].is_null());
    if stays {
        Ok(())
    } else {
        Err(WriteError::Missing(format!("the CRD {}", ProjectStorage::crd_name())))
    }
}
