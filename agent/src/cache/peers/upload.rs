//! Serving verified pieces to peers, a few at a time and at a bounded rate.

use std::{
    collections::{HashMap, HashSet},
    io::{self, SeekFrom},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lattice_common::model::{peers, pieces::Piece};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    tls::Identity,
    wire::{self, ANSWER_LIMIT, BUFFER_BYTES, OFFER_WAIT, within},
};
use crate::cache::store::Store;

/// Counted apart, so that strangers' handshakes cannot crowd out the peers that are connected.
const MOST_HANDSHAKES: usize = 128;
const MOST_CONNECTIONS: usize = 64;
const MOST_COUNTED_PIECES: usize = 8192;
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// A peer that reads nothing for this long loses its upload.
const STALL: Duration = Duration::from_secs(10);
/// A timer fires late, and this much of the delay may be made up for.
const BURST: Duration = Duration::from_millis(20);

pub(super) struct Uploads {
    store: Store,
    bytes_per_second: u64,
    connections: Semaphore,
    slots: Semaphore,
    arrived: Notify,
    state: Mutex<State>,
}

struct State {
    /// The verified pieces of files that are still arriving.
    held: HashSet<Piece>,
    sent: HashMap<Piece, u32>,
    /// When the bytes sent so far are paid for.
    paid_until: Instant,
}

impl Uploads {
    pub(super) fn new(store: Store, bytes_per_second: u64) -> Self {
        let state =
            State { held: HashSet::new(), sent: HashMap::new(), paid_until: Instant::now() };
        Self {
            store,
            bytes_per_second,
            connections: Semaphore::new(MOST_CONNECTIONS),
            slots: Semaphore::new(peers::UPLOADS),
            arrived: Notify::new(),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn hold(&self, piece: &Piece) {
        self.state().held.insert(piece.clone());
        self.arrived.notify_waiters();
    }

    pub(super) fn release(&self, piece: &Piece) {
        self.state().held.remove(piece);
    }

    pub(super) fn release_all(&self) {
        self.state().held = HashSet::new();
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        identity: watch::Receiver<Option<Identity>>,
    ) {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(OFFER_WAIT).await;
                continue;
            };
            let acceptor = identity.borrow().as_ref().map(|identity| identity.acceptor.clone());
            let admitted = acceptor.zip(handshakes.clone().try_acquire_owned().ok());
            let Some((acceptor, handshake)) = admitted else { continue };
            let this = self.clone();
            tokio::spawn(async move {
                if let Err(error) = this.converse(stream, acceptor, handshake).await {
                    tracing::debug!(%from, %error, "a connection ended");
                }
            });
        }
    }

    async fn converse(
        &self,
        stream: TcpStream,
        acceptor: TlsAcceptor,
        handshake: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = &mut within(ANSWER_LIMIT, acceptor.accept(stream)).await?;
        drop(handshake);
        let _connection = self.connections.try_acquire().map_err(io::Error::other)?;
        loop {
            let wanted: Vec<Piece> = wire::receive(stream, IDLE_LIMIT).await?;
            let slot = timeout(OFFER_WAIT, self.slot_for(&wanted)).await.ok().flatten();
            let offer = slot.as_ref().map(|_| self.offer(&wanted)).unwrap_or_default();
            wire::send(stream, &offer).await?;
            if offer.is_empty() {
                continue;
            }
            let taken: Option<usize> = wire::receive(stream, ANSWER_LIMIT).await?;
            if let Some(place) = taken.filter(|place| offer.contains(place)) {
                self.count(&wanted[place]);
                self.send(stream, &wanted[place]).await?;
                // Until then the piece is in buffers on the way, and the link is not free.
                wire::receive::<()>(stream, STALL).await?;
            }
        }
    }

    /// Waits until there is something to offer, and a free upload.
    async fn slot_for(&self, wanted: &[Piece]) -> Option<SemaphorePermit<'_>> {
        loop {
            let arrived = self.arrived.notified();
            if !self.offer(wanted).is_empty() {
                return self.slots.acquire().await.ok();
            }
            arrived.await;
        }
    }

    fn offer(&self, wanted: &[Piece]) -> Vec<usize> {
        let (state, mut sizes) = (self.state(), HashMap::new());
        let has = |(_, piece): &(usize, &Piece)| {
            let size = sizes.entry(piece.blob.clone()).or_insert_with(|| self.size_of(&piece.blob));
            size.is_some_and(|size| piece.end <= size) || state.held.contains(piece)
        };
        let held = wanted.iter().enumerate().filter(has);
        peers::offer(held.map(|(place, piece)| (place, *state.sent.get(piece).unwrap_or(&0))))
    }

    fn size_of(&self, blob: &str) -> Option<u64> {
        let is_id = blob.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let found = is_id.then(|| self.store.inner("blobs").join(blob).metadata())?.ok()?;
        found.is_file().then_some(found.len())
    }

    fn count(&self, piece: &Piece) {
        let sent = &mut self.state().sent;
        if sent.len() >= MOST_COUNTED_PIECES {
            sent.clear();
        }
        *sent.entry(piece.clone()).or_default() += 1;
    }

    async fn open(&self, piece: &Piece) -> io::Result<File> {
        // It is renamed to a blob when it is whole, so this order cannot miss it.
        let is_arriving = self.state().held.contains(piece);
        if is_arriving
            && let Ok(file) = File::open(self.store.inner("partial").join(&piece.blob)).await
        {
            return Ok(file);
        }
        File::open(self.store.inner("blobs").join(&piece.blob)).await
    }

    async fn send(&self, stream: &mut TlsStream<TcpStream>, piece: &Piece) -> io::Result<()> {
        let (mut file, mut buffer) = (self.open(piece).await?, vec![0; BUFFER_BYTES]);
        file.seek(SeekFrom::Start(piece.start)).await?;
        let mut left = piece.bytes();
        while left > 0 {
            let part = &mut buffer[..usize::try_from(left).unwrap_or(usize::MAX).min(BUFFER_BYTES)];
            file.read_exact(part).await?;
            left -= part.len() as u64;
            self.pay_for(part.len() as u64).await;
            within(STALL, stream.write_all(part)).await?;
        }
        within(STALL, stream.flush()).await
    }

    async fn pay_for(&self, bytes: u64) {
        let cost = Duration::from_nanos(bytes * 1_000_000_000 / self.bytes_per_second.max(1));
        let (now, due) = {
            let (state, now) = (&mut *self.state(), Instant::now());
            state.paid_until = state.paid_until.max(now - BURST) + cost;
            (now, state.paid_until)
        };
        if due > now {
            sleep_until(due).await;
        }
    }
}
