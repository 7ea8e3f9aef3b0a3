//! Reading the host, whose root may be mounted at any folder.

pub(crate) mod bmc;
mod dbus;
pub(crate) mod device_plugin;
pub(crate) mod driver;
pub(crate) mod fabric_manager;
pub(crate) mod hwmon;
pub(crate) mod infiniband;
pub(crate) mod memory;
pub(crate) mod os;
pub(crate) mod pci;
pub(crate) mod sensor;
pub(crate) mod storage;
pub(crate) mod systemd;
mod wanted;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
pub(crate) use wanted::WantedReadings;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINKS: usize = 40;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Host {
    root: PathBuf,
}

impl Host {
    pub(crate) fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub(crate) fn is_own_root(&self) -> bool {
        self.root == Path::new("/")
    }

    /// A folder of the host that no link in it leads out of, as a driver container's root.
    pub(crate) fn nested(&self, path: &str) -> Self {
        Self::new(self.path(path))
    }

    /// Where the host's `path` is for us. Links are followed as the host would follow them: an
    /// absolute one must not lead into our container.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let parts = |path: &Path| -> Vec<PathBuf> {
            path.components().rev().map(|c| c.as_os_str().into()).collect()
        };
        let (mut resolved, mut pending, mut links) = (PathBuf::new(), parts(path.as_ref()), 0);
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::RootDir) => resolved.clear(),
                Some(Component::ParentDir) => drop(resolved.pop()),
                Some(Component::Normal(name)) => {
                    match fs::read_link(self.root.join(&resolved).join(name)) {
                        Ok(target) if links < MAX_LINKS => {
                            links += 1;
                            pending.extend(parts(&target));
                        }
                        Ok(_) => return self.root.join("too many levels of links"),
                        Err(_) => resolved.push(name),
                    }
                }
                _ => {}
            }
        }
        self.root.join(resolved)
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let path = self.path(path);
        read_text(&path)
            .map_err(|e| io::Error::new(e.kind(), format!("cannot read {}: {e}", path.display())))
    }

    /// A one-line file, as in sysfs.
    pub(crate) fn value(&self, path: impl AsRef<Path>) -> Option<String> {
        self.read(path).ok().map(|text| text.trim().to_owned())
    }

    pub(crate) fn number<N: std::str::FromStr>(&self, path: impl AsRef<Path>) -> Option<N> {
        self.value(path)?.parse().ok()
    }

    /// The names in a folder, sorted.
    pub(crate) fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path(path))?.flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    /// One of the host's own programs, run inside its root.
    pub(crate) fn command(&self, program: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg("on-host").arg(self.path("")).arg("--").arg(program);
        command
    }

    pub(crate) fn boot_id(&self) -> String {
        self.value("proc/sys/kernel/random/boot_id").unwrap_or_default()
    }

    pub(crate) fn uptime(&self) -> Option<Duration> {
        let seconds = self.value("proc/uptime")?.split_whitespace().next()?.parse().ok()?;
        Duration::try_from_secs_f64(seconds).ok()
    }
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
pub(crate) mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    pub(crate) fn host_with(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match content.strip_prefix("-> ") {
                Some(target) => symlink(target, path).unwrap(),
                None => fs::write(path, content).unwrap(),
            }
        }
        let host = Host::new(root.path());
        (root, host)
    }

    #[test]
    fn links_never_leave_the_host() {
        let (_root, host) = host_with(&[
            ("usr/lib/os-release", "host"),
            ("etc/absolute", "-> /usr/lib/os-release"),
            ("etc/climbing", "-> ../../../../../usr/lib/os-release"),
            ("etc/loop", "-> /etc/loop"),
        ]);
        assert_eq!(host.read("/etc/absolute").unwrap(), "host");
        assert_eq!(host.read("etc/climbing").unwrap(), "host");
        assert!(host.read("etc/loop").is_err());
    }
}
