//! Writing and hashing pieces, off the thread that serves the network.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use lattice_common::{
    model::{ModelError, pieces::Piece},
    text::hex,
};
use sha2::{Digest, Sha256};

use super::wire::BUFFER_BYTES;
use crate::cache::{blocking, progress::Progress};

/// One piece on its way into its file. Its bytes count as progress unless it is dropped unkept.
pub(super) struct Sink<'a> {
    progress: &'a Progress,
    pub(super) position: u64,
    counted: u64,
    /// Absent while a write is under way, and after one has failed.
    pending: Option<Pending>,
}

struct Pending {
    path: PathBuf,
    offset: u64,
    bytes: Vec<u8>,
    hasher: Sha256,
}

impl Pending {
    fn write(mut self) -> Result<Self, ModelError> {
        let file = File::options().write(true).open(&self.path);
        file.and_then(|file| file.write_all_at(&self.bytes, self.offset))
            .map_err(ModelError::at(&self.path))?;
        self.hasher.update(&self.bytes);
        self.offset += self.bytes.len() as u64;
        self.bytes.clear();
        Ok(self)
    }
}

impl<'a> Sink<'a> {
    pub(super) fn new(path: PathBuf, piece: &Piece, progress: &'a Progress) -> Self {
        let pending = Pending {
            path,
            offset: piece.start,
            bytes: Vec::with_capacity(BUFFER_BYTES),
            hasher: Sha256::new(),
        };
        Self { progress, position: piece.start, counted: 0, pending: Some(pending) }
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), ModelError> {
        let length = bytes.len() as u64;
        self.progress.add(length);
        (self.position, self.counted) = (self.position + length, self.counted + length);
        for part in bytes.chunks(BUFFER_BYTES) {
            let is_full = |pending: &mut Pending| pending.bytes.len() + part.len() > BUFFER_BYTES;
            if let Some(full) = self.pending.take_if(is_full) {
                self.pending = Some(blocking(|| full.write()).await?);
            }
            self.pending.iter_mut().for_each(|pending| pending.bytes.extend_from_slice(part));
        }
        Ok(())
    }

    /// Returns the piece's SHA-256.
    pub(super) async fn finish(&mut self) -> Result<String, ModelError> {
        let Some(last) = self.pending.take() else { return Ok(String::new()) };
        Ok(hex(&blocking(|| last.write()).await?.hasher.finalize()))
    }

    pub(super) fn keep(mut self) {
        self.counted = 0;
    }
}

impl Drop for Sink<'_> {
    fn drop(&mut self) {
        self.progress.take_back(self.counted);
    }
}

/// Of a piece that is on the disk.
pub(super) async fn hash(path: &Path, piece: &Piece) -> Result<String, ModelError> {
    let (path, mut left) = (path.to_owned(), piece.start..piece.end);
    blocking(move || {
        let failed = ModelError::at(&path);
        let (file, mut hasher) = (File::open(&path).map_err(&failed)?, Sha256::new());
        let mut buffer = vec![0; BUFFER_BYTES];
        while !left.is_empty() {
            let length = usize::try_from(left.end - left.start).unwrap_or(usize::MAX);
            let part = &mut buffer[..length.min(BUFFER_BYTES)];
            file.read_exact_at(part, left.start).map_err(&failed)?;
            hasher.update(&*part);
            left.start += part.len() as u64;
        }
        Ok(hex(&hasher.finalize()))
    })
    .await
}
