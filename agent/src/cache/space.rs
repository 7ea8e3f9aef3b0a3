//! Reserving room from a listing before anything is fetched, by evicting what was used longest ago.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    os::unix::fs::MetadataExt,
};

use indicatif::HumanBytes;
use lattice_common::{
    api::CacheDisk,
    model::{ErrorKind, ModelError, ModelFile, Pin},
    quantity,
};
use sysinfo::{DiskRefreshKind, Disks};

use super::{
    partial,
    store::{Lock, Manifest, Store, remove_file},
};

const MOST_DEFAULT_FLOOR: u64 = 10 << 30;

#[derive(Debug, Clone, Copy)]
pub(crate) enum MinFree {
    Bytes(u64),
    Percent(u8),
}

impl std::str::FromStr for MinFree {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%') {
            Some(number) => number
                .parse()
                .ok()
                .filter(|percent| *percent < 100)
                .map(Self::Percent)
                .ok_or_else(|| "expected a whole percentage below 100".to_owned()),
            None => quantity::whole(text)
                .map(|bytes| Self::Bytes(bytes.unsigned_abs()))
                .map_err(|error| error.to_string()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Limits {
    /// The most that the cache may hold.
    pub(crate) budget: Option<u64>,
    /// What must stay free on its disk. Absent: a twentieth, and at most 10 GiB.
    pub(crate) floor: Option<MinFree>,
    /// The versions that must stay. Absent: all.
    pub(crate) protected: Option<BTreeSet<String>>,
}

fn floor(given: Option<MinFree>, disk_bytes: u64) -> u64 {
    match given {
        Some(MinFree::Bytes(bytes)) => bytes,
        Some(MinFree::Percent(percent)) => disk_bytes / 100 * u64::from(percent),
        None => (disk_bytes / 20).min(MOST_DEFAULT_FLOOR),
    }
}

/// The disk that the cache is on. No other is asked for its size, since it might hang.
pub(super) fn disk(store: &Store, min_free: Option<MinFree>) -> Option<CacheDisk> {
    let root = store.root().canonicalize().ok()?;
    let mut disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing()).ok()?;
    let above = disks.iter_mut().filter(|disk| root.starts_with(disk.mount_point()));
    let disk = above.max_by_key(|disk| disk.mount_point().as_os_str().len())?;
    disk.refresh_specifics(DiskRefreshKind::nothing().with_storage());
    let (total_bytes, available) = (disk.total_space(), disk.available_space());
    Some(CacheDisk {
        device: disk.name().to_string_lossy().into_owned(),
        file_system: disk.file_system().to_string_lossy().into_owned(),
        total_bytes,
        available_bytes: available - available.checked_rem(total_bytes / 100)?,
        min_free_bytes: floor(min_free, total_bytes),
    })
}

/// The bytes that each file of a folder takes, by name.
fn sizes(store: &Store, folder: &str) -> HashMap<String, u64> {
    let size = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        // A partial file is sparse.
        Some((
            entry.file_name().into_string().ok()?,
            if folder == "partial" { found.len().min(found.blocks() * 512) } else { found.len() },
        ))
    };
    fs::read_dir(store.inner(folder))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(size)
        .filter(|(name, _)| !name.contains('.'))
        .collect()
}

fn ids(manifest: &Manifest) -> BTreeSet<String> {
    manifest.files.iter().map(|file| file.listed.blob_id()).collect()
}

/// Evicts nothing unless that makes enough room.
pub(super) fn make_room(
    store: &Store,
    pin: &Pin,
    wanted: &BTreeMap<String, &ModelFile>,
    limits: &Limits,
    lock: &Lock,
) -> Result<(), ModelError> {
    let (blobs, partials) = (sizes(store, "blobs"), sizes(store, "partial"));
    let lacking = |(id, file): (&String, &&ModelFile)| {
        file.size.saturating_sub(*blobs.get(id).or(partials.get(id)).unwrap_or(&0))
    };
    let needed = wanted.iter().map(lacking).fold(0, u64::saturating_add);
    let disk = nix::sys::statvfs::statvfs(store.root())
        .map_err(|error| ModelError::at(store.root())(error.into()))?;
    let size = disk.blocks() * disk.fragment_size();
    let floor = floor(limits.floor, size);
    let (free, used) = (
        disk.blocks_available() * disk.fragment_size(),
        blobs.values().chain(partials.values()).sum::<u64>(),
    );
    let on_disk = |freed: u64| (free + freed).saturating_sub(floor);
    let in_budget = |freed: u64| {
        limits.budget.map_or(u64::MAX, |budget| budget.saturating_add(freed).saturating_sub(used))
    };
    let suffices = |freed| on_disk(freed).min(in_budget(freed)) >= needed;
    if suffices(0) {
        return Ok(());
    }

    let manifests: Vec<_> = store.manifests().into_iter().map(|(_, manifest)| manifest).collect();
    let mut users: HashMap<String, usize> = HashMap::new();
    for id in manifests.iter().flat_map(ids).chain(wanted.keys().cloned()) {
        *users.entry(id).or_default() += 1;
    }
    // What abandoned downloads left goes first.
    let orphans: Vec<_> = blobs.iter().filter(|(id, _)| !users.contains_key(*id)).collect();
    let abandoned: Vec<_> = partials.iter().filter(|(id, _)| !wanted.contains_key(*id)).collect();
    let mut freed = orphans.iter().chain(&abandoned).map(|(_, size)| **size).sum();
    let may_go = |manifest: &&Manifest| {
        manifest.pin.version() != pin.version()
            && !store.is_held(&manifest.pin)
            && limits.protected.as_ref().is_some_and(|kept| !kept.contains(&manifest.pin.version()))
    };
    let mut victims = Vec::new();
    for manifest in manifests.iter().filter(may_go) {
        if suffices(freed) {
            break;
        }
        for id in ids(manifest) {
            let left = users.entry(id.clone()).and_modify(|count| *count -= 1).or_default();
            freed += blobs.get(&id).filter(|_| *left == 0).unwrap_or(&0);
        }
        victims.push(manifest);
    }
    if !suffices(freed) {
        let (available, limit) = match limits.budget.filter(|_| in_budget(freed) < on_disk(freed)) {
            Some(budget) => {
                (in_budget(freed), format!("within the cache's budget of {}", HumanBytes(budget)))
            }
            None => (on_disk(freed), format!("on the disk, keeping {} free", HumanBytes(floor))),
        };
        let message = format!(
            "not enough space: it needs {needed} bytes ({}), and {available} ({}) are available {limit}",
            HumanBytes(needed),
            HumanBytes(available)
        );
        return Err(ModelError::new(ErrorKind::DiskFull, message));
    }
    orphans.iter().try_for_each(|(id, _)| remove_file(&store.inner("blobs").join(id)))?;
    abandoned.iter().try_for_each(|(id, _)| partial::discard(&store.inner("partial").join(id)))?;
    for manifest in victims {
        tracing::info!(model = manifest.pin.name, commit = manifest.pin.commit, "evicting");
        store.remove(manifest, &wanted.keys().cloned().collect(), lock)?;
    }
    Ok(())
}
