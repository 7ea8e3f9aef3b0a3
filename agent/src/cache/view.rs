//! A folder for `HF_HUB_CACHE`, in which the cache's models load by name.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use lattice_common::model::{ErrorKind, ModelError, hub_cache};

use super::{
    defects,
    store::{Manifest, Store},
};

/// In each model's folder that is ours to replace.
const MARKER: &str = ".lattice";

/// Makes `to` show the models that are ready now, and returns them. Other folders in it stay.
pub(crate) fn make(store: &Store, to: &Path) -> Result<Vec<Manifest>, ModelError> {
    let mut ready: Vec<_> = store.manifests().into_iter().map(|(_, manifest)| manifest).collect();
    ready.retain(|manifest| {
        store.is_published(&manifest.pin)
            && store.is_whole(manifest)
            && defects::require_loadable(store, manifest).is_ok()
    });
    let folder_of = |manifest: &Manifest| to.join(hub_cache::folder(&manifest.pin.name));
    let is_ours = |folder: &Path| folder.join(MARKER).is_file();
    if let Some(taken) = ready.iter().map(folder_of).find(|it| it.exists() && !is_ours(it)) {
        let message = format!("{} exists and is not a view's; move it away", taken.display());
        return Err(ModelError::new(ErrorKind::Invalid, message));
    }
    let entries = fs::create_dir_all(to).and_then(|()| fs::read_dir(to));
    for entry in entries.map_err(ModelError::at(to))? {
        let folder = entry.map_err(ModelError::at(to))?.path();
        if is_ours(&folder) && ready.iter().all(|manifest| folder_of(manifest) != folder) {
            fs::remove_dir_all(&folder).map_err(ModelError::at(&folder))?;
        }
    }
    for manifest in &ready {
        let folder = folder_of(manifest);
        link(store, manifest, &folder).map_err(ModelError::at(&folder))?;
    }
    Ok(ready)
}

/// File by file, so that nothing that the library adds lands in the cache. The refs come last, so a
/// program that is loading finds one commit or the other whole.
fn link(store: &Store, manifest: &Manifest, folder: &Path) -> io::Result<()> {
    let (pin, draft) = (&manifest.pin, folder.join(".draft"));
    let put = |path: &Path, write: &dyn Fn(&Path) -> io::Result<()>| {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        drop(fs::remove_file(&draft));
        write(&draft).and_then(|()| fs::rename(&draft, path))
    };
    put(&folder.join(MARKER), &|draft| fs::write(draft, ""))?;
    let source = store.snapshot(pin).canonicalize()?;
    for path in manifest.files.iter().map(|file| &file.listed.path) {
        let link = folder.join("snapshots").join(&pin.commit).join(path);
        put(&link, &|draft| symlink(source.join(path), draft))?;
    }
    hub_cache::refs(&pin.revision).try_for_each(|name| {
        put(&folder.join("refs").join(name), &|draft| fs::write(draft, &pin.commit))
    })
}
