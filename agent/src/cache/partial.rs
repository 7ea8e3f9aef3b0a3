//! A file that is arriving in chunks, on several connections at once.
//!
//! How much of each chunk is there is noted beside the file after every write, so a kill loses
//! nothing. A hasher follows the unbroken start of the file while it is still in the page cache.

use std::{
    fs::{self, File, Permissions},
    io,
    ops::Range,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use lattice_common::model::{Checksum, ModelError, ModelFile};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::{
    hashing::{Hasher, Hashes},
    store::{Store, remove_file},
};

/// Part of the format of `.progress`: a boot's id, then a little-endian byte count for each chunk.
const CHUNK_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 64;
const HASH_STEP: u64 = 2 << 20;
const WRITING_BYTES: u64 = 256 << 20;

pub(super) struct Partial {
    data: File,
    notes: File,
    size: u64,
    state: Mutex<State>,
    grown: Condvar,
}

struct State {
    done: Vec<u64>,
    /// The first chunk that is not whole.
    front: usize,
    abandoned: bool,
}

fn notes_path(path: &Path) -> PathBuf {
    path.with_extension("progress")
}

pub(super) fn discard(path: &Path) -> Result<(), ModelError> {
    forget_notes(path).and_then(|()| remove_file(path))
}

pub(super) fn forget_notes(path: &Path) -> Result<(), ModelError> {
    remove_file(&notes_path(path))
}

/// Makes a file that is verified and synced a blob.
pub(super) fn promote(store: &Store, file: &ModelFile) -> Result<(), ModelError> {
    let (path, blob) = (store.partial(file), store.blob(file));
    fs::rename(&path, &blob)
        .and_then(|()| fs::set_permissions(&blob, Permissions::from_mode(0o444)))
        .map_err(ModelError::at(&path))?;
    discard(&path)
}

impl Partial {
    pub(super) fn open(path: &Path, file: &ModelFile) -> io::Result<Self> {
        let open = |path: &Path| {
            File::options().read(true).write(true).create(true).truncate(false).open(path)
        };
        let chunks = usize::try_from(file.size.div_ceil(CHUNK_BYTES)).map_err(io::Error::other)?;
        let mut header = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        header.resize(HEADER_BYTES, 0);
        let (data, noted) = (open(path)?, fs::read(notes_path(path)).unwrap_or_default());
        // After a power cut the notes can be ahead of the data, which only a checksum would show.
        // An ETag may turn out to be none.
        let is_trusted = noted.len() == HEADER_BYTES + 8 * chunks
            && data.metadata()?.len() == file.size
            && (noted.starts_with(&header) || !matches!(file.checksum, Checksum::Etag(_)));
        let counts = if is_trusted { noted[HEADER_BYTES..].to_vec() } else { vec![0; 8 * chunks] };
        let notes = open(&notes_path(path))?;
        notes.set_len((HEADER_BYTES + counts.len()) as u64)?;
        notes.write_all_at(&[header, counts.clone()].concat(), 0)?;
        data.set_len(file.size)?;
        let done = counts.as_chunks().0.iter().map(|count| u64::from_le_bytes(*count)).collect();
        Ok(Self {
            data,
            notes,
            size: file.size,
            state: Mutex::new(State { done, front: 0, abandoned: false }),
            grown: Condvar::new(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn chunks(&self) -> Range<usize> {
        0..self.state().done.len()
    }

    fn missing_in(&self, state: &State, chunk: usize) -> Range<u64> {
        let start = chunk as u64 * CHUNK_BYTES;
        let end = self.size.min(start + CHUNK_BYTES);
        end.min(start.saturating_add(state.done[chunk]))..end
    }

    /// From the first byte that these chunks lack, to their end.
    pub(super) fn missing(&self, chunks: Range<usize>) -> Option<Range<u64>> {
        let (state, end) = (self.state(), self.size.min(chunks.end as u64 * CHUNK_BYTES));
        chunks
            .map(|chunk| self.missing_in(&state, chunk))
            .find(|missing| !missing.is_empty())
            .map(|missing| missing.start..end)
    }

    pub(super) fn present(&self) -> u64 {
        let state = self.state();
        self.size
            - (0..state.done.len())
                .map(|chunk| self.missing_in(&state, chunk))
                .map(|missing| missing.end - missing.start)
                .sum::<u64>()
    }

    /// Keeps those of `bytes` that continue a chunk. Returns how many that is.
    pub(super) fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<u64> {
        let (mut kept, length) = (0, |count: u64| usize::try_from(count).unwrap_or(usize::MAX));
        while !bytes.is_empty() && offset < self.size {
            let chunk = length(offset / CHUNK_BYTES);
            let missing = self.missing_in(&self.state(), chunk);
            let (part, rest) = bytes.split_at(bytes.len().min(length(missing.end - offset)));
            let end = offset + part.len() as u64;
            if (offset..end).contains(&missing.start) {
                self.data.write_all_at(&part[length(missing.start - offset)..], missing.start)?;
                self.note(chunk, end)?;
                kept += end - missing.start;
                if end == missing.end || end / HASH_STEP != missing.start / HASH_STEP {
                    self.grown.notify_one();
                }
            }
            (offset, bytes) = (end, rest);
        }
        Ok(kept)
    }

    fn note(&self, chunk: usize, end: u64) -> io::Result<()> {
        let done = end - chunk as u64 * CHUNK_BYTES;
        self.notes.write_all_at(&done.to_le_bytes(), (HEADER_BYTES + 8 * chunk) as u64)?;
        self.state().done[chunk] = done;
        Ok(())
    }

    /// Counts bytes that reached the file in another way, where they continue a chunk.
    pub(super) fn adopt(&self, bytes: &Range<u64>) -> io::Result<()> {
        for chunk in self.chunks().skip(usize::try_from(bytes.start / CHUNK_BYTES).unwrap_or(0)) {
            let missing = self.missing_in(&self.state(), chunk);
            if missing.start >= bytes.end {
                break;
            }
            if bytes.contains(&missing.start) {
                self.note(chunk, missing.end.min(bytes.end))?;
            }
        }
        Ok(())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.data.sync_data()
    }

    /// Ends the hasher's wait.
    pub(super) fn abandon(&self) {
        self.state().abandoned = true;
        self.grown.notify_one();
    }

    /// Blocks until the whole file has arrived, been hashed and been synced.
    pub(super) fn hash_as_it_arrives(&self, file: &ModelFile) -> io::Result<Hashes> {
        let (mut hasher, mut flushed) = (Hasher::new(file), 0);
        while hasher.position < self.size {
            let unbroken = self.await_more_than(hasher.position)?;
            hasher.read_until(&self.data, unbroken.min(flushed + CHUNK_BYTES))?;
            if hasher.position == flushed + CHUNK_BYTES {
                flushed = hasher.position;
                // This starts the disk on what is hashed, so that little is left for the final sync.
                // It also frees what the disk has finished, so that those pages are used again.
                let from = flushed.saturating_sub(WRITING_BYTES);
                let _ = posix_fadvise(
                    &self.data,
                    from.cast_signed(),
                    (flushed - from).cast_signed(),
                    PosixFadviseAdvice::POSIX_FADV_DONTNEED,
                );
            }
        }
        self.data.sync_all()?;
        Ok(hasher.finish(&file.checksum))
    }

    fn await_more_than(&self, position: u64) -> io::Result<u64> {
        let mut state = self.state();
        loop {
            while state.front + 1 < state.done.len()
                && self.missing_in(&state, state.front).is_empty()
            {
                state.front += 1;
            }
            match self.missing_in(&state, state.front).start {
                _ if state.abandoned => return Err(io::ErrorKind::Interrupted.into()),
                unbroken if unbroken > position => return Ok(unbroken),
                _ => state = self.grown.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_power_cut_only_a_file_with_a_true_checksum_is_resumed() {
        let folder = tempfile::tempdir().unwrap();
        let kept = |name: &str, checksum| {
            let file = ModelFile { path: name.into(), size: 9, checksum };
            let open = || Partial::open(&folder.path().join(name), &file).unwrap();
            open().write(0, b"four").unwrap();
            let same_boot = open();
            same_boot.notes.write_all_at(b"another boot", 0).unwrap();
            [same_boot.present(), open().present()]
        };
        assert_eq!(kept("hashed", Checksum::Sha256("a".repeat(64))), [4, 4]);
        assert_eq!(kept("tagged", Checksum::Etag("a".repeat(32))), [4, 0]);
    }
}
