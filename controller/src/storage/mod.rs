//! Project storage, decided. Each storage has a `claim`, and with its backend makes a `volume`.
//! Attachments to an `attachee` get `grants` as the backend's `capabilities` allow. Each node's plan
//! of `mounts` and a `holder` pod carry those out, and workloads are compiled with what is `attached`.

mod attached;
mod attachee;
mod capabilities;
mod claim;
pub(crate) mod grants;
pub(crate) mod holder;
mod mounts;
mod volume;

use std::{collections::BTreeMap, rc::Rc};

pub(crate) use attached::attached;
pub(crate) use attachee::Attachee;
pub use capabilities::{Use, crowding, objection};
pub(crate) use claim::{Claim, PersistentVolume};
use kube::ResourceExt;
use lattice_common::api::{AttachmentTarget, StorageAttachment};
pub(crate) use mounts::{Mounts, Place};
pub(crate) use volume::{ClaimWrite, StorageVolume};

/// A namespace and a storage's name.
pub(crate) type Key = (String, String);
pub(crate) type Volumes = BTreeMap<Key, StorageVolume>;

pub(crate) fn key_of(attachment: &StorageAttachment) -> Key {
    (attachment.namespace().unwrap_or_default(), attachment.spec.storage.clone())
}

/// The objects that these decisions look up by name.
pub(crate) trait Lookup {
    fn claim(&self, namespace: &str, name: &str) -> Option<Rc<Claim>>;
    fn persistent_volume(&self, name: &str) -> Option<Rc<PersistentVolume>>;
    fn attachment(&self, namespace: &str, name: &str) -> Option<Rc<StorageAttachment>>;
    fn workload(&self, namespace: &str, named: &AttachmentTarget) -> Option<Attachee>;

    /// Always of the attachment's own namespace. Once it is granted, only that very workload.
    fn attachee(&self, attachment: &StorageAttachment) -> Option<Attachee> {
        let found =
            self.workload(attachment.metadata.namespace.as_deref()?, &attachment.spec.target)?;
        attachment
            .grant()
            .is_none_or(|grant| grant.target_uid == found.reference.uid)
            .then_some(found)
    }

    fn live_attachee(&self, attachment: &StorageAttachment) -> Option<Attachee> {
        self.attachee(attachment).filter(|found| !found.has_ended)
    }
}
