//! The cache's folder. Every change to it is a link or a rename, so a kill leaves nothing half done.
//!
//! ```text
//! ORG/NAME -> ../.lattice/snapshots/VERSION
//! .lattice/format                   1
//! .lattice/snapshots/VERSION/…      hard links to blobs
//! .lattice/manifests/VERSION.json   its modification time is the version's last use
//! .lattice/blobs/ID                 each content once, verified and synced
//! .lattice/partial/ID[.progress]    downloads under way
//! .lattice/on-demand/VERSION        marks a version that goes when it is long unused
//! ```

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind as Io, Write},
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use lattice_common::model::{ErrorKind, ModelError, ModelFile, Pin, snapshot_path};
use serde::{Deserialize, Serialize};

const FORMAT: &str = "1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub(crate) pin: Pin,
    pub(crate) files: Vec<StoredFile>,
    pub(crate) left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    #[serde(flatten)]
    pub(crate) listed: ModelFile,
    /// Of the content as it was fetched, whatever the source could vouch for.
    pub(crate) sha256: String,
}

impl Manifest {
    pub(crate) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.listed.size).sum()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Store {
    root: PathBuf,
}

/// Whoever holds it is the only one to add or remove versions. It can be held for a whole download, so
/// publishing and withdrawing do without it.
pub(crate) struct Lock {
    _held: File,
}

fn gone_is_fine(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == Io::NotFound { Ok(()) } else { Err(error) })
}

pub(super) fn remove_file(path: &Path) -> Result<(), ModelError> {
    gone_is_fine(fs::remove_file(path)).map_err(ModelError::at(path))
}

fn sync(path: &Path) -> Result<(), ModelError> {
    File::open(path).and_then(|file| file.sync_all()).map_err(ModelError::at(path))
}

impl Store {
    /// For reading: a folder that holds no cache yet is an empty one.
    pub(crate) fn open(root: &Path) -> Result<Self, ModelError> {
        root.metadata().map_err(ModelError::at(root))?;
        let store = Self { root: root.to_owned() };
        match fs::read_to_string(store.inner("format")) {
            Ok(found) if found.trim() != FORMAT => {
                let message = format!(
                    "{} has cache format {}; this Lattice reads format {FORMAT}",
                    root.display(),
                    found.trim()
                );
                Err(ModelError::new(ErrorKind::Invalid, message))
            }
            Err(error) if error.kind() != Io::NotFound => {
                Err(ModelError::at(&store.inner("format"))(error))
            }
            _ => Ok(store),
        }
    }

