//! Bringing one pinned model into the cache: whole, verified and synced, or not at all.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use lattice_common::model::{ModelError, ModelFile, Origin, Pin};
use tokio::sync::Semaphore;

use super::{
    blocking, defects,
    download::Download,
    hashing::hash_file,
    progress::Progress,
    space::{self, Limits},
    store::{Lock, Manifest, Store, StoredFile, remove_file},
};

pub(super) const FILES_AT_ONCE: usize = 4;

/// The SHA-256 of each blob, by its id.
pub(super) type Blobs = HashMap<String, String>;

pub(crate) struct Pull<'a> {
    pub(crate) store: &'a Store,
    pub(crate) pin: &'a Pin,
    pub(crate) limits: &'a Limits,
    pub(crate) progress: &'a Progress,
    pub(crate) lock: &'a Lock,
}

impl Pull<'_> {
    pub(crate) async fn fetch_from(
        &self,
        origin: &Origin,
        connections: usize,
    ) -> Result<Manifest, ModelError> {
        let download = Download {
            origin,
            commit: &self.pin.commit,
            connections: &Semaphore::new(connections),
            parallel: connections,
            progress: self.progress,
        };
        let one = async |file: ModelFile| {
            let fetched = download.fetch(&file, self.store).await;
            Ok((file.blob_id(), fetched.map_err(|error| error.about(&file.path))?))
        };
        let all = async |files: Vec<ModelFile>| {
            stream::iter(files).map(&one).buffer_unordered(FILES_AT_ONCE).try_collect().await
        };
        self.fetch(origin.list(self.pin), all).await
    }

    /// Has `obtain` fetch only what is missing, which is also how a damaged version is repaired. It
    /// does not publish. `listing` gives the files to fetch, and the paths of those left out.
    pub(super) async fn fetch<E: From<ModelError>>(
        &self,
        listing: impl Future<Output = Result<(Vec<ModelFile>, Vec<String>), E>>,
        obtain: impl AsyncFnOnce(Vec<ModelFile>) -> Result<Blobs, E>,
    ) -> Result<Manifest, E> {
        let Self { store, pin, lock, .. } = *self;
        store.require_free_name(&pin.name)?;
        let (files, left_out) = match store.manifest(pin) {
            Some(known) if store.is_whole(&known) => {
                defects::require_loadable(store, &known)?;
                return Ok(known);
            }
            Some(known) => {
                (known.files.into_iter().map(|file| file.listed).collect(), known.left_out)
            }
            None => listing.await?,
        };
        let distinct: BTreeMap<_, _> = files.iter().map(|file| (file.blob_id(), file)).collect();
        self.progress
            .total
            .set(distinct.values().fold(0, |sum, file| sum.saturating_add(file.size)));
        space::make_room(store, pin, &distinct, self.limits, lock)?;

        let mut blobs = self.sound_blobs(&distinct).await?;
        let lacking = distinct.iter().filter(|(id, _)| !blobs.contains_key(*id));
        blobs.extend(obtain(lacking.map(|(_, file)| (*file).clone()).collect()).await?);
        let stored = |listed: &ModelFile| StoredFile {
            sha256: blobs.get(&listed.blob_id()).cloned().unwrap_or_default(),
            listed: listed.clone(),
        };
        let manifest =
            Manifest { pin: pin.clone(), files: files.iter().map(stored).collect(), left_out };
        defects::require_none(&manifest, |file| store.blob(file))?;
        store.assemble(&manifest, lock)?;
        Ok(manifest)
    }

    async fn sound_blobs(&self, files: &BTreeMap<String, &ModelFile>) -> Result<Blobs, ModelError> {
        let recorded = self.store.manifests().into_iter().flat_map(|(_, manifest)| manifest.files);
        let recorded: Blobs = recorded.map(|file| (file.listed.blob_id(), file.sha256)).collect();
        let check = async |(id, file): (&String, &&ModelFile)| {
            Ok(self.reuse(file, recorded.get(id)).await?.map(|sha256| (id.clone(), sha256)))
        };
        let checked = stream::iter(files).map(check).buffer_unordered(FILES_AT_ONCE);
        checked.try_filter_map(async |found| Ok(found)).try_collect().await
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
