//! Finding files that have been damaged since they were published, and taking them out of use.

use std::{io::ErrorKind, os::unix::fs::MetadataExt};

use lattice_common::model::ModelError;

use super::{
    blocking,
    hashing::hash_file,
    store::{Lock, Manifest, Store, StoredFile, remove_file},
};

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
    lock: &Lock,
) -> Result<(), ModelError> {
    let inode = |path: &std::path::Path| path.metadata().ok().map(|found| found.ino());
    let bad: Vec<_> = damaged
        .iter()
        .filter_map(|path| inode(&store.snapshot(&manifest.pin).join(path)))
        .collect();
    store.unpublish(&manifest.pin, lock)?;
    for (_, other) in store.manifests() {
        for file in other.files.iter().map(|file| &file.listed) {
            let path = store.snapshot(&other.pin).join(&file.path);
            if inode(&path).is_some_and(|found| bad.contains(&found)) {
                store.unpublish(&other.pin, lock)?;
                remove_file(&path)?;
            }
        }
    }
    Ok(())
}
