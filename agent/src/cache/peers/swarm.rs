//! Fetching the files of one version with peers, until each is whole and matches its source's checksum.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    fs::File,
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::select_all, stream};
use lattice_common::{
    api::PieceHashes,
    model::{
        ModelError, ModelFile, Origin, Pin, VersionRecord, peers,
        pieces::{self, Piece},
    },
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    OwnHashes, Peering,
    board::{Board, Claim, State},
    connection,
    disk::{self, Sink},
    neighbours::Neighbours,
    seed,
};
use crate::cache::{
    partial::{self, Partial},
    progress::Progress,
    pull::{Blobs, FILES_AT_ONCE},
    request::RemoteFile,
    store::Store,
};

pub(super) const POLL: Duration = Duration::from_millis(50);
/// It is starved when no peer has answered for this long,
const ALONE: Duration = Duration::from_secs(6);
/// or none has sent a piece for this long and the `allowance`.
const STARVED: Duration = Duration::from_secs(20);
/// A slow link's bytes a second, for the `allowance`.
const SLOW_LINK: u64 = 8 << 20;
/// With no new piece for this long it waits for a turn at the source, and other models go on meanwhile.
const GIVE_UP: Duration = Duration::from_mins(10);

/// Why a swarm ended without the model.
pub(crate) enum Stop {
    Failed(ModelError),
    /// The hashes of this epoch are wrong.
    Refuted(u32),
    /// Another node found that, and hashing has begun anew.
    NewEpoch,
    /// This version cannot be had in pieces.
    NeedsSource,
}

impl From<ModelError> for Stop {
    fn from(error: ModelError) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Swarm<'a> {
    pub(crate) peering: &'a Peering,
    pub(crate) store: &'a Store,
    pub(crate) pin: &'a Pin,
    pub(crate) record: &'a watch::Receiver<Option<VersionRecord>>,
    /// Only a seed needs it, so only a seed fails with its error.
    pub(crate) origin: Result<&'a Origin, &'a ModelError>,
    pub(crate) origin_connections: usize,
    pub(crate) stall: Duration,
    pub(crate) tries: u32,
    pub(crate) own_hashes: &'a OwnHashes,
    pub(crate) progress: &'a Progress,
}

/// A swarm at work, by the hashes of one epoch.
pub(super) struct Fetch<'a> {
    pub(super) swarm: &'a Swarm<'a>,
    pub(super) epoch: u32,
    version: String,
    /// Those that this node lacks, by blob.
    pub(super) files: BTreeMap<String, ModelFile>,
    pub(super) board: Board,
    pub(super) piece_bytes: u64,
    pub(super) neighbours: RefCell<Neighbours>,
    pub(super) last_answer: Cell<Instant>,
    pub(super) last_from_peer: Cell<Instant>,
    last_piece: Cell<Instant>,
}

impl Swarm<'_> {
    pub(crate) async fn obtain(
        &self,
        record: &VersionRecord,
        lacking: Vec<ModelFile>,
    ) -> Result<Blobs, Stop> {
        let listed = record.listing.as_ref().map_or(&[][..], |listing| &listing.files);
        // A version that an earlier release cached can have other files.
        if !lacking.iter().all(|file| listed.contains(file)) {
            return Err(Stop::NeedsSource);
        }
        let mut states = HashMap::new();
        for file in &lacking {
            states.insert(file.blob_id(), self.create(file)?);
        }
        let (pieces, now) = (pieces::of(listed), Instant::now());
        let epoch = record.pieces.epoch;
        if self.own_hashes.borrow().epoch != epoch {
            self.own_hashes.replace(PieceHashes { epoch, sha256: Vec::new() });
        }
        let fetch = Fetch {
            swarm: self,
            epoch,
            version: self.pin.version(),
            files: lacking.into_iter().map(|file| (file.blob_id(), file)).collect(),
            piece_bytes: pieces.iter().map(Piece::bytes).max().unwrap_or(0),
            board: Board::new(pieces, |piece| *states.get(&piece.blob).unwrap_or(&State::Unneeded)),
            neighbours: RefCell::default(),
            last_answer: now.into(),
            last_from_peer: now.into(),
            last_piece: now.into(),
        };
        fetch.run().await
    }

    /// Returns the state of its pieces.
    fn create(&self, file: &ModelFile) -> Result<State, ModelError> {
        let path = self.store.partial(file);
        let state = if path.exists() { State::Unchecked } else { State::Lacking };
        // They would vouch for bytes that a peer may overwrite.
        partial::forget_notes(&path)?;
        let opened = File::options().write(true).create(true).truncate(false).open(&path);
        opened.and_then(|data| data.set_len(file.size)).map_err(ModelError::at(&path))?;
        Ok(state)
    }
}

