//! Checking a file whose pieces have all come against its source's checksum.

use std::fs::File;

use lattice_common::model::{Checksum, ErrorKind, ModelError, ModelFile};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tokio::time::sleep;

use super::{
    disk,
    swarm::{Fetch, POLL, Stop},
};
use crate::cache::{
    blocking,
    hashing::{Hashes, hash_file},
    partial,
    request::RemoteFile,
};

const REPAIRS: u32 = 3;

impl Fetch<'_> {
    /// Waits for the file's pieces, and leaves it in its blob. Returns its SHA-256.
    pub(super) async fn finish(
        &self,
        id: &str,
        file: &ModelFile,
        remote: Result<&RemoteFile<'_>, &ModelError>,
    ) -> Result<String, Stop> {
        for _ in 0..REPAIRS {
            while !self.board.has_all_of(id) {
                sleep(POLL).await;
            }
            let hashes = self.read_whole(file).await?;
            let is_wrong = hashes.matches == Some(false);
            // This node's own disk must not cost the whole fleet its hashes.
            if is_wrong && self.drop_damaged(id, file).await? {
                continue;
            }
            if is_wrong && !has_opaque_etag(file, remote).await? {
                tracing::warn!(file = file.path, "its pieces add up to a wrong hash");
                return Err(Stop::Refuted(self.epoch));
            }
            partial::promote(self.swarm.store, file)?;
            return Ok(hashes.sha256);
        }
        let message = format!("{}: its pieces change after this node has written them", file.path);
        Err(ModelError::new(ErrorKind::Disk, message).into())
    }

    /// Returns whether any of the file's pieces no longer has its hash.
    async fn drop_damaged(&self, id: &str, file: &ModelFile) -> Result<bool, ModelError> {
        let (path, mut found_any) = (self.swarm.store.partial(file), false);
        for (index, piece) in self.board.pieces.iter().enumerate().filter(|(_, it)| it.blob == id) {
            if Some(disk::hash(&path, piece).await?) != self.hash_of(index) {
                self.swarm.peering.uploads.release(piece);
                self.swarm.progress.take_back(piece.bytes());
                self.board.lose(index);
                found_any = true;
            }
        }
        Ok(found_any)
    }

    async fn read_whole(&self, file: &ModelFile) -> Result<Hashes, ModelError> {
        let (path, expected) = (self.swarm.store.partial(file), file.clone());
        self.swarm.progress.rereading.update(|files| files + 1);
        let read = blocking(move || {
            let verify = || {
                let (hashes, data) = (hash_file(&path, &expected, None)?, File::open(&path)?);
                data.sync_all()?;
                // So that a download does not push out what workloads have read.
                let _ = posix_fadvise(&data, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
                Ok(hashes)
            };
            verify().map_err(ModelError::at(&path))
        });
        let hashes = read.await?;
        self.swarm.progress.rereading.update(|files| files - 1);
        Ok(hashes)
    }
}

/// Only the source can say that an ETag is no MD5.
async fn has_opaque_etag(
    file: &ModelFile,
    remote: Result<&RemoteFile<'_>, &ModelError>,
) -> Result<bool, ModelError> {
    if !matches!(file.checksum, Checksum::Etag(_)) {
        return Ok(false);
    }
    let remote = remote.map_err(Clone::clone)?;
    remote.request(&(0..1)).await?;
    Ok(remote.etag_is_opaque.get())
}
