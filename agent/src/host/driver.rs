//! The loaded kernel module's version, and where its user-space library is.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Host;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// The GPU Operator's driver container, the host itself, and GKE's installer.
const DRIVER_ROOTS: [&str; 3] = ["run/nvidia/driver", "", "home/kubernetes/bin/nvidia"];
const FOLDERS: [&str; 11] = [
    "usr/lib64",
    "usr/lib/ARCH-linux-gnu",
    "usr/lib/ARCH-linux-gnu/nvidia/current",
    "lib64",
    "lib/ARCH-linux-gnu",
    "usr/lib",
    "usr/lib/nvidia/tesla",
    "usr/local/nvidia/lib64",
    "usr/local/glibc/lib",
    "usr/local/glibc/usr/lib",
    "cm/local/apps/cuda/libs/current/lib64",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Module {
    #[default]
    NotLoaded,
    Version(String),
    Unreadable(String),
}

impl Module {
    pub(crate) fn read(host: &Host) -> Self {
        match host.read("proc/driver/nvidia/version") {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::NotLoaded,
            Err(error) => Self::Unreadable(error.to_string()),
        }
    }

    /// The proprietary and the open module word the first line differently. The second names the compiler.
    fn parse(text: &str) -> Self {
        let line = text.lines().next().unwrap_or_default();
        match line.split_whitespace().find(|word| is_driver_version(word)) {
            Some(version) => Self::Version(version.to_owned()),
            None => {
                Self::Unreadable(format!("/proc/driver/nvidia/version names no version: `{line}`"))
            }
        }
    }

    pub(crate) fn version(&self) -> Option<&str> {
        if let Self::Version(version) = self { Some(version) } else { None }
    }
}

fn is_driver_version(word: &str) -> bool {
    let parts: Vec<_> = word.split('.').collect();
    parts.len() >= 2
        && parts[0].len() >= 3
        && parts.iter().all(|p| !p.is_empty() && p.bytes().all(|b| b.is_ascii_digit()))
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Library {
    pub(crate) path: Option<PathBuf>,
    /// From the file's name. What NVML says about its own version proves nothing.
    pub(crate) version: Option<String>,
    pub(crate) tried: Vec<PathBuf>,
}

impl Library {
    pub(crate) fn find(host: &Host, given: Option<&Path>) -> Self {
        let tried = given.map_or_else(|| candidates(host), |path| vec![path.to_owned()]);
        let path =
            tried.iter().find(|path| path.is_file()).and_then(|path| path.canonicalize().ok());
        let version =
            path.as_deref().and_then(|path| path.file_name()?.to_str()?.split_once(".so."));
        let version =
            version.map(|(_, suffix)| suffix.to_owned()).filter(|suffix| is_driver_version(suffix));
        Self { path, version, tried }
    }
}

/// Those that the host adds to its linker's path. A stub library would load, and answer nothing.
fn linker_folders(host: &Host) -> Vec<String> {
    const SETTINGS: &str = "etc/ld.so.conf.d";
    let names = host.list(SETTINGS).unwrap_or_default();
    let files =
        names.iter().filter(|name| Path::new(name).extension().is_some_and(|end| end == "conf"));
    let texts: Vec<_> = files.filter_map(|name| host.value(format!("{SETTINGS}/{name}"))).collect();
    let lines = texts.iter().flat_map(|text| text.lines());
    let folders = lines.filter_map(|line| Some(line.split('#').next()?.trim()));
    folders
        .filter(|folder| folder.starts_with('/') && !Path::new(folder).ends_with("stubs"))
        .map(str::to_owned)
        .collect()
}

fn candidates(host: &Host) -> Vec<PathBuf> {
    let folders = FOLDERS.map(|folder| folder.replace("ARCH", std::env::consts::ARCH));
    let mut paths = Vec::new();
    for root in DRIVER_ROOTS {
        let driver = host.nested(root);
        let is_there = driver.path("").is_dir();
        let folders = &folders[..if is_there { folders.len() } else { 1 }];
        paths.extend(folders.iter().map(|folder| driver.path(Path::new(folder).join(LIBRARY))));
    }
    paths.extend(
        linker_folders(host).iter().map(|folder| host.path(Path::new(folder).join(LIBRARY))),
    );
    if host.is_own_root() {
        let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = std::env::split_paths(&search_path)
            .filter(|f| f.is_absolute() && !f.ends_with("stubs"));
        paths.extend(folders.map(|folder| folder.join(LIBRARY)));
    }
    let mut seen = std::collections::BTreeSet::new();
    paths.retain(|path| seen.insert(path.clone()));
    paths
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{host::tests::host_with, testing::seeded};

    #[test]
    fn the_driver_container_wins_and_its_links_stay_inside_it() {
        let (_root, host) = host_with(&[
            ("usr/lib64/libnvidia-ml.so.1", "old"),
            ("run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "-> /opt/libnvidia-ml.so.580.82.07"),
            ("run/nvidia/driver/opt/libnvidia-ml.so.580.82.07", "new"),
        ]);
        assert_eq!(Library::find(&host, None).version.as_deref(), Some("580.82.07"));
    }

    #[test]
    fn the_linkers_folders_are_searched_and_stubs_are_not() {
        let (_root, host) = host_with(&[
            ("etc/ld.so.conf.d/a.conf", "# CUDA\r\n/opt/cuda/stubs/\r\n  /opt/driver # ours\r\n"),
            ("opt/cuda/stubs/libnvidia-ml.so.1", ""),
            ("opt/driver/libnvidia-ml.so.1", ""),
        ]);
        assert!(Library::find(&host, None).path.unwrap().ends_with("opt/driver/libnvidia-ml.so.1"));
    }

    #[test]
    fn the_compilers_version_is_never_taken_for_the_modules() {
        assert_eq!(Module::parse("NVRM version: garbled\nGCC version: 113.2.0").version(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn both_wordings_parse(version in "[1-9][0-9]{2}(\\.[0-9]{1,3}){1,2}") {
            for line in [
                format!("NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Mon Jul 8 10:00:00 UTC 2024"),
                format!("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build  (a@b)"),
            ] {
                prop_assert_eq!(Module::parse(&line), Module::Version(version.clone()));
            }
        }
    }
}