impl<'a> Fetch<'a> {
    async fn run(&self) -> Result<Blobs, Stop> {
        let remotes = self.swarm.origin.map(|origin| {
            let remote = |file| RemoteFile::new(origin, &self.swarm.pin.commit, file);
            self.files.iter().map(|(id, file)| (id.as_str(), remote(file))).collect()
        });
        let remotes = remotes.as_ref().map_err(|error| *error);
        let of_peers = (0..peers::CONNECTIONS)
            .map(|number| connection::run(self, number).map(Stop::Failed).boxed_local());
        let of_source =
            (0..self.swarm.origin_connections).map(|_| seed::run(self, remotes).boxed_local());
        let others = [self.check_disk().boxed_local(), self.watch().boxed_local()];
        let finish = async |(id, file): (&String, &ModelFile)| {
            let remote = remotes.map(|all| &all[id.as_str()]);
            Ok((id.clone(), self.finish(id, file, remote).await?))
        };
        let finished = stream::iter(&self.files).map(finish).buffer_unordered(FILES_AT_ONCE);
        tokio::select! {
            blobs = finished.try_collect() => blobs,
            (stop, ..) = select_all(of_peers.chain(of_source).chain(others)) => Err(stop),
        }
    }

    pub(super) fn is_seed(&self) -> bool {
        self.swarm.peering.seeds(&self.version) == Some(self.epoch)
    }

    pub(super) fn hash_of(&self, piece: usize) -> Option<String> {
        let (record, own) = (self.swarm.record.borrow(), self.swarm.own_hashes.borrow());
        let published = record.as_ref().map(|record| &record.pieces);
        let mut lists = published.into_iter().chain([&*own]);
        let of_epoch = |list: &PieceHashes| {
            list.get(piece).filter(|_| list.epoch == self.epoch).map(str::to_owned)
        };
        lists.find_map(of_epoch)
    }

    pub(super) fn with_hash(&self, state: State) -> impl Iterator<Item = usize> {
        self.board.all(state).filter(|piece| self.hash_of(*piece).is_some())
    }

    pub(super) fn could_ask(&self) -> bool {
        self.with_hash(State::Lacking).next().is_some()
    }

    /// For a large piece to come some way.
    pub(super) fn allowance(&self) -> Duration {
        Duration::from_secs(self.piece_bytes / SLOW_LINK)
    }

    pub(super) fn sink(&self, piece: &Piece) -> Sink<'a> {
        let path = self.swarm.store.partial(&self.files[&piece.blob]);
        Sink::new(path, piece, self.swarm.progress)
    }

    /// From now on peers may have it.
    pub(super) fn keep(&self, claim: Claim<'_>) {
        self.swarm.peering.uploads.hold(claim.piece);
        self.last_piece.set(Instant::now());
        claim.verified();
    }

    /// Keeps what an earlier try left, and as the seed hashes the files that are here already.
    async fn check_disk(&self) -> Stop {
        let (swarm, mut has_hashed_blobs) = (self.swarm, false);
        loop {
            let unchecked = self.with_hash(State::Unchecked).next();
            if let Some(claim) = unchecked.and_then(|index| self.board.claim(index)) {
                let path = swarm.store.partial(&self.files[&claim.piece.blob]);
                if disk::hash(&path, claim.piece).await.ok() == self.hash_of(claim.index) {
                    swarm.progress.add(claim.piece.bytes());
                    self.keep(claim);
                }
            } else if self.is_seed() && !std::mem::replace(&mut has_hashed_blobs, true) {
                let record = swarm.record.borrow().clone();
                if let Some(record) = record
                    && let Err(error) =
                        seed::hash_blobs(swarm.store, &record, swarm.own_hashes).await
                {
                    return error.into();
                }
            } else {
                sleep(POLL).await;
            }
        }
    }

    async fn watch(&self) -> Stop {
        let (progress, mut seed) = (self.swarm.progress, None);
        loop {
            sleep(4 * POLL).await;
            let epoch = self.swarm.record.borrow().as_ref().map(|record| record.pieces.epoch);
            if epoch != Some(self.epoch) {
                return Stop::NewEpoch;
            }
            // With nothing to ask for, silence says nothing.
            if !self.could_ask() || self.board.all(State::Claimed).next().is_some() {
                self.last_answer.set(Instant::now());
            }
            // A new seed may bring what the last one took with it.
            let earlier = std::mem::replace(&mut seed, self.swarm.peering.seed_of(&self.version));
            if !self.could_ask() || (seed.is_some() && seed != earlier) {
                self.last_from_peer.set(Instant::now());
            }
            let is_starved = self.last_answer.get().elapsed() > ALONE
                || self.last_from_peer.get().elapsed() > STARVED + self.allowance();
            progress.is_starved.set(is_starved && !self.is_seed());
            if progress.is_starved.get() || progress.rereading.get() > 0 {
                self.last_piece.set(Instant::now());
            }
            if self.last_piece.get().elapsed() > GIVE_UP {
                return Stop::NeedsSource;
            }
        }
    }
}

impl Drop for Fetch<'_> {
    /// Notes what has arrived, for a download from the source to go on from.
    fn drop(&mut self) {
        self.swarm.peering.uploads.release_all();
        for (id, file) in &self.files {
            let path = self.swarm.store.partial(file);
            let Some(Ok(partial)) = path.exists().then(|| Partial::open(&path, file)) else {
                continue;
            };
            let verified = self.board.all(State::Verified).map(|index| &self.board.pieces[index]);
            let mut own = verified.filter(|piece| piece.blob == *id);
            drop(own.try_for_each(|piece| partial.adopt(&(piece.start..piece.end))));
        }
    }
}
