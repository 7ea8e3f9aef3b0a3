//! How far a fetch has come.

use std::cell::Cell;

/// In bytes.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) done: Cell<u64>,
    pub(crate) total: Cell<u64>,
    /// Files that are being hashed again, which can take minutes and shows in no count.
    pub(super) rereading: Cell<usize>,
    /// No peer gives it what it lacks.
    pub(super) is_starved: Cell<bool>,
}

impl Progress {
    pub(super) fn add(&self, bytes: u64) {
        self.done.set(self.done.get() + bytes);
    }

    pub(super) fn take_back(&self, bytes: u64) {
        self.done.set(self.done.get().saturating_sub(bytes));
    }
}
