//! What each workload is compiled with, or why it must wait. Only stored grants count.

use std::rc::Rc;

use kube::ResourceExt;
use lattice_common::api::{Attach, StorageAttachment, TargetKind};

use super::{
    Attachee, Lookup, Mounts, Volumes,
    grants::{Verdicts, use_of},
    key_of, objection,
};
use crate::compile::{Attached, Attachments};

/// `declaring` are the workloads whose specs name storage.
pub(crate) fn attached(
    lookup: &impl Lookup,
    attachments: &[Rc<StorageAttachment>],
    declaring: &[Attachee],
    volumes: &Volumes,
    mounts: &Mounts,
    verdicts: &Verdicts,
) -> Attachments {
    let mut all = Attachments::new();
    for attachment in attachments.iter().filter(|attachment| attachment.is_in_force()) {
        let Some(attachee) = lookup.live_attachee(attachment) else { continue };
        let Some(granted) = granted(lookup, attachment, volumes, mounts) else { continue };
        match (granted, all.entry(attachee.id).or_insert(Ok(Vec::new()))) {
            (Err(why), entry) => *entry = Err(why),
            (Ok(one), Ok(others)) => others.push(one),
            (Ok(_), Err(_)) => {}
        }
    }
    for attachee in declaring {
        let entry = all.entry(attachee.id.clone()).or_insert(Ok(Vec::new()));
        let Ok(attached) = entry else { continue };
        let lacking = attachee.declared.iter().find_map(|attach| {
            Some((&attach.storage, why_lacking(lookup, attachee, attach, attached)?))
        });
        if let Some((storage, why)) = lacking {
            *entry = Err(format!("cannot attach {storage}: {why}"));
        }
    }
    // Without the storage, a job would write to scratch. Only its owner's attachments can hold it.
    for attachment in attachments {
        let Some(verdict) = attachment.uid().and_then(|uid| verdicts.get(&uid)) else { continue };
        let Some(attachee) = lookup.live_attachee(attachment) else { continue };
        if attachee.awaits_first_start && attachee.accepts(attachment) {
            let why = verdict
                .as_ref()
                .err()
                .map_or("its grant is being stored", |denial| &denial.message);
            all.insert(
                attachee.id,
                Err(format!("cannot attach {}: {why}", attachment.spec.storage)),
            );
        }
    }
    all
}

fn granted(
    lookup: &impl Lookup,
    attachment: &StorageAttachment,
    volumes: &Volumes,
    mounts: &Mounts,
) -> Option<Result<Attached, String>> {
    let key = key_of(attachment);
    let volume = volumes.get(&key)?;
    // A workload can be edited to more pods than its grant was for.
    if let Some(why) = objection(volume.can, use_of(lookup, attachment), &[]) {
        return Some(Err(format!("storage {}: {why}", key.1)));
    }
    let (can, read_only) = (volume.can, attachment.spec.read_only);
    Some(Ok(Attached {
        claim: volume.storage.claim_name().to_owned(),
        read_only,
        may_change_modes: volume.storage.may_change_modes(),
        only_node: mounts
            .holding_node(&key)
            .filter(|_| !can.supports_concurrent_mounts)
            .map(str::to_owned),
        reach: volume.bound_to(lookup).map(|bound| bound.terms.clone()).unwrap_or_default(),
        is_exclusive: !can.supports_concurrent_mounts || !(read_only || can.supports_shared_rw),
        storage: key.1,
    }))
}

fn why_lacking(
    lookup: &impl Lookup,
    attachee: &Attachee,
    attach: &Attach,
    attached: &[Attached],
) -> Option<String> {
    if let Some(found) = attached.iter().find(|found| found.storage == attach.storage) {
        return (found.read_only != attach.read_only)
            .then(|| "it is already attached in the other mode; detach that first".to_owned());
    }
    let stored = lookup.attachment(&attachee.id.namespace, &attachee.attachment(attach).name_any());
    // Its replicas let go of a plain claim only by being replaced.
    let is_leaving =
        stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some());
    if is_leaving && attachee.named.kind == TargetKind::LatticeService {
        return None;
    }
    let message = stored.and_then(|stored| Some(stored.status.as_ref()?.message.clone()));
    Some(message.unwrap_or_else(|| "its StorageAttachment is being made".to_owned()))
}