    pub(crate) fn create(root: &Path) -> Result<Self, ModelError> {
        fs::create_dir_all(root).map_err(ModelError::at(root))?;
        Self::open(root)
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn inner(&self, path: &str) -> PathBuf {
        self.root.join(".lattice").join(path)
    }

    pub(super) fn blob(&self, file: &ModelFile) -> PathBuf {
        self.inner("blobs").join(file.blob_id())
    }

    pub(super) fn partial(&self, file: &ModelFile) -> PathBuf {
        self.inner("partial").join(file.blob_id())
    }

    pub(super) fn snapshot(&self, pin: &Pin) -> PathBuf {
        self.root.join(snapshot_path(&pin.version()))
    }

    fn manifest_path(&self, pin: &Pin) -> PathBuf {
        self.inner("manifests").join(format!("{}.json", pin.version()))
    }

    pub(crate) fn published_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// `None` while another holds it.
    pub(super) fn try_lock(&self) -> Option<Lock> {
        let held = File::open(self.inner("")).ok()?;
        held.try_lock().ok().map(|()| Lock { _held: held })
    }

    pub(crate) async fn lock(&self) -> Result<Lock, ModelError> {
        for folder in ["blobs", "manifests", "partial", "snapshots"].map(|name| self.inner(name)) {
            fs::create_dir_all(&folder).map_err(ModelError::at(&folder))?;
        }
        let failed = ModelError::at(&self.root);
        let held = File::open(self.inner("")).map_err(&failed)?;
        let held = match held.try_lock() {
            Ok(()) => held,
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for another command that is changing this cache");
                super::blocking(move || held.lock().map(|()| held).map_err(failed)).await?
            }
        };
        if !self.inner("format").exists() {
            self.write(&self.inner("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(Lock { _held: held })
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), ModelError> {
        let draft = self.inner("draft");
        let write = || {
            gone_is_fine(fs::remove_file(&draft))?;
            let mut file = File::create(&draft)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        write().map_err(ModelError::at(path))?;
        sync(path.parent().unwrap_or(path))
    }

    pub(crate) fn manifest(&self, pin: &Pin) -> Option<Manifest> {
        serde_json::from_slice(&fs::read(self.manifest_path(pin)).ok()?).ok()
    }

    /// Least recently used first.
    pub(crate) fn manifests(&self) -> Vec<(SystemTime, Manifest)> {
        let read = |entry: fs::DirEntry| {
            Some((
                entry.metadata().ok()?.modified().ok()?,
                serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?,
            ))
        };
        let mut all: Vec<_> = fs::read_dir(self.inner("manifests"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(read)
            .collect();
        all.sort_by_key(|(used, _)| *used);
        all
    }

    /// A reader of someone else's cache cannot record its use, and need not.
    pub(crate) fn mark_used(&self, pin: &Pin) {
        drop(
            File::open(self.manifest_path(pin))
                .and_then(|file| file.set_modified(SystemTime::now())),
        );
    }

    /// Keeps every command from removing the version, for as long as the file is open.
    pub(crate) fn hold(&self, version: &str) -> Option<File> {
        File::open(self.root.join(snapshot_path(version)))
            .ok()
            .filter(|folder| folder.try_lock_shared().is_ok())
    }

    pub(crate) fn is_held(&self, pin: &Pin) -> bool {
        File::open(self.snapshot(pin))
            .is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Whether every file is in place. Only a scrub reads their content.
    pub(crate) fn is_whole(&self, manifest: &Manifest) -> bool {
        let folder = self.snapshot(&manifest.pin);
        manifest.files.iter().all(|file| {
            folder
                .join(&file.listed.path)
                .metadata()
                .is_ok_and(|found| found.len() == file.listed.size)
        })
    }

    fn link_target(pin: &Pin) -> PathBuf {
        Path::new("..").join(snapshot_path(&pin.version()))
    }

    pub(crate) fn is_published(&self, pin: &Pin) -> bool {
        fs::read_link(self.published_path(&pin.name))
            .is_ok_and(|target| target == Self::link_target(pin))
    }

    /// Someone's own folder of that name is never replaced.
    pub(super) fn require_free_name(&self, name: &str) -> Result<(), ModelError> {
        let path = self.published_path(name);
        let is_ours = fs::read_link(&path).is_ok_and(|target| target.starts_with("../.lattice"));
        if path.symlink_metadata().is_ok() && !is_ours {
            return Err(ModelError::new(
                ErrorKind::Invalid,
                format!("{} exists and is not the cache's own; move it away", path.display()),
            ));
        }
        Ok(())
    }

    /// Links every file into the version's folder, and records the version.
    pub(super) fn assemble(&self, manifest: &Manifest, _: &Lock) -> Result<(), ModelError> {
        let (snapshot, draft) = (self.snapshot(&manifest.pin), self.inner("draft"));
        let mut folders = BTreeSet::from([self.inner("blobs"), self.inner("snapshots")]);
        for StoredFile { listed, .. } in &manifest.files {
            let (path, blob) = (snapshot.join(&listed.path), self.blob(listed));
            let link = || {
                fs::create_dir_all(path.parent().unwrap_or(&snapshot))?;
                if path.metadata().ok().map(|found| found.ino()) != Some(blob.metadata()?.ino()) {
                    gone_is_fine(fs::remove_file(&draft))?;
                    fs::hard_link(&blob, &draft)?;
                    fs::rename(&draft, &path)?;
                }
                Ok(())
            };
            link().map_err(ModelError::at(&path))?;
            folders.extend(
                path.ancestors()
                    .skip(1)
                    .take_while(|folder| folder.starts_with(&snapshot))
                    .map(Path::to_owned),
            );
        }
        folders.iter().try_for_each(|folder| sync(folder))?;
        self.write(
            &self.manifest_path(&manifest.pin),
            serde_json::json!(manifest).to_string().as_bytes(),
        )
    }

    /// Held only while one link at ORG/NAME changes.
    fn lock_links(&self) -> Result<File, ModelError> {
        let path = self.inner("manifests");
        File::open(&path).and_then(|held| held.lock().map(|()| held)).map_err(ModelError::at(&path))
    }

    /// Makes this version the one at ORG/NAME, in one step.
    pub(crate) fn publish(&self, pin: &Pin) -> Result<(), ModelError> {
        let _links = self.lock_links()?;
        self.require_free_name(&pin.name)?;
        let (path, draft) = (self.published_path(&pin.name), self.inner("draft-link"));
        let organisation = path.parent().unwrap_or(&self.root);
        let swap = || {
            fs::create_dir_all(organisation)?;
            gone_is_fine(fs::remove_file(&draft))?;
            symlink(Self::link_target(pin), &draft)?;
            fs::rename(&draft, &path)
        };
        swap().map_err(ModelError::at(&path))?;
        sync(organisation).and_then(|()| sync(&self.root))
    }

    pub(super) fn unpublish(&self, pin: &Pin) -> Result<(), ModelError> {
        let (_links, path) = (self.lock_links()?, self.published_path(&pin.name));
        if self.is_published(pin) {
            remove_file(&path)?;
            // Fails, as it should, while the organisation has other models.
            drop(path.parent().map(fs::remove_dir));
        }
        Ok(())
    }

    /// Its blobs go too, unless another version has them or they are to be `kept`.
    pub(crate) fn remove(
        &self,
        manifest: &Manifest,
        kept: &BTreeSet<String>,
        _: &Lock,
    ) -> Result<(), ModelError> {
        let snapshot = self.snapshot(&manifest.pin);
        self.unpublish(&manifest.pin)?;
        gone_is_fine(fs::remove_dir_all(&snapshot)).map_err(ModelError::at(&snapshot))?;
        for file in manifest
            .files
            .iter()
            .map(|file| &file.listed)
            .filter(|file| !kept.contains(&file.blob_id()))
        {
            if self.blob(file).metadata().is_ok_and(|blob| blob.nlink() == 1) {
                remove_file(&self.blob(file))?;
            }
        }
        remove_file(&self.manifest_path(&manifest.pin))
    }
}
