//! The mount table, read for the volumes that we have published.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use procfs::{FromBufRead, process::MountInfos};

/// Followed by the pod's namespace, it is the source of a storage folder's tmpfs.
pub(super) const STORAGE_SOURCE: &str = "lattice-storage:";
pub(super) const MODELS_SOURCE: &str = "lattice-models";

pub(super) struct Table(MountInfos);

/// A pod's /mnt/gpuaas.
#[derive(Debug, PartialEq)]
pub(super) struct StorageFolder {
    pub(super) path: PathBuf,
    pub(super) namespace: String,
    pub(super) pod: String,
    pub(super) mounted: BTreeSet<String>,
}

impl Table {
    pub(super) fn read() -> io::Result<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?))
    }

    fn parse(text: &str) -> io::Result<Self> {
        MountInfos::from_buf_read(text.as_bytes()).map(Self).map_err(io::Error::other)
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.0.iter().any(|mount| mount.mount_point == path)
    }

    /// With `path` itself, in the order in which they can be unmounted.
    pub(super) fn below(&self, path: &Path) -> Vec<PathBuf> {
        let mut found: Vec<_> = self
            .0
            .iter()
            .map(|mount| mount.mount_point.clone())
            .filter(|point| point.starts_with(path))
            .collect();
        found.sort_by(|a, b| b.cmp(a));
        found
    }

    /// The versions of cached models that are mounted in pods.
    pub(super) fn versions(&self, pods: &Path) -> BTreeSet<String> {
        let ours = self.0.iter().filter(|mount| mount.mount_point.starts_with(pods));
        ours.filter_map(|mount| Some(mount.root.rsplit_once("/.lattice/snapshots/")?.1.to_owned()))
            .collect()
    }

    pub(super) fn storage_folders(&self, pods: &Path) -> Vec<StorageFolder> {
        let folder = |mount: &procfs::process::MountInfo| {
            let (path, namespace) =
                (&mount.mount_point, mount.mount_source.as_ref()?.strip_prefix(STORAGE_SOURCE)?);
            let pod = path.strip_prefix(pods).ok()?.iter().next()?.to_str()?;
            let children = self
                .0
                .iter()
                .map(|child| &child.mount_point)
                .filter(|point| point.parent() == Some(path));
            let mounted = children
                .filter_map(|point| Some(point.file_name()?.to_str()?.to_owned()))
                .collect();
            Some(StorageFolder {
                path: path.clone(),
                namespace: namespace.to_owned(),
                pod: pod.to_owned(),
                mounted,
            })
        };
        self.0.iter().filter_map(folder).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_alone_says_what_is_published() {
        let table = Table::parse(
            "1 0 0:1 / /k/pods/u1/v/mount rw - tmpfs lattice-storage:ml rw\n\
             2 1 8:0 /disk /k/pods/u1/v/mount/data ro - ext4 /dev/a rw\n\
             3 0 0:1 / /host/k/pods/u1/v/mount rw - tmpfs lattice-storage:ml rw\n\
             4 0 8:0 /m/.lattice/snapshots/abc-1 /k/pods/u2/v/mount ro - ext4 /dev/a rw\n",
        )
        .unwrap();
        let (pods, path) = (Path::new("/k/pods"), PathBuf::from("/k/pods/u1/v/mount"));
        assert_eq!(table.below(&path), [path.join("data"), path.clone()]);
        assert_eq!(
            table.storage_folders(pods),
            [StorageFolder {
                path,
                namespace: "ml".into(),
                pod: "u1".into(),
                mounted: ["data".into()].into()
            }]
        );
        assert_eq!(table.versions(pods), ["abc-1".to_owned()].into());
    }
}
