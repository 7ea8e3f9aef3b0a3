//! The seed's work: hashing the pieces that have no hash yet, from its disk or as they come from the source.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use lattice_common::{
    api::PieceHashes,
    cluster::Retry,
    model::{ErrorKind, ModelError, VersionRecord, pieces},
};
use tokio::time::sleep;

use super::{
    board::{Claim, State},
    disk::{self, Sink},
    swarm::{Fetch, POLL, Stop},
};
use crate::cache::{
    request::{RemoteFile, start_of},
    store::Store,
};

/// When peers have given nothing for this long, the pieces that it lacks may have died with an earlier seed.
const PEERS_FIRST: Duration = Duration::from_secs(3);

/// What this node has hashed of one version, as its seed.
pub(crate) type OwnHashes = RefCell<PieceHashes>;

/// Hashes what the record lacks of the files that this node has whole.
pub(crate) async fn hash_blobs(
    store: &Store,
    record: &VersionRecord,
    into: &OwnHashes,
) -> Result<(), ModelError> {
    let files = record.listing.as_ref().map_or(&[][..], |listing| &listing.files);
    for (index, piece) in pieces::of(files).iter().enumerate() {
        let blob = store.inner("blobs").join(&piece.blob);
        let is_known = record.pieces.get(index).is_some() || into.borrow().get(index).is_some();
        if !is_known && blob.exists() {
            let hash = disk::hash(&blob, piece).await?;
            into.borrow_mut().set(index, hash);
        }
    }
    Ok(())
}

/// One connection to the source, which is used only while this node is the seed.
pub(super) async fn run(
    fetch: &Fetch<'_>,
    remotes: Result<&HashMap<&str, RemoteFile<'_>>, &ModelError>,
) -> Stop {
    loop {
        let Some(claim) = next(fetch) else {
            sleep(POLL).await;
            continue;
        };
        let blob = claim.piece.blob.as_str();
        let taken = match remotes {
            Ok(remotes) => take(fetch, &remotes[blob], claim).await,
            Err(error) => Err(error.clone().into()),
        };
        match taken {
            Ok(()) => {}
            Err(Stop::Failed(error)) => return error.about(&fetch.files[blob].path).into(),
            Err(stop) => return stop,
        }
    }
}

fn next<'a>(fetch: &'a Fetch<'_>) -> Option<Claim<'a>> {
    if !fetch.is_seed() {
        return None;
    }
    let open = fetch.board.all(State::Lacking).chain(fetch.board.all(State::Unchecked));
    let unhashed = open.filter(|index| fetch.hash_of(*index).is_none()).min();
    let peers_lack_it = || {
        let has_waited = fetch.last_from_peer.get().elapsed() > PEERS_FIRST + fetch.allowance();
        fetch.with_hash(State::Lacking).next().filter(|_| has_waited)
    };
    fetch.board.claim(unhashed.or_else(peers_lack_it)?)
}

async fn take(fetch: &Fetch<'_>, remote: &RemoteFile<'_>, claim: Claim<'_>) -> Result<(), Stop> {
    let (piece, mut sink) = (claim.piece, fetch.sink(claim.piece));
    let (mut retry, mut failures) = (Retry::default(), 0);
    while sink.position < piece.end {
        let from = sink.position;
        let response = remote.request(&(from..piece.end)).await?;
        if start_of(&response, from).unwrap_or(0) != from {
            return Err(Stop::NeedsSource);
        }
        let outcome = receive(response, &mut sink, piece.end).await?;
        if sink.position > from {
            (retry, failures) = (Retry::default(), 0);
            continue;
        }
        failures += 1;
        if failures >= fetch.swarm.tries {
            let short = ModelError::new(ErrorKind::Corrupt, "the source sends less than it lists");
            return Err(outcome.map_or_else(ModelError::from, |()| short).into());
        }
        sleep(retry.wait()).await;
    }
    let hash = sink.finish().await?;
    match fetch.hash_of(claim.index) {
        Some(known) if known != hash => return Err(Stop::Refuted(fetch.epoch)),
        _ => fetch.swarm.own_hashes.borrow_mut().set(claim.index, hash),
    }
    sink.keep();
    fetch.keep(claim);
    Ok(())
}

/// The outer error is ours and final; the inner one is the connection's.
async fn receive(
    mut response: reqwest::Response,
    sink: &mut Sink<'_>,
    end: u64,
) -> Result<reqwest::Result<()>, ModelError> {
    loop {
        match response.chunk().await {
            Ok(Some(bytes)) if sink.position < end => {
                let left = usize::try_from(end - sink.position).unwrap_or(usize::MAX);
                sink.write(&bytes[..bytes.len().min(left)]).await?;
            }
            ended => return Ok(ended.map(drop)),
        }
    }
}
