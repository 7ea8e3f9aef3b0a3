//! StorageAttachments: making those that specs declare, storing their grants, and releasing them.

use std::{collections::HashMap, rc::Rc};

use kube::ResourceExt;
use lattice_common::api::{
    AttachmentPhase, MOUNT_ROOT, StorageAttachment, StorageAttachmentStatus,
};

use super::set_finalizer;
use crate::{
    reconcile::{
        Context,
        context::{event, object},
    },
    storage::{
        Attachee, Key, Lookup, Mounts, Volumes, crowding,
        grants::{self, Verdicts},
        key_of,
    },
    writer::{Change, Priority, WriteError},
};

const GRANT: &str = "grant";

/// Creates those that a spec declares, and deletes those that are over.
pub(super) fn follow_specs(
    context: &Context<'_>,
    all: &[Rc<StorageAttachment>],
    declaring: &[Attachee],
) {
    let store = &context.cache.attachments;
    for wanted in declaring
        .iter()
        .flat_map(|attachee| attachee.declared.iter().map(|attach| attachee.attachment(attach)))
    {
        let object = object(store.kind, &wanted);
        if store.get(&object.namespace, &object.name).is_none() {
            context.writes.submit(object.target().write("create", Priority::Work), || {
                Change::of([object.create(&wanted)])
            });
        }
    }
    for attachment in
        all.iter().filter(|attachment| attachment.metadata.deletion_timestamp.is_none())
    {
        if grants::is_over(attachment, context.cache.attachee(attachment).as_ref()) {
            let (object, uid) =
                (object(store.kind, &**attachment), attachment.uid().unwrap_or_default());
            let write = object
                .target()
                .write("delete", Priority::Work)
                .based_on(crate::cache::digest(&uid));
            context.writes.submit(write, || Change::of([object.delete(&uid)]));
        }
    }
}

/// Whether a write of its grant is under way, or got no answer.
pub(super) fn may_be_granted(context: &Context<'_>, attachment: &StorageAttachment) -> bool {
    let target = object(context.cache.attachments.kind, attachment).target();
    context.writes.queue.current(&target) == Some(GRANT)
        || context.writes.error(&target, GRANT).is_some_and(WriteError::is_in_doubt)
}

/// The finalizer is stored first, so that no granted attachment goes while it is mounted.
pub(super) fn grant(
    context: &Context<'_>,
    all: &[Rc<StorageAttachment>],
    volumes: &Volumes,
) -> Verdicts {
    let kind = context.cache.attachments.kind;
    let verdicts = grants::judge_all(context.cache, all, volumes, |attachment| {
        may_be_granted(context, attachment)
    });
    for attachment in all {
        let Some(Ok(grant)) = attachment.uid().and_then(|uid| verdicts.get(&uid)) else { continue };
        if set_finalizer(context, kind, &**attachment, true) {
            let status = StorageAttachmentStatus {
                grant: Some(grant.clone()),
                ..status(attachment, AttachmentPhase::Pending, "Granted", "granted".to_owned())
            };
            let object = object(kind, &**attachment);
            let version = attachment.metadata.resource_version.as_deref();
            context.writes.submit(object.target().write(GRANT, Priority::Work), || {
                Change::of([object.replace_status(version, &status, false)])
            });
        }
    }
    verdicts
}

fn status(
    attachment: &StorageAttachment,
    phase: AttachmentPhase,
    reason: &str,
    message: String,
) -> StorageAttachmentStatus {
    StorageAttachmentStatus {
        phase,
        reason: reason.to_owned(),
        message,
        mount_path: format!("{MOUNT_ROOT}/{}", attachment.spec.storage),
        grant: attachment.grant().cloned(),
    }
}

pub(super) fn report(
    context: &Context<'_>,
    all: &[Rc<StorageAttachment>],
    volumes: &Volumes,
    mounts: &Mounts,
    verdicts: &Verdicts,
) {
    const CROWDED: &str = "Crowded";
    let kind = context.cache.attachments.kind;
    let mut counts: HashMap<Key, usize> = HashMap::new();
    for attachment in all.iter().filter(|attachment| attachment.grant().is_some()) {
        *counts.entry(key_of(attachment)).or_default() += 1;
    }
    for attachment in all.iter().map(|attachment| &**attachment) {
        let status = if attachment.metadata.deletion_timestamp.is_some() {
            let Some(why) = mounts.why_not_detached(context.cache, attachment) else {
                set_finalizer(context, kind, attachment, false);
                continue;
            };
            status(attachment, AttachmentPhase::Detaching, "Detaching", why)
        } else if attachment.grant().is_some() {
            let (key, (phase, message)) = (key_of(attachment), mounts.progress(attachment));
            match volumes.get(&key).and_then(|volume| crowding(volume.can, *counts.get(&key)?)) {
                Some(warning) => {
                    status(attachment, phase, CROWDED, format!("{message}; {warning}"))
                }
                None => status(attachment, phase, "Granted", message),
            }
        } else {
            let Some(Err(denial)) = attachment.uid().and_then(|uid| verdicts.get(&uid)) else {
                continue;
            };
            status(attachment, denial.phase, denial.reason, denial.message.clone())
        };
        if attachment.status.as_ref() != Some(&status) {
            let is_news = attachment.status.as_ref().map(|before| before.phase).unwrap_or_default()
                != status.phase;
            let is_warning = status.phase == AttachmentPhase::Refused || status.reason == CROWDED;
            let news = is_news
                .then(|| event(attachment, is_warning, &status.phase.to_string(), &status.message));
            context.write_status(kind, attachment, &status, news);
        }
    }
}
