//! The intents of one pass, and what the pass may know of earlier ones.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    time::Instant,
};

use super::{Change, Intent, Queue, Target, Write, WriteError};

pub(crate) struct Batch<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) now: Instant,
    taken: RefCell<Taken>,
}

#[derive(Default)]
struct Taken {
    intents: Vec<Intent>,
    targets: HashSet<Target>,
    /// By namespace: how many intents there are of each kind and priority.
    counts: HashMap<String, HashMap<(&'static str, u8), usize>>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(queue: &'a Queue, now: Instant) -> Self {
        Self { queue, now, taken: RefCell::default() }
    }

    /// Whether the write would be taken. If not, a later pass decides again.
    pub(crate) fn accepts(&self, write: &Write) -> bool {
        let taken = self.taken.borrow();
        let of_namespace = taken.counts.get(write.target.namespace());
        let count = of_namespace.and_then(|counts| counts.get(&lane(write)).copied()).unwrap_or(0);
        count < self.queue.room_for(write)
            && !taken.targets.contains(&write.target)
            && self.queue.is_free_for(write)
            && !self.queue.is_backing_off(write, self.now)
    }

    /// Returns whether it was taken. Only then is `change` called, in a span that names the object.
    pub(crate) fn submit(&self, write: Write, change: impl FnOnce() -> Change) -> bool {
        if !self.accepts(&write) {
            return false;
        }
        let _span = tracing::enabled!(tracing::Level::DEBUG).then(|| write.target.span().entered());
        let change = change();
        if change.steps.is_empty() {
            return false;
        }
        tracing::debug!(purpose = write.purpose, notice = change.notice, "decided to write");
        let mut taken = self.taken.borrow_mut();
        let of_namespace = taken.counts.entry(write.target.namespace().to_owned()).or_default();
        *of_namespace.entry(lane(&write)).or_default() += 1;
        taken.targets.insert(write.target.clone());
        taken.intents.push(Intent { write, change });
        true
    }

    /// Why the last write for this purpose failed, unless it only lost a race.
    pub(crate) fn error(&self, target: &Target, purpose: &str) -> Option<&'a WriteError> {
        self.queue.outcome(target, purpose)?.error.as_ref().filter(|error| !error.is_race())
    }

    pub(crate) fn into_intents(self) -> Vec<Intent> {
        self.taken.into_inner().intents
    }
}

fn lane(write: &Write) -> (&'static str, u8) {
    (write.target.kind, write.priority as u8)
}
