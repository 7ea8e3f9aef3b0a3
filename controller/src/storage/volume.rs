//! A ProjectStorage with its claim. That has no owner, so nothing but deleting the ProjectStorage deletes it.

use std::rc::Rc;

use kube::ResourceExt;
use lattice_common::{
    api::{
        Capabilities, ProjectStorage, ProjectStorageStatus, StorageBackend, StoragePhase, names,
    },
    text::listed,
};
use serde_json::{Value, json};

use super::{Claim, Lookup, PersistentVolume, Volumes, crowding};

pub(crate) struct StorageVolume {
    pub(crate) storage: Rc<ProjectStorage>,
    /// Or why there is none that can be used.
    pub(crate) claim: Result<Rc<Claim>, String>,
    pub(crate) can: Capabilities,
    backend: Option<String>,
    /// Why its claim could not be created or grown.
    write_error: Option<String>,
}

pub(crate) enum ClaimWrite {
    Create(Value),
    /// A merge patch.
    Grow(Value),
}

fn named_backend<'a>(
    storage: &ProjectStorage,
    backends: &'a [StorageBackend],
) -> Option<&'a StorageBackend> {
    backends.iter().find(|backend| Some(&backend.name) == storage.spec.backend.as_ref())
}

fn stored_claim(lookup: &impl Lookup, storage: &ProjectStorage) -> Option<Rc<Claim>> {
    lookup.claim(storage.metadata.namespace.as_deref()?, storage.claim_name())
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

impl ClaimWrite {
    pub(crate) fn needed(
        lookup: &impl Lookup,
        storage: &ProjectStorage,
        backends: &[StorageBackend],
    ) -> Option<Self> {
        let (name, size) = (storage.claim_name(), storage.spec.size.as_ref()?);
        let resources = json!({"requests": {"storage": size.0}});
        if let Some(claim) = stored_claim(lookup, storage) {
            let grows = is_made_for(&claim, storage) && size.whole().ok() > claim.requested;
            return grows.then(|| Self::Grow(json!({"spec": {"resources": resources}})));
        }
        // An empty volume must not silently take the place of one that held data.
        let backend = named_backend(storage, backends).filter(|_| !was_bound(storage))?;
        let mode =
            if backend.supports_concurrent_mounts { "ReadWriteMany" } else { "ReadWriteOnce" };
        let labels = json!({names::STORAGE_LABEL: name, names::MANAGED_BY_LABEL.0: names::MANAGED_BY_LABEL.1});
        Some(Self::Create(json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"accessModes": [mode], "storageClassName": backend.storage_class, "resources": resources},
        })))
    }
}

impl StorageVolume {
    pub(crate) fn new(
        lookup: &impl Lookup,
        storage: Rc<ProjectStorage>,
        backends: &[StorageBackend],
        write_error: Option<String>,
    ) -> Self {
        let named = named_backend(&storage, backends);
        let claim = usable(&storage, stored_claim(lookup, &storage), named.is_some())
            .map_err(|why| write_error.clone().unwrap_or(why));
        // A tenant cannot gain a backend's capabilities by naming it for a claim of another class.
        let backend = match &claim {
            Ok(claim) => named
                .into_iter()
                .chain(backends)
                .find(|backend| claim.class.as_ref() == Some(&backend.storage_class)),
            Err(_) => named.filter(|_| storage.spec.claim_name.is_none()),
        };
        let can = backend.map(StorageBackend::capabilities).unwrap_or_default();
        Self {
            backend: backend.map(|backend| backend.name.clone()),
            storage,
            claim,
            can,
            write_error,
        }
    }

    pub(super) fn bound_to(&self, lookup: &impl Lookup) -> Option<Rc<PersistentVolume>> {
        lookup.persistent_volume(self.claim.as_ref().ok()?.volume.as_ref()?)
    }

    /// The claim, if it was made for this storage and goes with it.
    pub(crate) fn own_claim(&self) -> Option<&Claim> {
        self.claim.as_deref().ok().filter(|claim| is_made_for(claim, &self.storage))
    }

    /// `None` once it is being deleted and nothing holds it.
    pub(crate) fn status(
        &self,
        all: &Volumes,
        used_by: Vec<String>,
        holding_node: Option<&str>,
    ) -> Option<ProjectStorageStatus> {
        let (phase, message) = match &self.claim {
            _ if self.storage.metadata.deletion_timestamp.is_some() => {
                (StoragePhase::Deleting, self.why_not_deleted(all, &used_by, holding_node)?)
            }
            Err(why) => (StoragePhase::Pending, why.clone()),
            Ok(claim) => {
                let unbound =
                    "its claim is not bound yet; some storage classes wait for the first pod";
                let unbound = claim.volume.is_none().then(|| unbound.to_owned());
                (
                    StoragePhase::Ready,
                    self.write_error
                        .clone()
                        .or(crowding(self.can, used_by.len()))
                        .or(unbound)
                        .unwrap_or_default(),
                )
            }
        };
        let capacity = self.claim.as_ref().ok().and_then(|claim| claim.capacity.clone());
        let capacity = capacity.or_else(|| self.storage.status.as_ref()?.capacity.clone());
        Some(ProjectStorageStatus {
            phase,
            message,
            backend: self.backend.clone(),
            capacity,
            capabilities: self.can,
            used_by,
        })
    }

    fn why_not_deleted(
        &self,
        all: &Volumes,
        used_by: &[String],
        holding_node: Option<&str>,
    ) -> Option<String> {
        let (namespace, name) =
            (self.storage.namespace().unwrap_or_default(), self.storage.name_any());
        let others = all.iter().filter(|(key, _)| key.0 == namespace && key.1 != name);
        let sharers: Vec<_> = others
            .filter(|(_, other)| other.storage.claim_name() == name)
            .map(|(key, _)| &key.1)
            .collect();
        if self.own_claim().is_some() && !sharers.is_empty() {
            return Some(format!(
                "waits while its claim is also that of storage {}",
                listed(&sharers, 8)
            ));
        }
        if !used_by.is_empty() {
            return Some(format!("waits until it is detached from {}", listed(used_by, 8)));
        }
        holding_node.map(|node| format!("waits until node {node} has unmounted it"))
    }
}
