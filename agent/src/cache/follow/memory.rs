//! What the follower remembers of each listed version.

use std::{collections::HashMap, rc::Rc, time::Duration};

use lattice_common::model::ModelError;
use tokio::time::Instant;

use super::{
    backoff::Backoff,
    pace::SeedReport,
    task::{Route, Task},
};
use crate::cache::peers::{OwnHashes, Stop};

/// After so many, it believes no more piece hashes.
const REFUTATIONS: u32 = 2;

#[derive(Default)]
pub(super) struct Memory(pub(super) HashMap<String, Known>);

#[derive(Default)]
pub(super) struct Known {
    pub(super) backoff: Option<Backoff>,
    /// Whether its files can be loaded, once they have been looked at.
    pub(super) loadable: Option<Result<(), ModelError>>,
    /// It has given up on its peers.
    pub(super) needs_source: bool,
    pub(super) refuted_epoch: Option<u32>,
    refutations: u32,
    pub(super) own_hashes: Rc<OwnHashes>,
    /// The epoch for which it has hashed its whole copy.
    pub(super) hashed: Option<u32>,
    pub(super) seed_report: Option<SeedReport>,
}

impl Memory {
    pub(super) fn of(&mut self, version: &str) -> &mut Known {
        self.0.entry(version.to_owned()).or_default()
    }

    /// How long it is until a failed fetch is due again.
    pub(super) fn next_try(&self) -> Option<Duration> {
        let backoffs = self.0.values().filter_map(|known| known.backoff.as_ref());
        backoffs.filter_map(|backoff| backoff.next_try.checked_duration_since(Instant::now())).min()
    }
}

impl Known {
    pub(super) fn learn(&mut self, task: &Task<'_>, outcome: Result<(), Stop>) {
        let earlier = self.backoff.take();
        if let Route::Hashing(epoch) = task.route {
            self.hashed = Some(epoch);
            if let Err(Stop::Failed(error)) = outcome {
                tracing::warn!(model = task.model.pin.name, %error, "cannot hash its pieces");
            }
            return;
        }
        self.needs_source = false;
        match outcome {
            Ok(()) => (self.refuted_epoch, self.refutations) = (None, 0),
            Err(Stop::Failed(error)) => {
                self.backoff = Some(Backoff::after(error, earlier, &task.model, &task.list));
            }
            Err(Stop::Refuted(epoch)) => {
                self.refuted_epoch = Some(epoch);
                self.refutations += 1;
                self.needs_source = self.refutations >= REFUTATIONS;
            }
            Err(Stop::NewEpoch) => {}
            Err(Stop::NeedsSource) => self.needs_source = true,
        }
    }
}
