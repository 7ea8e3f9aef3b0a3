//! Granting attachments, oldest first, and telling when one is over.

use std::{collections::HashMap, rc::Rc};

use kube::ResourceExt;
use lattice_common::api::{AttachmentGrant, AttachmentPhase, StorageAttachment};

use super::{Attachee, Key, Lookup, Use, Volumes, key_of, objection};

const TARGET_ENDED: &str = "TargetEnded";

/// Why an attachment has no grant.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Denial {
    pub(crate) phase: AttachmentPhase,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// For each attachment that has no stored grant, by its UID.
pub(crate) type Verdicts = HashMap<String, Result<AttachmentGrant, Denial>>;

pub(super) fn use_of<'a>(lookup: &impl Lookup, attachment: &'a StorageAttachment) -> Use<'a> {
    let pods = lookup.attachee(attachment).map_or(1, |found| found.most_pods);
    Use { target: &attachment.spec.target, read_only: attachment.spec.read_only, pods }
}

/// `may_be_granted` holds while a grant's write is under way or in doubt. Such a one counts as granted,
/// so that two that race cannot both win.
pub(crate) fn judge_all(
    lookup: &impl Lookup,
    attachments: &[Rc<StorageAttachment>],
    volumes: &Volumes,
    may_be_granted: impl Fn(&StorageAttachment) -> bool,
) -> Verdicts {
    let holds =
        |attachment: &StorageAttachment| attachment.grant().is_some() || may_be_granted(attachment);
    let mut all: Vec<_> =
        attachments.iter().map(|attachment| (holds(attachment), &**attachment)).collect();
    all.sort_by_key(|(holds, attachment)| {
        (attachment.grant().is_none(), !holds, attachment.creation_timestamp())
    });
    let mut uses: HashMap<Key, Vec<Use<'_>>> = HashMap::new();
    let mut verdicts = Verdicts::new();
    for (mut holds, attachment) in all {
        // Two storages may name one claim.
        let (namespace, storage) = key_of(attachment);
        let volume = volumes.get(&(namespace.clone(), storage.clone()));
        let claim = volume.map_or(storage, |volume| volume.storage.claim_name().to_owned());
        let others = uses.entry((namespace, claim)).or_default();
        if attachment.grant().is_none() && attachment.metadata.deletion_timestamp.is_none() {
            let verdict = judge(lookup, attachment, volumes, others);
            holds |= verdict.is_ok();
            verdicts.insert(attachment.uid().unwrap_or_default(), verdict);
        }
        if holds {
            others.push(use_of(lookup, attachment));
        }
    }
    verdicts
}

fn judge(
    lookup: &impl Lookup,
    attachment: &StorageAttachment,
    volumes: &Volumes,
    others: &[Use<'_>],
) -> Result<AttachmentGrant, Denial> {
    let waits = |reason, message| Denial { phase: AttachmentPhase::Pending, reason, message };
    let refused =
        |reason, message| Err(Denial { phase: AttachmentPhase::Refused, reason, message });
    let (key, target) = (key_of(attachment), &attachment.spec.target);
    let (namespace, storage) = &key;
    let absent =
        |what: String| waits("NotFound", format!("there is no {what} in namespace {namespace}"));

    let volume = volumes.get(&key).ok_or_else(|| absent(format!("ProjectStorage {storage}")))?;
    let attachee = lookup.attachee(attachment).ok_or_else(|| absent(target.to_string()))?;
    if attachee.has_ended {
        return refused(TARGET_ENDED, format!("{target} has ended"));
    }
    if volume.storage.metadata.deletion_timestamp.is_some() {
        return refused("StorageDeleting", format!("storage {storage} is being deleted"));
    }
    if let Some(owner) = attachee.owner.as_ref().filter(|_| !attachee.accepts(attachment)) {
        let message = format!(
            "{target} belongs to {owner}; only they or a project admin may attach to it, with spec.owner set to that name"
        );
        return refused("NotOwner", message);
    }
    if let Err(why) = &volume.claim {
        return Err(waits("StorageNotReady", format!("storage {storage} is not ready: {why}")));
    }
    match objection(volume.can, use_of(lookup, attachment), others) {
        Some(why) => refused("NotSupported", why),
        None => Ok(AttachmentGrant { target_uid: attachee.reference.uid }),
    }
}

/// Whether its workload has ended, or no longer declares it.
pub(crate) fn is_over(attachment: &StorageAttachment, attachee: Option<&Attachee>) -> bool {
    let Some(attachee) = attachee else { return attachment.grant().is_some() };
    if attachment.owner_references().contains(&attachee.reference) {
        let is_declared = attachee
            .declared
            .iter()
            .any(|attach| attachee.attachment(attach).spec == attachment.spec);
        return attachee.has_ended || !is_declared;
    }
    // One that came after the end stays, to say so. So does a refusal whose reason was not stored.
    let came_late = attachment.status.as_ref().is_none_or(|status| {
        status.reason == TARGET_ENDED
            || (status.reason.is_empty() && status.phase == AttachmentPhase::Refused)
    });
    attachee.has_ended && (attachment.grant().is_some() || !came_late)
}

#[cfg(test)]
mod tests {
    use lattice_common::api::{AttachmentTarget, LatticeJob};
    use serde_json::json;

    use super::*;
    use crate::{
        storage::{Claim, PersistentVolume, StorageVolume},
        testing::{at, from_json},
    };

    /// Every claim and every job exists.
    struct Everything;

    impl Lookup for Everything {
        fn claim(&self, _: &str, _: &str) -> Option<Rc<Claim>> {
            Some(Rc::new(Claim::new(from_json(json!({})))))
        }
        fn persistent_volume(&self, _: &str) -> Option<Rc<PersistentVolume>> {
            None
        }
        fn attachment(&self, _: &str, _: &str) -> Option<Rc<StorageAttachment>> {
            None
        }
        fn workload(&self, _: &str, named: &AttachmentTarget) -> Option<Attachee> {
            let job: LatticeJob =
                from_json(json!({"metadata": {"name": named.name}, "spec": {"containers": {}}}));
            Some(Attachee::from(&job))
        }
    }

    #[test]
    fn the_oldest_wins_unless_anothers_grant_is_already_being_written() {
        let attachment = |name: &str, created| {
            let metadata = json!({"namespace": "n", "name": name, "uid": name, "creationTimestamp": at(created)});
            Rc::new(from_json(
                json!({"metadata": metadata, "spec": {"storage": "s", "target": {"kind": "LatticeJob", "name": name}}}),
            ))
        };
        let storage = from_json(
            json!({"metadata": {"namespace": "n", "name": "s"}, "spec": {"claimName": "c"}}),
        );
        let volumes = [(
            ("n".into(), "s".into()),
            StorageVolume::new(&Everything, Rc::new(storage), &[], None),
        )]
        .into();
        let winners = |under_way: &str| {
            let verdicts = judge_all(
                &Everything,
                &[attachment("new", 2), attachment("old", 1)],
                &volumes,
                |found| found.name_any() == under_way,
            );
            ["old", "new"].map(|name| verdicts[name].is_ok())
        };
        assert_eq!([winners(""), winners("new")], [[true, false], [false, true]]);
    }
}
