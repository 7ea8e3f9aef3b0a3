//! How each listed version stands on the disk.

use std::path::Path;

use lattice_common::{
    api::{ModelReport, ModelState, first_paths},
    model::{CacheOrders, ErrorKind, ListedModel, ModelError, ModelList},
};

use super::{
    Follower, Models,
    memory::{Known, Memory},
};
use crate::cache::{defects, store::Manifest};

impl Follower {
    /// Also publishes each current version that is whole, which needs no network and so no turn.
    pub(super) fn survey(&self, orders: &CacheOrders, memory: &mut Memory) -> Models {
        let (mut earlier, mut models) = (std::mem::take(&mut memory.0), Models::new());
        for model in &orders.list.models {
            let version = model.pin.version();
            let mut known = earlier.remove(&version).unwrap_or_default();
            if let Some(report) = self.report_on(model, orders, &mut known) {
                models.insert(version.clone(), report);
            }
            memory.0.insert(version, known);
        }
        models
    }

    fn report_on(
        &self,
        model: &ListedModel,
        orders: &CacheOrders,
        known: &mut Known,
    ) -> Option<ModelReport> {
        let (store, pin, list) = (&self.store, &model.pin, &orders.list);
        let manifest = store.manifest(pin);
        let whole = manifest.as_ref().filter(|manifest| store.is_whole(manifest));
        let loadable = known.loadable.take().filter(Result::is_ok);
        known.loadable =
            whole.map(|whole| loadable.unwrap_or_else(|| defects::require_loadable(store, whole)));
        let settled = self.settle(model, known.loadable == Some(Ok(())));
        let settled = settled.and(self.require_same_path(list));
        let settled = settled.and(known.loadable.clone().unwrap_or(Ok(())));
        let backoff = known.backoff.as_ref().filter(|_| whole.is_none());
        let standing = backoff.filter(|backoff| backoff.stands(model, list));
        let error = settled.err().or(standing.map(|backoff| backoff.error.clone()));
        let state = match &error {
            Some(_) => ModelState::Failed,
            None if whole.is_some() => ModelState::Ready,
            // An old version is repaired where it was, and fetched elsewhere only when awaited.
            None if orders.is_for(model, &self.node) || manifest.is_some() => ModelState::Waiting,
            None => return None,
        };
        let error = error.or_else(|| backoff.map(|backoff| backoff.error.clone()));
        let (reason, message) = error.map(|error| (error.kind, error.message)).unzip();
        Some(ModelReport {
            name: pin.name.clone(),
            version: pin.version(),
            commit: pin.commit.clone(),
            state,
            bytes_done: whole.map_or(0, Manifest::bytes),
            bytes_total: manifest.as_ref().map_or(0, Manifest::bytes),
            last_progress: None,
            reason,
            message,
            left_out: whole.map(|whole| first_paths(&whole.left_out)).unwrap_or_default(),
            needs_source: known.needs_source,
            refuted_epoch: known.refuted_epoch,
            seeding: None,
        })
    }

    fn require_same_path(&self, list: &ModelList) -> Result<(), ModelError> {
        match self.host_path.as_ref().zip(list.path.as_ref()) {
            Some((ours, theirs)) if ours != Path::new(theirs) => Err(ModelError::new(
                ErrorKind::Invalid,
                format!(
                    "the LatticeCluster's path is {theirs}, but the agent mounts {}; set the chart's modelCache.path",
                    ours.display()
                ),
            )),
            _ => Ok(()),
        }
    }

    fn settle(&self, model: &ListedModel, is_usable: bool) -> Result<(), ModelError> {
        let (store, pin) = (&self.store, &model.pin);
        store.mark_used(pin);
        match (is_usable, store.is_published(pin)) {
            (true, false) if model.current => store.publish(pin),
            (false, true) => store.unpublish(pin),
            _ => Ok(()),
        }
    }
}
