//! The one thing that the follower does at a time: fetching a version, or hashing one for its peers.

use std::{cell::Cell, rc::Rc, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use lattice_common::{
    api::PieceHashes,
    cluster::call,
    model::{
        Access, Address, CacheOrders, ErrorKind, ListedModel, ModelError, ModelList, Origin,
        VersionRecord, pieces,
    },
};
use tokio::{sync::watch, time::timeout};

use super::{Follower, memory::Known, pace::Shown};
use crate::{
    cache::{
        peers::{self, OwnHashes, Peering, Stop, Swarm},
        progress::Progress,
        pull::Pull,
        space::Limits,
    },
    cluster::read_config_map,
};

/// For the controller to list a version, or to take hashes anew.
const RECORD_WAIT: Duration = Duration::from_mins(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Source,
    Peers,
    /// It has the version, and is its seed for this epoch.
    Hashing(u32),
}

pub(super) struct Task<'a> {
    pub(super) version: String,
    /// These two as they were when it began.
    pub(super) model: ListedModel,
    pub(super) list: ModelList,
    pub(super) route: Route,
    pub(super) progress: Rc<Progress>,
    /// Zero until it has the version's record.
    pub(super) piece_count: Rc<Cell<usize>>,
    pub(super) shown: Shown,
    pub(super) work: LocalBoxFuture<'a, Result<(), Stop>>,
}

struct Work<'a> {
    follower: &'a Follower,
    model: ListedModel,
    limits: Limits,
    progress: Rc<Progress>,
    piece_count: Rc<Cell<usize>>,
    own_hashes: Rc<OwnHashes>,
    refuted_epoch: Option<u32>,
}

impl Follower {
    pub(super) fn start(
        &self,
        model: &ListedModel,
        orders: &CacheOrders,
        route: Route,
        known: &Known,
    ) -> Task<'_> {
        let list = orders.list.clone();
        let protected = Some(list.models.iter().map(|listed| listed.pin.version()).collect());
        let work = Work {
            follower: self,
            model: model.clone(),
            limits: Limits { budget: list.storage, floor: self.floor, protected },
            progress: Rc::default(),
            piece_count: Rc::default(),
            own_hashes: known.own_hashes.clone(),
            refuted_epoch: known.refuted_epoch,
        };
        Task {
            version: model.pin.version(),
            model: model.clone(),
            list,
            route,
            progress: work.progress.clone(),
            piece_count: work.piece_count.clone(),
            shown: Shown::new(),
            work: work.run(route).boxed_local(),
        }
    }
}

impl Work<'_> {
    async fn run(self, route: Route) -> Result<(), Stop> {
        let (follower, pin) = (self.follower, &self.model.pin);
        let Some(peering) = follower.peering.as_ref().filter(|_| route != Route::Source) else {
            return Ok(self.fetch_from_source().await?);
        };
        let (sender, records) = watch::channel(None);
        let name = VersionRecord::name(&pin.version());
        let follow =
            read_config_map(follower.config_maps(), name, VersionRecord::in_config_map, sender);
        let work = async {
            let record = self.record(records.clone(), route).await?;
            let Route::Hashing(epoch) = route else {
                return self.fetch_with_peers(peering, &record, &records).await;
            };
            if self.own_hashes.borrow().epoch != epoch {
                self.own_hashes.replace(PieceHashes { epoch, sha256: Vec::new() });
            }
            Ok(peers::hash_blobs(&follower.store, &record, &self.own_hashes).await?)
        };
        tokio::select! {
            outcome = work => outcome,
            () = follow => Err(Stop::NeedsSource),
        }
    }

    /// Waits until it has a listing, and hashes that can be believed.
    async fn record(
        &self,
        mut records: watch::Receiver<Option<VersionRecord>>,
        route: Route,
    ) -> Result<VersionRecord, Stop> {
        let is_usable = |record: &VersionRecord| {
            let is_of_epoch = match route {
                Route::Hashing(epoch) => record.pieces.epoch == epoch,
                _ => Some(record.pieces.epoch) != self.refuted_epoch,
            };
            is_of_epoch && record.listing.as_ref().is_some_and(|listing| !listing.files.is_empty())
        };
        let usable = records.wait_for(|record| record.as_ref().is_some_and(is_usable));
        let found = timeout(RECORD_WAIT, usable).await.ok().and_then(|found| found.ok()?.clone());
        let record = found.ok_or(Stop::NeedsSource)?;
        let listing = record.listing.as_ref();
        self.piece_count.set(listing.map_or(0, |listing| pieces::of(&listing.files).len()));
        Ok(record)
    }

    async fn origin(&self) -> Result<Origin, ModelError> {
        let (follower, pin) = (self.follower, &self.model.pin);
        if let Address::Folder(_) = pin.address {
            let message = format!(
                "commit {} has not been imported on this node; run `lattice-agent cache import`",
                pin.commit
            );
            return Err(ModelError::new(ErrorKind::NotFound, message));
        }
        let mut access = Access::from_environment();
        if let Some(name) = &self.model.secret {
            let secrets = Api::<Secret>::namespaced(follower.client.clone(), &follower.namespace);
            access = access.with_secret(&call(secrets.get(name)).await.map_err(|error| {
                let kind =
                    if error.is_not_found() { ErrorKind::NoToken } else { ErrorKind::Unreachable };
                ModelError::new(kind, format!("cannot read Secret {name}: {error}"))
            })?);
        }
        Origin::open(&pin.address, &access, follower.patience)
    }

    async fn fetch_from_source(&self) -> Result<(), ModelError> {
        let (store, pin) = (&self.follower.store, &self.model.pin);
        let (origin, lock) = (self.origin().await?, &store.lock().await?);
        tracing::info!(model = pin.name, commit = pin.commit, "fetching");
        let pull = Pull { store, pin, limits: &self.limits, progress: &self.progress, lock };
        pull.fetch_from(&origin, self.follower.connections).await.map(drop)
    }

    async fn fetch_with_peers(
        &self,
        peering: &Peering,
        record: &VersionRecord,
        records: &watch::Receiver<Option<VersionRecord>>,
    ) -> Result<(), Stop> {
        let (follower, pin, progress) = (self.follower, &self.model.pin, &*self.progress);
        let (store, origin) = (&follower.store, self.origin().await);
        let lock = &store.lock().await?;
        tracing::info!(model = pin.name, commit = pin.commit, "fetching with peers");
        let swarm = Swarm {
            peering,
            store,
            pin,
            record: records,
            origin: origin.as_ref(),
            origin_connections: follower.connections,
            stall: follower.patience.stall,
            tries: follower.patience.tries,
            own_hashes: &self.own_hashes,
            progress,
        };
        let listing = record.listing.clone().ok_or(Stop::NeedsSource);
        let listing = async { listing.map(|listing| (listing.files, listing.left_out)) };
        let pull = Pull { store, pin, limits: &self.limits, progress, lock };
        pull.fetch(listing, async |lacking| swarm.obtain(record, lacking).await).await.map(drop)
    }
}
