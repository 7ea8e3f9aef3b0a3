//! Removing the versions that came on a workload's demand, once they are long unused.

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use lattice_common::model::{CacheOrders, ModelError};

use super::store::{Store, remove_file};

fn marker(store: &Store, version: &str) -> PathBuf {
    store.inner("on-demand").join(version)
}

/// It waits for no download, and leaves the removal to a later call.
pub(super) fn carry_out(store: &Store, orders: &CacheOrders) -> Result<(), ModelError> {
    let listed: BTreeSet<_> = orders.list.models.iter().map(|model| model.pin.version()).collect();
    for model in orders.list.models.iter().filter(|model| model.current) {
        let version = model.pin.version();
        let path = marker(store, &version);
        if !orders.on_demand.contains_key(&version) {
            remove_file(&path)?;
        } else if !path.exists() {
            let marked = fs::create_dir_all(store.inner("on-demand"));
            marked.and_then(|()| fs::write(&path, "")).map_err(ModelError::at(&path))?;
        }
    }
    let keep = orders.keep_unused_seconds.map(Duration::from_secs);
    let Some(keep) = keep.filter(|_| store.inner("on-demand").exists()) else { return Ok(()) };
    for (used, manifest) in store.manifests() {
        let (pin, version) = (&manifest.pin, manifest.pin.version());
        let has_expired = used.elapsed().is_ok_and(|idle| idle > keep)
            && !listed.contains(&version)
            && marker(store, &version).exists();
        if let Some(lock) = has_expired.then(|| store.try_lock()).flatten()
            && !store.is_held(pin)
        {
            tracing::info!(model = pin.name, commit = pin.commit, "evicting, as long unused");
            store.remove(&manifest, &BTreeSet::new(), &lock)?;
            remove_file(&marker(store, &version))?;
        }
    }
    Ok(())
}
