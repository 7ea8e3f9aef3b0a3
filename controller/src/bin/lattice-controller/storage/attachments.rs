//! StorageAttachments: making those that specs declare, granting them oldest first, and releasing them.

use std::collections::HashMap;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use lattice_common::{
    api::{
        Attach, AttachmentGrant, AttachmentPhase, MOUNT_ROOT, StorageAttachment,
        StorageAttachmentSpec, StorageAttachmentStatus, TargetKind,
    },
    cluster::call,
};
use lattice_controller::{
    compile::{Attached, Attachments},
    storage::{Use, crowding, objection},
};

use super::{
    mounts::Mounts,
    set_finalizer,
    target::Target,
    volumes::{Key, Volumes, key_of},
};
use crate::context::{Context, MOST_WRITES, concurrently, post_params};

const HAS_ENDED: &str = "has ended";

type Outcome = (AttachmentPhase, String);
/// By UID: why an attachment has no grant.
pub(super) type Refusals = HashMap<Option<String>, Outcome>;

fn api(context: &Context<'_>, attachment: &StorageAttachment) -> Api<StorageAttachment> {
    Api::namespaced(context.client.clone(), &attachment.namespace().unwrap_or_default())
}

fn declared(target: &Target, Attach { storage, read_only }: &Attach) -> StorageAttachment {
    let spec = StorageAttachmentSpec {
        storage: storage.clone(),
        target: target.named.clone(),
        read_only: *read_only,
        owner: target.owner.clone(),
    };
    let mut attachment = spec.into_resource(&target.id.namespace);
    attachment.metadata.owner_references = Some(vec![target.reference.clone()]);
    attachment
}

/// Creates those that a spec declares. Deletes those that it no longer does, and those whose workload has ended.
pub(super) async fn follow_specs(context: &Context<'_>, declaring: &[Target]) {
    let store = &context.world.attachments;
    let wanted = declaring
        .iter()
        .flat_map(|target| target.declared.iter().map(|attach| declared(target, attach)));
    let missing =
        wanted.filter(|wanted| store.get(&key_of(wanted).0, &wanted.name_any()).is_none());
    let create = async |wanted: StorageAttachment| {
        let created = call(api(context, &wanted).create(&post_params(), &wanted)).await;
        context.note(
            "a StorageAttachment",
            &wanted.name_any(),
            created.map(|stored| store.wrote(stored)),
        );
    };
    concurrently(missing.take(MOST_WRITES).map(create)).await;

    for attachment in
        store.all().iter().filter(|attachment| attachment.metadata.deletion_timestamp.is_none())
    {
        let is_of = |target: &Target| attachment.owner_references().contains(&target.reference);
        // One that came after the end stays, to say so.
        let has_waited =
            attachment.status.as_ref().is_some_and(|status| !status.message.ends_with(HAS_ENDED));
        let is_over = match Target::of(context.world, attachment) {
            Some(target) if is_of(&target) => {
                target.has_ended
                    || target
                        .declared
                        .iter()
                        .all(|attach| declared(&target, attach).spec != attachment.spec)
            }
            Some(target) => target.has_ended && (attachment.grant().is_some() || has_waited),
            None => attachment.grant().is_some(),
        };
        if is_over {
            let params = DeleteParams::default()
                .preconditions(Preconditions { uid: attachment.uid(), resource_version: None });
            let deleted =
                call(api(context, attachment).delete(&attachment.name_any(), &params)).await;
            context.note(
                "a StorageAttachment",
                &attachment.name_any(),
                deleted.map(|either| either.map_left(|stored| store.wrote(stored))),
            );
        }
    }
}

fn use_of<'a>(context: &Context<'_>, attachment: &'a StorageAttachment) -> Use<'a> {
    let pods = Target::of(context.world, attachment).map_or(1, |target| target.most_pods);
    Use { target: &attachment.spec.target, read_only: attachment.spec.read_only, pods }
}

