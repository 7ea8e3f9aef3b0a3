//! One of a swarm's connections: asking a peer for pieces, and leaving one that has none or fails.

use std::{io, net::SocketAddr};

use lattice_common::model::{
    ModelError,
    peers::{Peer, SERVER_NAME, WINDOW},
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpSocket, TcpStream},
    time::{Instant, sleep},
};
use tokio_rustls::{client::TlsStream, rustls::pki_types::ServerName};

use super::{
    board::{Claim, State},
    swarm::{Fetch, POLL},
    wire::{self, ANSWER_LIMIT, BUFFER_BYTES, within},
};

/// After so many offers of nothing in a row, another peer is tried.
const EMPTY_OFFERS: u32 = 3;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Connection(#[from] io::Error),
    #[error("it sent a piece with a wrong hash")]
    WrongPiece,
    /// Ours, not the peer's.
    #[error(transparent)]
    Disk(#[from] ModelError),
}

/// Returns only if this node's disk fails.
pub(super) async fn run(fetch: &Fetch<'_>, number: usize) -> ModelError {
    let peering = fetch.swarm.peering;
    loop {
        let chosen =
            peering.roster.borrow().as_ref().filter(|_| fetch.could_ask()).and_then(|roster| {
                fetch.neighbours.borrow_mut().choose(
                    &roster.peers,
                    &peering.node,
                    number,
                    Instant::now(),
                )
            });
        if let Some(peer) = chosen {
            match ask(fetch, &peer).await {
                Ok(()) => continue,
                Err(Failure::Disk(error)) => return error,
                Err(error @ Failure::WrongPiece) => tracing::warn!(peer = peer.node, "{error}"),
                Err(error) => tracing::debug!(peer = peer.node, %error, "leaving a peer"),
            }
            fetch.neighbours.borrow_mut().failed(&peer.node, Instant::now());
        }
        sleep(POLL).await;
    }
}

async fn connect(fetch: &Fetch<'_>, to: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
    let peering = fetch.swarm.peering;
    let connector = peering.identity.borrow().as_ref().map(|identity| identity.connector.clone());
    let connector = connector.ok_or_else(|| io::Error::other("we have no certificate"))?;
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // So that a firewall sees the address that this node is known by.
    if to.is_ipv4() == peering.address.is_ipv4() {
        socket.bind(SocketAddr::new(peering.address.ip(), 0))?;
    }
    let stream = socket.connect(to).await?;
    stream.set_nodelay(true)?;
    connector.connect(ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?, stream).await
}

async fn ask(fetch: &Fetch<'_>, peer: &Peer) -> Result<(), Failure> {
    let stream = &mut within(ANSWER_LIMIT, connect(fetch, peer.address)).await?;
    let mut empty_offers = 0;
    while empty_offers < EMPTY_OFFERS {
        let wanted: Vec<_> = {
            let neighbours = fetch.neighbours.borrow();
            let lacking = fetch.with_hash(State::Lacking);
            lacking.filter(|piece| neighbours.may_send(&peer.node, *piece)).take(WINDOW).collect()
        };
        if wanted.is_empty() {
            empty_offers += 1;
            sleep(4 * POLL).await;
            continue;
        }
        let pieces: Vec<_> = wanted.iter().map(|index| &fetch.board.pieces[*index]).collect();
        wire::send(stream, &pieces).await?;
        let offer: Vec<usize> = wire::receive(stream, ANSWER_LIMIT).await?;
        fetch.last_answer.set(Instant::now());
        if offer.is_empty() {
            empty_offers += 1;
            continue;
        }
        let claim = |place: &usize| Some((*place, fetch.board.claim(*wanted.get(*place)?)?));
        let (place, claim) = offer.iter().find_map(claim).unzip();
        wire::send(stream, &place).await?;
        if let Some(claim) = claim {
            receive(fetch, peer, stream, claim).await?;
            empty_offers = 0;
        } else if offer.iter().any(|place| *place >= wanted.len()) {
            return Err(io::Error::from(io::ErrorKind::InvalidData).into());
        }
    }
    Ok(())
}

async fn receive(
    fetch: &Fetch<'_>,
    peer: &Peer,
    stream: &mut TlsStream<TcpStream>,
    claim: Claim<'_>,
) -> Result<(), Failure> {
    let (piece, started) = (claim.piece, Instant::now());
    let (mut sink, mut buffer) = (fetch.sink(piece), vec![0; BUFFER_BYTES]);
    while sink.position < piece.end {
        let left = usize::try_from(piece.end - sink.position).unwrap_or(usize::MAX);
        let limit = fetch.neighbours.borrow().time_limit();
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            fetch.neighbours.borrow_mut().took(started.elapsed());
            return Err(io::Error::new(io::ErrorKind::TimedOut, "it is too slow").into());
        }
        let patience = limit.map_or(fetch.swarm.stall, |limit| limit.min(fetch.swarm.stall));
        let length = within(patience, stream.read(&mut buffer[..left.min(BUFFER_BYTES)])).await?;
        if length == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        sink.write(&buffer[..length]).await?;
    }
    wire::send(stream, &()).await?;
    let hash = sink.finish().await?;
    let mut neighbours = fetch.neighbours.borrow_mut();
    if fetch.hash_of(claim.index) != Some(hash) {
        neighbours.sent_wrong(&peer.node, claim.index);
        return Err(Failure::WrongPiece);
    }
    neighbours.succeeded(&peer.node);
    if piece.bytes() == fetch.piece_bytes {
        neighbours.took(started.elapsed());
    }
    sink.keep();
    fetch.last_from_peer.set(Instant::now());
    fetch.keep(claim);
    Ok(())
}
