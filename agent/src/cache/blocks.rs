//! Buffers for direct I/O, shared by the files of one pull and used again and again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Direct I/O wants addresses, offsets and lengths that are multiples of this.
pub(super) const SECTOR_BYTES: usize = 4096;
pub(super) const BLOCK_BYTES: usize = 512 << 10;
/// With more than this in use, blocks are no longer kept for the hasher.
const BUDGET: usize = (36 << 20) / BLOCK_BYTES;

#[derive(Default)]
pub(super) struct Pool(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    free: Vec<Vec<u8>>,
    in_use: usize,
}

/// A part of a file. Its memory goes back to the pool when it is dropped.
pub(super) struct Block {
    pub(super) offset: u64,
    length: usize,
    memory: Vec<u8>,
    pool: Arc<Pool>,
}

impl Pool {
    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn block_at(self: &Arc<Self>, offset: u64) -> Block {
        let mut shelf = self.shelf();
        shelf.in_use += 1;
        let memory = shelf.free.pop().unwrap_or_else(|| vec![0; BLOCK_BYTES + SECTOR_BYTES]);
        Block { offset, length: 0, memory, pool: self.clone() }
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.shelf().in_use > BUDGET
    }
}

impl Block {
    fn start(&self) -> usize {
        self.memory.as_ptr().addr().wrapping_neg() % SECTOR_BYTES
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory[self.start()..][..self.length]
    }

    pub(super) fn end(&self) -> u64 {
        self.offset + self.length as u64
    }

    /// Its bytes, and whatever fills their last sector.
    pub(super) fn sectors(&mut self) -> &mut [u8] {
        let start = self.start();
        &mut self.memory[start..][..self.length.next_multiple_of(SECTOR_BYTES)]
    }

    /// Makes room for `more` bytes, which hold anything until they are written.
    pub(super) fn grow(&mut self, more: usize) -> &mut [u8] {
        let from = self.start() + self.length;
        self.length += more;
        &mut self.memory[from..][..more]
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut shelf = self.pool.shelf();
        shelf.in_use -= 1;
        shelf.free.push(std::mem::take(&mut self.memory));
    }
}
