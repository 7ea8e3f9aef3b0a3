//! Fetching one file in parallel ranges, and going on after a cut, a stall or an expired address.

use std::{cell::Cell, fs::File, ops::Range, os::unix::fs::FileExt, path::Path, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use lattice_common::{
    cluster::Retry,
    model::{ErrorKind, Location, ModelError, ModelFile, Origin},
};
use reqwest::Response;
use tokio::sync::{Mutex, Semaphore};

use super::{
    blocking,
    partial::{self, Partial},
    progress::Progress,
    request::{RemoteFile, start_of},
    store::Store,
};

const WRONG_HASHES: u32 = 3;

pub(super) struct Download<'a> {
    pub(super) origin: &'a Origin,
    pub(super) commit: &'a str,
    pub(super) connections: &'a Semaphore,
    pub(super) parallel: usize,
    pub(super) progress: &'a Progress,
}

/// One try at one file.
struct Transfer<'a> {
    of: &'a Download<'a>,
    file: &'a ModelFile,
    path: &'a Path,
    partial: Arc<Partial>,
    remote: RemoteFile<'a>,
    /// Counts of chunks.
    arrived: Cell<usize>,
    synced: Mutex<usize>,
    ranges_ignored: Cell<bool>,
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        self.partial.abandon();
    }
}

impl Download<'_> {
    /// Leaves the verified content in its blob, and returns its SHA-256.
    pub(super) async fn fetch(
        &self,
        file: &ModelFile,
        store: &Store,
    ) -> Result<String, ModelError> {
        let (path, failed) = (&store.partial(file), ModelError::at(&store.partial(file)));
        for _ in 0..WRONG_HASHES {
            let partial = Arc::new(Partial::open(path, file).map_err(&failed)?);
            self.progress.add(partial.present());
            let (shared, expected, at) = (partial.clone(), file.clone(), ModelError::at(path));
            let transfer = Transfer {
                of: self,
                file,
                path,
                partial,
                remote: RemoteFile::new(self.origin, self.commit, file),
                arrived: 0.into(),
                synced: 0.into(),
                ranges_ignored: false.into(),
            };
            let ((), hashes) = tokio::try_join!(
                transfer.run(),
                blocking(move || shared.hash_as_it_arrives(&expected).map_err(at))
            )?;
            if hashes.matches != Some(false) || transfer.remote.etag_is_opaque.get() {
                return partial::promote(store, file).map(|()| hashes.sha256);
            }
            tracing::warn!(file = file.path, "the hash is wrong");
            self.progress.take_back(file.size);
            partial::discard(path)?;
        }
        Err(ModelError::new(
            ErrorKind::Corrupt,
            format!(
                "its hash was wrong {WRONG_HASHES} times; the source, or something on the way, damages it"
            ),
        ))
    }
}

impl Transfer<'_> {
    async fn run(&self) -> Result<(), ModelError> {
        let all = self.partial.chunks();
        if let Location::Local(source) = self.of.origin.locate(self.of.commit, self.file).await? {
            let (partial, size, failed) =
                (self.partial.clone(), self.file.size, ModelError::at(&source));
            return blocking(move || copy(&source, &partial, size).map_err(failed))
                .await
                .map(|bytes| self.of.progress.add(bytes));
        }
        stream::iter(all.clone())
            .map(async |chunk| {
                self.fill(chunk..chunk + 1).await?;
                self.sync().await
            })
            // While some chunks wait for the disk, as many others have the connections.
            .buffer_unordered(2 * self.of.parallel)
            .try_collect::<()>()
            .await?;
        // Left over only if the server ignores ranges.
        self.fill(all).await
    }

    /// Keeps the disk busy from the start, and what it lacks small. One sync serves every chunk
    /// that arrived before it began.
    async fn sync(&self) -> Result<(), ModelError> {
        self.arrived.update(|chunks| chunks + 1);
        let (ours, mut synced) = (self.arrived.get(), self.synced.lock().await);
        if *synced >= ours || ours == self.partial.chunks().len() {
            return Ok(());
        }
        *synced = self.arrived.get();
        let (partial, failed) = (self.partial.clone(), ModelError::at(self.path));
        blocking(move || partial.sync().map_err(failed)).await
    }

    async fn fill(&self, chunks: Range<usize>) -> Result<(), ModelError> {
        let is_whole_file = chunks == self.partial.chunks();
        let (mut retry, mut failures) = (Retry::default(), 0);
        while let Some(missing) = self.partial.missing(chunks.clone()) {
            let connection = self.of.connections.acquire().await;
            if self.ranges_ignored.get() && !is_whole_file {
                break;
            }
            let response = self.remote.request(&missing).await?;
            let start = match start_of(&response, missing.start) {
                Some(start) => start,
                None if is_whole_file => 0,
                None => {
                    self.ranges_ignored.set(true);
                    break;
                }
            };
            let outcome = self.receive(response, start..missing.end).await?;
            drop(connection);
            match self.partial.missing(chunks.clone()) {
                None => break,
                Some(left) if left.start > missing.start => {
                    (retry, failures) = (Retry::default(), 0);
                }
                Some(_) if failures + 1 >= self.of.origin.http.patience.tries => {
                    return Err(outcome.map_or_else(Into::into, |()| {
                        ModelError::new(ErrorKind::Corrupt, "the source sends less than it lists")
                    }));
                }
                Some(_) => {
                    failures += 1;
                    tokio::time::sleep(retry.wait()).await;
                }
            }
        }
        Ok(())
    }

    /// The outer error is ours and final; the inner one is the connection's.
    async fn receive(
        &self,
        mut response: Response,
        mut wanted: Range<u64>,
    ) -> Result<reqwest::Result<()>, ModelError> {
        loop {
            match response.chunk().await {
                Ok(Some(bytes)) if !wanted.is_empty() => {
                    let bytes = &bytes[..bytes
                        .len()
                        .min(usize::try_from(wanted.end - wanted.start).unwrap_or(usize::MAX))];
                    self.of.progress.add(
                        self.partial
                            .write(wanted.start, bytes)
                            .map_err(|error| ModelError::at(self.path)(error))?,
                    );
                    wanted.start += bytes.len() as u64;
                }
                ended => return Ok(ended.map(drop)),
            }
        }
    }
}

fn copy(source: &Path, partial: &Partial, size: u64) -> std::io::Result<u64> {
    let (source, mut buffer, mut copied) = (File::open(source)?, vec![0; 1 << 20], 0);
    let mut offset = partial.missing(partial.chunks()).map_or(size, |missing| missing.start);
    while offset < size {
        let part = &mut buffer[..usize::try_from(size - offset).unwrap_or(usize::MAX).min(1 << 20)];
        source.read_exact_at(part, offset)?;
        copied += partial.write(offset, part)?;
        offset += part.len() as u64;
    }
    Ok(copied)
}
