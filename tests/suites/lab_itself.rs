//! How the lab finds its binaries.

use std::{fs, path::Path};

use lattice_common::text::hex;
use lattice_lab::{
    binaries::{PROGRAMS, Places, Releases},
    scratch_folder,
};
use sha2::{Digest, Sha256};

use crate::support::serve;

/// Lays files out as the release sites do. Each program's content is its own name.
fn release_file(path: &str, damaged: &str) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_size(4);
    archive.append_data(&mut header, "etcd-v3/etcd", &b"etcd"[..]).unwrap();
    archive.append_data(&mut header, "linux/helm", &b"helm"[..]).unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sum = |bytes: &[u8]| hex(&Sha256::digest(bytes));
    match path.rsplit('/').next().unwrap() {
        "SHA256SUMS" => {
            let version = path.split('/').nth(1).unwrap();
            ["arm64", "amd64"]
                .map(|arch| format!("{}  etcd-{version}-linux-{arch}.tar.gz\n", sum(&archive)))
                .concat()
                .into()
        }
        name if name.ends_with(".tar.gz") => archive,
        name if name.starts_with("helm-") => sum(&archive).into(),
        name if name == damaged => b"something else".into(),
        name => name
            .strip_suffix(".sha256")
            .map_or(name.into(), |program| sum(program.as_bytes()).into()),
    }
}

fn places(cache: &Path, damaged: &'static str) -> Places {
    let url = format!("http://{}", serve(move |path| release_file(path, damaged)));
    Places {
        folders: Vec::new(),
        cache: cache.to_owned(),
        releases: Releases { kubernetes: url.clone(), etcd: url.clone(), helm: url },
    }
}

#[test]
fn official_releases_are_checksummed_and_cached() {
    let cache = scratch_folder();
    let error = places(cache.path(), "kube-scheduler").find().unwrap_err();
    assert!(error.to_string().contains("kube-scheduler does not match its checksum"), "{error:#}");

    let found = places(cache.path(), "").find().unwrap();
    assert_eq!(
        found.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>(),
        PROGRAMS
    );
    assert_eq!(places(cache.path(), "kubectl").find().unwrap(), found);

    assert_eq!(fs::read(places(cache.path(), "").find_helm().unwrap()).unwrap(), b"helm");

    let elsewhere = scratch_folder();
    let on_path = Places {
        folders: vec![found[0].parent().unwrap().to_owned()],
        ..places(elsewhere.path(), "kubectl")
    };
    assert_eq!(on_path.find().unwrap(), found);
}
