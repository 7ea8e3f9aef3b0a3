//! The official releases of Kubernetes, etcd and Helm, checked against their published SHA-256 sums.

use std::{fs, io::Read, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, ensure};
use lattice_common::text::hex;
use sha2::{Digest, Sha256};

use super::{HELM, KUBERNETES, PROGRAMS, RELEASED_ETCD};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// The addresses under which each version has a folder.
#[derive(Debug)]
pub struct Releases {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
}

impl Releases {
    pub(super) fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
        }
    }

    pub(super) fn download(&self, into: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(into)?;
        for program in PROGRAMS.iter().filter(|program| **program != "etcd") {
            let url = format!("{}/v{KUBERNETES}/bin/linux/{ARCH}/{program}", self.kubernetes);
            let sum = String::from_utf8(fetch(&format!("{url}.sha256"))?)?;
            install(&into.join(program), &verified(&url, &sum)?)?;
        }
        let (folder, archive) = (
            format!("{}/v{RELEASED_ETCD}", self.etcd),
            format!("etcd-v{RELEASED_ETCD}-linux-{ARCH}.tar.gz"),
        );
        let sums = String::from_utf8(fetch(&format!("{folder}/SHA256SUMS"))?)?;
        let sum = sums
            .lines()
            .find(|line| line.ends_with(&archive))
            .with_context(|| format!("{archive} has no checksum"))?;
        install(
            &into.join("etcd"),
            &unpack("etcd", &verified(&format!("{folder}/{archive}"), sum)?)?,
        )
    }

    pub(super) fn download_helm(&self, into: &Path) -> anyhow::Result<()> {
        let url = format!("{}/helm-v{HELM}-linux-{ARCH}.tar.gz", self.helm);
        let sum = String::from_utf8(fetch(&format!("{url}.sha256"))?)?;
        fs::create_dir_all(into)?;
        install(&into.join("helm"), &unpack("helm", &verified(&url, &sum)?)?)
    }
}

fn fetch(url: &str) -> anyhow::Result<Vec<u8>> {
    let download = async {
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_mins(1));
        let client = if url.starts_with("http://127.") { client.no_proxy() } else { client };
        client.build()?.get(url).send().await?.error_for_status()?.bytes().await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(download).with_context(|| format!("cannot download {url}"))?.into())
}

fn verified(url: &str, sum: &str) -> anyhow::Result<Vec<u8>> {
    let bytes = fetch(url)?;
    ensure!(
        sum.split_whitespace().next() == Some(&hex(&Sha256::digest(&bytes))),
        "{url} does not match its checksum"
    );
    Ok(bytes)
}

fn unpack(program: &str, archive: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let is_it = |entry: &tar::Entry<'_, _>| entry.path().is_ok_and(|path| path.ends_with(program));
    let mut bytes = Vec::new();
    archive
        .entries()?
        .flatten()
        .find(is_it)
        .with_context(|| format!("the archive holds no {program}"))?
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn install(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    fs::write(path, bytes)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}
