//! Adding progress and a seed's hashes to the report, no more often than they are worth a write.

use std::time::Duration;

use jiff::Timestamp;
use lattice_common::api::{ModelReport, ModelState, PieceHashes, Seeding, Time, stored_time};
use tokio::time::Instant;

use super::{
    Follower, Models,
    memory::{Known, Memory},
    task::{Route, Task},
};

const PERIOD: Duration = Duration::from_secs(3);
/// What all the peers that fetch may write in a second, together.
const FLEET_WRITES: u64 = 5;
/// Every node that fetches is sent the hashes again with each batch, so batches are few.
const BATCHES: usize = 32;
const LONGEST_BATCH: Duration = Duration::from_secs(15);

/// A task's progress as it was last reported.
pub(super) struct Shown {
    due: Instant,
    done: u64,
    total: u64,
    moved: Option<Time>,
}

impl Shown {
    pub(super) fn new() -> Self {
        Self { due: Instant::now() + PERIOD / 6, done: 0, total: 0, moved: None }
    }
}

pub(super) struct SeedReport {
    shown: Seeding,
    next_heartbeat: Instant,
    next_batch: Instant,
}

impl Follower {
    pub(super) fn paced(
        &self,
        surveyed: &Models,
        task: Option<&mut Task<'_>>,
        memory: &mut Memory,
    ) -> Models {
        let (mut models, mut hashing) = (surveyed.clone(), None);
        if let Some(task) = task
            && let Some(report) = models.get_mut(&task.version)
        {
            hashing = Some((task.version.clone(), task.piece_count.get()));
            if report.state == ModelState::Waiting {
                self.show_progress(task, report);
            }
        }
        for (version, report) in &mut models {
            let (known, epoch) = (memory.of(version), self.seeds(version));
            let pieces = hashing.as_ref().filter(|(of, _)| of == version).map(|(_, count)| *count);
            report.seeding = epoch.map(|epoch| seeding(known, epoch, pieces));
            if epoch.is_none() {
                (known.seed_report, known.hashed) = (None, None);
            }
        }
        models
    }

    fn show_progress(&self, task: &mut Task<'_>, report: &mut ModelReport) {
        let (progress, shown) = (&task.progress, &mut task.shown);
        if shown.due <= Instant::now() {
            let counts = (progress.done.get(), progress.total.get());
            if counts != (shown.done, shown.total) || progress.rereading.get() > 0 {
                shown.moved = Some(stored_time(Timestamp::now()));
            }
            (shown.done, shown.total) = counts;
            let is_among_many = task.route == Route::Peers && self.seeds(&task.version).is_none();
            let peers = self.peering.as_ref().filter(|_| is_among_many);
            let peers = peers.map_or(0, |peering| peering.count() as u64);
            shown.due = Instant::now() + PERIOD.max(Duration::from_secs(peers / FLEET_WRITES));
        }
        (report.bytes_done, report.bytes_total) = (shown.done, shown.total);
        report.last_progress.clone_from(&shown.moved);
        if progress.is_starved.get() {
            report.needs_source = true;
        } else {
            (report.state, report.reason, report.message) = (ModelState::Fetching, None, None);
        }
    }
}

/// `pieces` is how many the version has, while more hashes are to come.
fn seeding(known: &mut Known, epoch: u32, pieces: Option<usize>) -> Seeding {
    let now = Instant::now();
    known.seed_report.take_if(|report| report.shown.pieces.epoch != epoch);
    let report = known.seed_report.get_or_insert_with(|| SeedReport {
        shown: Seeding { heartbeat: 0, pieces: PieceHashes { epoch, sha256: Vec::new() } },
        next_heartbeat: now,
        next_batch: now,
    });
    let own = known.own_hashes.borrow();
    let new = own.known().saturating_sub(report.shown.pieces.known());
    let is_batch = pieces.is_none_or(|count| {
        new >= count / BATCHES || own.known() == count || report.next_batch <= now
    });
    let has_news = new > 0 && own.epoch == epoch && is_batch;
    if has_news {
        report.shown.pieces.clone_from(&own);
        report.next_batch = now + LONGEST_BATCH;
    }
    if has_news || report.next_heartbeat <= now {
        report.shown.heartbeat = report.shown.heartbeat.wrapping_add(1);
        report.next_heartbeat = now + PERIOD;
    }
    report.shown.clone()
}