fn judge(
    context: &Context<'_>,
    attachment: &StorageAttachment,
    volumes: &Volumes,
    others: &[Use<'_>],
) -> Result<AttachmentGrant, Outcome> {
    let (spec, key) = (&attachment.spec, key_of(attachment));
    let (waits, refused) =
        (|why| (AttachmentPhase::Pending, why), |why| (AttachmentPhase::Refused, why));
    let absent = |what: String| waits(format!("there is no {what} in namespace {}", key.0));
    let volume = volumes.get(&key).ok_or_else(|| absent(format!("ProjectStorage {}", key.1)))?;
    let target =
        Target::of(context.world, attachment).ok_or_else(|| absent(spec.target.to_string()))?;
    let why = match &target.owner {
        _ if target.has_ended => Some(format!("{} {HAS_ENDED}", spec.target)),
        _ if volume.storage.metadata.deletion_timestamp.is_some() => {
            Some(format!("storage {} is being deleted", key.1))
        }
        Some(owner) if !target.accepts(attachment) => Some(format!(
            "{} belongs to {owner}; only they or a project admin may attach to it, with spec.owner set to that name",
            spec.target
        )),
        _ => None,
    };
    why.map_or(Ok(()), |why| Err(refused(why)))?;
    volume.claim.as_ref().map_err(|why| waits(format!("storage {} is not ready: {why}", key.1)))?;
    objection(volume.can, use_of(context, attachment), others)
        .map_or(Ok(AttachmentGrant { target_uid: target.reference.uid }), |why| Err(refused(why)))
}

/// One at a time, and each is stored before the next is judged, so that two that race cannot both win.
pub(super) async fn grant(context: &Context<'_>, volumes: &Volumes) -> Refusals {
    let (store, mut refusals) = (&context.world.attachments, Refusals::new());
    let mut all = store.all();
    all.sort_by_key(|attachment| (attachment.grant().is_none(), attachment.creation_timestamp()));
    // Two storages may name one claim.
    let claim_of = |attachment: &StorageAttachment| {
        let key = key_of(attachment);
        volumes
            .get(&key)
            .map_or(key.clone(), |volume| (key.0, volume.storage.claim_name().to_owned()))
    };
    let mut uses: HashMap<Key, Vec<Use<'_>>> = HashMap::new();
    for attachment in all.iter().filter(|attachment| {
        attachment.grant().is_some() || attachment.metadata.deletion_timestamp.is_none()
    }) {
        let others = uses.entry(claim_of(attachment)).or_default();
        if attachment.grant().is_none() {
            let grant = match judge(context, attachment, volumes, others) {
                Ok(grant) => grant,
                Err(outcome) => {
                    refusals.insert(attachment.uid(), outcome);
                    continue;
                }
            };
            if let Some(guarded) = set_finalizer(context, store, &**attachment, true).await {
                store_status(
                    context,
                    &guarded,
                    (AttachmentPhase::Pending, "granted".to_owned()),
                    Some(grant),
                )
                .await;
            }
        }
        // Also after a write that failed, since it may have been stored all the same.
        others.push(use_of(context, attachment));
    }
    refusals
}

async fn store_status(
    context: &Context<'_>,
    attachment: &StorageAttachment,
    (phase, message): Outcome,
    grant: Option<AttachmentGrant>,
) {
    let is_news =
        attachment.status.as_ref().map(|status| status.phase).unwrap_or_default() != phase;
    let status = Some(StorageAttachmentStatus {
        phase,
        message: message.clone(),
        mount_path: format!("{MOUNT_ROOT}/{}", attachment.spec.storage),
        grant,
    });
    if status != attachment.status {
        let written = context
            .write_status(
                &context.world.attachments,
                &StorageAttachment { status, ..attachment.clone() },
            )
            .await;
        if context.note("a StorageAttachment", &attachment.name_any(), written).is_some() && is_news
        {
            let is_warning = phase == AttachmentPhase::Refused || message.contains("warning: ");
            context.event(attachment, is_warning, &phase.to_string(), &message).await;
        }
    }
}

pub(super) async fn report(
    context: &Context<'_>,
    volumes: &Volumes,
    mounts: &Mounts,
    refusals: &Refusals,
) {
    let (store, mut counts) = (&context.world.attachments, HashMap::<Key, usize>::new());
    let all = store.all();
    for attachment in all.iter().filter(|attachment| attachment.grant().is_some()) {
        *counts.entry(key_of(attachment)).or_default() += 1;
    }
    for attachment in all {
        let key = key_of(&attachment);
        let outcome = if attachment.metadata.deletion_timestamp.is_some() {
            let Some(why) = mounts.why_not_detached(context, &attachment) else {
                set_finalizer(context, store, &*attachment, false).await;
                continue;
            };
            (AttachmentPhase::Detaching, why)
        } else if attachment.grant().is_some() {
            let (phase, message) = mounts.progress(&attachment);
            let warning =
                volumes.get(&key).and_then(|volume| crowding(volume.can, *counts.get(&key)?));
            (phase, warning.map_or(message.clone(), |warning| format!("{message}; {warning}")))
        } else {
            let Some(refusal) = refusals.get(&attachment.uid()) else { continue };
            refusal.clone()
        };
        store_status(context, &attachment, outcome, attachment.grant().cloned()).await;
    }
}

pub(super) fn for_compiling(
    context: &Context<'_>,
    declaring: &[Target],
    volumes: &Volumes,
    mounts: &Mounts,
    refusals: &Refusals,
) -> Attachments {
    let (store, mut all) = (&context.world.attachments, Attachments::new());
    for attachment in store.all().iter().filter(|attachment| attachment.is_in_force()) {
        let (key, Some(target)) = (key_of(attachment), Target::live(context.world, attachment))
        else {
            continue;
        };
        let Some(volume) = volumes.get(&key) else { continue };
        let entry = all.entry(target.id).or_insert(Ok(Vec::new()));
        // A workload can be edited to more pods than its grant was for.
        match (objection(volume.can, use_of(context, attachment), &[]), &mut *entry) {
            (Some(why), _) => *entry = Err(format!("storage {}: {why}", key.1)),
            (None, Ok(attached)) => attached.push(Attached {
                claim: volume.storage.claim_name().to_owned(),
                read_only: attachment.spec.read_only,
                may_change_modes: volume.storage.may_change_modes(),
                only_node: mounts
                    .holding_node(&key)
                    .filter(|_| !volume.can.supports_concurrent_mounts)
                    .map(str::to_owned),
                reach: volume
                    .bound_to(context.world)
                    .map(|bound| bound.terms.clone())
                    .unwrap_or_default(),
                is_exclusive: !volume.can.supports_concurrent_mounts
                    || !(attachment.spec.read_only || volume.can.supports_shared_rw),
                storage: key.1,
            }),
            (None, Err(_)) => {}
        }
    }
    for (target, attach) in declaring
        .iter()
        .flat_map(|target| target.declared.iter().map(move |attach| (target, attach)))
    {
        let entry = all.entry(target.id.clone()).or_insert(Ok(Vec::new()));
        let (Ok(attached), storage) = (&*entry, &attach.storage) else { continue };
        let stored = store.get(&target.id.namespace, &declared(target, attach).name_any());
        let why = match (attached.iter().find(|found| found.storage == *storage), stored) {
            (Some(found), _) if found.read_only == attach.read_only => continue,
            (Some(_), _) => {
                "it is already attached in the other mode; detach that first".to_owned()
            }
            // Its replicas let go of a plain claim only by being replaced.
            (None, Some(stored))
                if stored.metadata.deletion_timestamp.is_some()
                    && target.named.kind == TargetKind::LatticeService =>
            {
                continue;
            }
            (None, stored) => stored
                .and_then(|stored| Some(stored.status.as_ref()?.message.clone()))
                .unwrap_or_else(|| "its StorageAttachment is being made".to_owned()),
        };
        *entry = Err(format!("cannot attach {storage}: {why}"));
    }
    // Without the storage, a job would write to scratch. Only its owner's attachments can hold it.
    for attachment in store.all() {
        if let Some((_, why)) = refusals.get(&attachment.uid())
            && let Some(target) = Target::live(context.world, &attachment)
            && target.awaits_first_start
            && target.accepts(&attachment)
        {
            all.insert(target.id, Err(format!("cannot attach {}: {why}", attachment.spec.storage)));
        }
    }
    all
}
