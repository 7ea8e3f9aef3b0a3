//! A file that is arriving in chunks, on several connections at once.
//!
//! It is written in blocks, past the page cache, which would cost more than hashing does and push
//! out what workloads have read. How much of each chunk is there is noted beside the file, so a kill
//! loses only the blocks that were filling. A hasher follows the unbroken start of the file. Blocks
//! wait for it in memory while there is room, and it reads the others back.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use lattice_common::model::{ModelError, ModelFile};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{
    blocks::{BLOCK_BYTES, Block, Pool},
    hashing::{Hasher, Hashes, is_verifiable},
    store::remove_file,
};

/// Part of the format of `.progress`: a boot's id, then a little-endian byte count for each chunk.
const CHUNK_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 64;
const BLOCK: u64 = BLOCK_BYTES as u64;
/// Connections wait for a hasher that is no further behind than this. One that is has old data to read.
const CATCHING_UP: u64 = 256 << 20;

pub(super) struct Partial {
    data: File,
    notes: File,
    size: u64,
    pool: Arc<Pool>,
    state: Mutex<State>,
    stored: Condvar,
    hashed: Condvar,
}

#[derive(Default)]
struct State {
    /// By chunk: the bytes that have come, and those of them that are in the file.
    received: Vec<u64>,
    stored: Vec<u64>,
    /// By chunk.
    filling: HashMap<usize, Block>,
    /// In the file and not yet hashed, by offset.
    kept: BTreeMap<u64, Block>,
    /// How much of the file's start is stored, and how much of that is hashed.
    unbroken: u64,
    hashed: u64,
    abandoned: bool,
}

