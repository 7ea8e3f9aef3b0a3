//! Finding files that have been damaged since they were published, and taking them out of use.

use std::{io::ErrorKind, os::unix::fs::MetadataExt, time::Duration};

use lattice_common::model::ModelError;

use super::{
    blocking,
    hashing::hash_file,
    store::{Manifest, Store, StoredFile, remove_file},
};

/// Slow enough to leave the disk to workloads.
const BACKGROUND_BYTES_PER_SECOND: u32 = 32 << 20;

/// Checks every whole version, with a `pause` before each round.
pub(super) async fn forever(store: &Store, pause: Duration) {
    loop {
        tokio::time::sleep(pause).await;
        for (_, manifest) in store.manifests().iter().filter(|(_, found)| store.is_whole(found)) {
            if let Err(error) = withdraw_if_damaged(store, manifest).await {
                tracing::warn!(model = manifest.pin.name, %error, "cannot scrub");
            }
        }
    }
}

async fn withdraw_if_damaged(store: &Store, manifest: &Manifest) -> Result<(), ModelError> {
    let damaged = damaged_files(store, manifest, Some(BACKGROUND_BYTES_PER_SECOND)).await?;
    if damaged.is_empty() {
        return Ok(());
    }
    tracing::warn!(model = manifest.pin.name, ?damaged, "withdrawing a damaged model");
    withdraw(store, manifest, &damaged)
}

/// Reads every file of the version. Returns the paths of those that are wrong or missing.
pub(crate) async fn damaged_files(
    store: &Store,
    manifest: &Manifest,
    bytes_per_second: Option<u32>,
) -> Result<Vec<String>, ModelError> {
    let mut damaged = Vec::new();
    for file in &manifest.files {
        let (path, StoredFile { listed, sha256 }) =
            (store.snapshot(&manifest.pin).join(&file.listed.path), file.clone());
        let is_sound = blocking(move || match hash_file(&path, &listed, bytes_per_second) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(ModelError::at(&path)(error))
            }
            read => Ok(read.is_ok_and(|hashes| hashes.sha256 == sha256)),
        });
        if !is_sound.await? {
            damaged.push(file.listed.path.clone());
        }
    }
    Ok(damaged)
}

/// Unpublishes every version that shares one of these files, and removes the file from each.
/// A reader then finds a file missing, which is better than finding it wrong.
pub(crate) fn withdraw(
    store: &Store,
    manifest: &Manifest,
    damaged: &[String],
) -> Result<(), ModelError> {
    let inode = |path: &std::path::Path| path.metadata().ok().map(|found| found.ino());
    let bad: Vec<_> = damaged
        .iter()
        .filter_map(|path| inode(&store.snapshot(&manifest.pin).join(path)))
        .collect();
    store.unpublish(&manifest.pin)?;
    for (_, other) in store.manifests() {
        for file in other.files.iter().map(|file| &file.listed) {
            let path = store.snapshot(&other.pin).join(&file.path);
            if inode(&path).is_some_and(|found| bad.contains(&found)) {
                store.unpublish(&other.pin)?;
                remove_file(&path)?;
            }
        }
    }
    Ok(())
}
