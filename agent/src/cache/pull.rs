//! Bringing one pinned model into the cache: whole, verified and synced, or not at all.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
};

use futures::{StreamExt, TryStreamExt, stream};
use lattice_common::model::{ModelError, ModelFile, Origin, Pin};
use tokio::sync::Semaphore;

use super::{
    blocking, defects,
    download::Download,
    hashing::hash_file,
    space::{self, Limits},
    store::{Lock, Manifest, Store, StoredFile, blob_id, remove_file},
};

const FILES_AT_ONCE: usize = 4;

/// In bytes.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) done: Cell<u64>,
    pub(crate) total: Cell<u64>,
    /// Files that are being hashed again, which can take minutes and shows in no count.
    rereading: Cell<usize>,
}

impl Progress {
    pub(super) fn is_rereading(&self) -> bool {
        self.rereading.get() > 0
    }
    pub(super) fn add(&self, bytes: u64) {
        self.done.set(self.done.get() + bytes);
    }

    pub(super) fn take_back(&self, bytes: u64) {
        self.done.set(self.done.get().saturating_sub(bytes));
    }
}

pub(crate) struct Pull<'a> {
    pub(crate) store: &'a Store,
    pub(crate) origin: &'a Origin,
    pub(crate) limits: &'a Limits,
    pub(crate) connections: usize,
    pub(crate) progress: &'a Progress,
}

impl Pull<'_> {
    /// Fetches only what is missing, which is also how a damaged version is repaired. It does not publish.
    pub(crate) async fn fetch(&self, pin: &Pin, lock: &Lock) -> Result<Manifest, ModelError> {
        let store = self.store;
        store.require_free_name(&pin.name)?;
        let (files, left_out) = match store.manifest(pin) {
            Some(known) if store.is_whole(&known) => {
                return defects::require_loadable(store, &known).map(|()| known);
            }
            Some(known) => {
                (known.files.into_iter().map(|file| file.listed).collect(), known.left_out)
            }
            None => self.origin.list(pin).await?,
        };
        let distinct: BTreeMap<_, _> = files.iter().map(|file| (blob_id(file), file)).collect();
        self.progress
            .total
            .set(distinct.values().fold(0, |sum, file| sum.saturating_add(file.size)));
        space::make_room(store, pin, &distinct, self.limits, lock)?;

        let recorded = store.manifests().into_iter().flat_map(|(_, manifest)| manifest.files);
        let recorded: HashMap<_, _> =
            recorded.map(|file| (blob_id(&file.listed), file.sha256)).collect();
        let connections = Semaphore::new(self.connections);
        let download = Download {
            origin: self.origin,
            commit: &pin.commit,
            connections: &connections,
            parallel: self.connections,
            progress: self.progress,
        };
        let obtain = async |(id, file): (&String, &&ModelFile)| {
            let sha256 = match self.reuse(file, recorded.get(id)).await? {
                Some(sha256) => sha256,
                None => {
                    download.fetch(file, store).await.map_err(|error| error.about(&file.path))?
                }
            };
            Ok::<_, ModelError>((id.clone(), sha256))
        };
        let hashes: HashMap<_, _> = stream::iter(&distinct)
            .map(obtain)
            .buffer_unordered(FILES_AT_ONCE)
            .try_collect()
            .await?;
        let stored = |listed: &ModelFile| StoredFile {
            sha256: hashes.get(&blob_id(listed)).cloned().unwrap_or_default(),
            listed: listed.clone(),
        };
        let manifest =
            Manifest { pin: pin.clone(), files: files.iter().map(stored).collect(), left_out };
        defects::require_none(&manifest, |file| store.blob(file))?;
        store.assemble(&manifest, lock).map(|()| manifest)
    }

    /// A blob that is already there is read again, so that damage is not published under a new name.
    async fn reuse(
        &self,
        file: &ModelFile,
        recorded: Option<&String>,
    ) -> Result<Option<String>, ModelError> {
        let (path, expected) = (self.store.blob(file), file.clone());
        if !path.metadata().is_ok_and(|found| found.len() == file.size) {
            return Ok(None);
        }
        self.progress.rereading.update(|files| files + 1);
        let hashes = blocking(move || Ok(hash_file(&path, &expected, None).ok())).await?;
        self.progress.rereading.update(|files| files - 1);
        let Some(sound) = hashes.filter(|hashes| {
            recorded.map_or(hashes.matches != Some(false), |known| *known == hashes.sha256)
        }) else {
            return remove_file(&self.store.blob(file)).map(|()| None);
        };
        self.progress.add(file.size);
        Ok(Some(sound.sha256))
    }
}