fn length(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

fn notes_path(path: &Path) -> PathBuf {
    path.with_extension("progress")
}

pub(super) fn discard(path: &Path) -> Result<(), ModelError> {
    remove_file(&notes_path(path)).and_then(|()| remove_file(path))
}

impl Partial {
    pub(super) fn open(path: &Path, file: &ModelFile, pool: &Arc<Pool>) -> io::Result<Self> {
        let open = |path: &Path| {
            File::options().read(true).write(true).create(true).truncate(false).open(path)
        };
        let chunks = usize::try_from(file.size.div_ceil(CHUNK_BYTES)).map_err(io::Error::other)?;
        let mut header = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        header.resize(HEADER_BYTES, 0);
        let (data, noted) = (open(path)?, fs::read(notes_path(path)).unwrap_or_default());
        // After a power cut the notes can be ahead of the data, which only a checksum would show.
        let is_trusted = noted.len() == HEADER_BYTES + 8 * chunks
            && data.metadata()?.len() >= file.size
            && (noted.starts_with(&header) || is_verifiable(&file.checksum));
        let counts = if is_trusted { noted[HEADER_BYTES..].to_vec() } else { vec![0; 8 * chunks] };
        let notes = open(&notes_path(path))?;
        notes.set_len((HEADER_BYTES + counts.len()) as u64)?;
        notes.write_all_at(&[header, counts.clone()].concat(), 0)?;
        data.set_len(file.size)?;
        // A filesystem that has no direct I/O refuses this, and is used through the page cache.
        let _ = fcntl(&data, FcntlArg::F_SETFL(OFlag::O_DIRECT));
        let whole_blocks = |(chunk, count): (u64, &[u8; 8])| {
            let (count, all) =
                (u64::from_le_bytes(*count), CHUNK_BYTES.min(file.size - chunk * CHUNK_BYTES));
            if count >= all { all } else { count - count % BLOCK }
        };
        let stored: Vec<_> = (0..).zip(counts.as_chunks().0).map(whole_blocks).collect();
        let mut state = State { received: stored.clone(), stored, ..State::default() };
        state.extend_unbroken();
        Ok(Self {
            data,
            notes,
            size: file.size,
            pool: pool.clone(),
            state: Mutex::new(state),
            stored: Condvar::new(),
            hashed: Condvar::new(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn chunks(&self) -> Range<usize> {
        0..self.state().stored.len()
    }

    fn missing_in(&self, state: &State, chunk: usize) -> Range<u64> {
        let start = chunk as u64 * CHUNK_BYTES;
        let end = self.size.min(start + CHUNK_BYTES);
        start + state.received[chunk]..end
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
        self.state().received.iter().sum()
    }

    /// Takes those of `bytes` that continue a chunk. Returns how many that is, and the blocks that
    /// they filled, for [`Partial::store`].
    pub(super) fn receive(&self, mut offset: u64, mut bytes: &[u8]) -> (u64, Vec<Block>) {
        let (mut taken, mut full) = (0, Vec::new());
        while !bytes.is_empty() && offset < self.size {
            let (chunk, block_end) =
                (length(offset / CHUNK_BYTES), self.size.min((offset / BLOCK + 1) * BLOCK));
            let (part, rest) = bytes.split_at(bytes.len().min(length(block_end - offset)));
            let (end, mut state) = (offset + part.len() as u64, self.state());
            let wanted = self.missing_in(&state, chunk).start;
            if (offset..end).contains(&wanted) {
                let new = &part[length(wanted - offset)..];
                state.received[chunk] += new.len() as u64;
                let block =
                    state.filling.entry(chunk).or_insert_with(|| self.pool.block_at(wanted));
                block.grow(new.len()).copy_from_slice(new);
                taken += new.len() as u64;
                if end == block_end {
                    full.extend(state.filling.remove(&chunk));
                }
            }
            (offset, bytes) = (end, rest);
        }
        (taken, full)
    }

    /// Waits for the disk, and for a hasher that is behind. A chunk's blocks must come in order.
    pub(super) fn store(&self, mut block: Block) -> io::Result<()> {
        let (offset, chunk) = (block.offset, length(block.offset / CHUNK_BYTES));
        let count = block.end() - chunk as u64 * CHUNK_BYTES;
        self.state().require_wanted()?;
        self.data.write_all_at(block.sectors(), offset)?;
        self.notes.write_all_at(&count.to_le_bytes(), (HEADER_BYTES + 8 * chunk) as u64)?;
        let mut state = self.state();
        state.stored[chunk] = count;
        state.extend_unbroken();
        state.kept.insert(offset, block);
        self.stored.notify_one();
        while self.pool.is_over_budget() && !state.kept.is_empty() && !state.abandoned {
            if (1..CATCHING_UP).contains(&(state.unbroken - state.hashed)) {
                state = self.hashed.wait(state).unwrap_or_else(PoisonError::into_inner);
            } else {
                state.kept.pop_last();
            }
        }
        Ok(())
    }

    /// Ends every wait.
    pub(super) fn abandon(&self) {
        self.state().abandoned = true;
        self.stored.notify_one();
        self.hashed.notify_all();
    }

    /// Blocks until the whole file has arrived, been hashed and been synced.
    pub(super) fn hash_as_it_arrives(&self, file: &ModelFile) -> io::Result<Hashes> {
        let mut hasher = Hasher::new(file);
        while hasher.position < self.size {
            hasher.update(self.await_block(hasher.position)?.bytes());
            self.state().hashed = hasher.position;
            self.hashed.notify_all();
        }
        // The last write filled its sector.
        self.data.set_len(self.size)?;
        self.data.sync_all()?;
        Ok(hasher.finish(&file.checksum))
    }

    fn await_block(&self, offset: u64) -> io::Result<Block> {
        let is_missing = |state: &mut State| state.unbroken <= offset && !state.abandoned;
        let mut state = self
            .stored
            .wait_while(self.state(), is_missing)
            .unwrap_or_else(PoisonError::into_inner);
        state.require_wanted()?;
        if let Some(block) = state.kept.remove(&offset) {
            return Ok(block);
        }
        drop(state);
        let (mut block, wanted) =
            (self.pool.block_at(offset), length(BLOCK.min(self.size - offset)));
        block.grow(wanted);
        if self.data.read_at(block.sectors(), offset)? < wanted {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(block)
    }
}

impl State {
    fn extend_unbroken(&mut self) {
        for (chunk, count) in
            self.stored.iter().enumerate().skip(length(self.unbroken / CHUNK_BYTES))
        {
            self.unbroken = chunk as u64 * CHUNK_BYTES + count;
            if *count < CHUNK_BYTES {
                break;
            }
        }
    }

    fn require_wanted(&self) -> io::Result<()> {
        if self.abandoned { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}
