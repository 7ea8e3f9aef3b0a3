//! A pod's Hugging Face cache, through which its models load by name.
//!
//! Each model's files and refs are read-only mounts in an emptyDir, so other downloads have room, and
//! it works with any agent and without the driver.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, EnvVar,
    ObjectFieldSelector, Volume,
};
use lattice_common::{
    api::{ContainerSpec, Dependency, ModelCommit},
    model::hub_cache::{folder, refs},
};

use super::{Platform, Workload, container::variable, volume::Mounted};

const PATH: &str = "/models/.hub";
const VOLUME: &str = "lattice-hub";
const OFFLINE: &str = "HF_HUB_OFFLINE";
/// With any of these, the container has a cache of its own.
const OWN_CACHE: [&str; 4] =
    ["HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"];
/// With any of these, it may have a way to the hub that no dependency shows.
const OWN_ROUTE: [&str; 4] = [OFFLINE, "HF_ENDPOINT", "HTTPS_PROXY", "https_proxy"];

/// Each with its name and version.
fn models(platform: &Platform) -> impl Iterator<Item = (&str, &str, &ModelCommit)> {
    let backends = &platform.backends;
    backends.models.iter().filter_map(|(name, version)| {
        Some((name.as_str(), version.as_str(), backends.model_commits.get(version)?))
    })
}

fn annotation(version: &str) -> String {
    format!("lattice.dev/commit-{version}")
}

/// The refs' contents, which the kubelet writes to files with no newline, as the library needs.
pub(super) fn annotations(platform: &Platform) -> BTreeMap<String, String> {
    models(platform).map(|(_, version, pin)| (annotation(version), pin.commit.clone())).collect()
}

fn sets_any(spec: &ContainerSpec, names: &[&str]) -> bool {
    spec.env.iter().any(|own| names.contains(&own.name.as_str()))
}

fn may_be_hub(dependency: &Dependency) -> bool {
    let is_hub = |host: &str| {
        let host = format!(".{}", host.to_ascii_lowercase());
        host.ends_with(".huggingface.co") || host.ends_with(".hf.co")
    };
    let is_public = |cidr: &str| match cidr.split('/').next().and_then(|ip| ip.parse().ok()) {
        Some(IpAddr::V4(ip)) => !ip.is_private(),
        Some(IpAddr::V6(ip)) => !ip.is_unique_local(),
        None => false,
    };
    dependency.host.as_deref().is_some_and(is_hub)
        || dependency.cidr.as_deref().is_some_and(is_public)
}

/// Its network policy lets nothing else out, and a library that tried would wait for each file.
fn is_offline(workload: &Workload<'_>, spec: &ContainerSpec) -> bool {
    !sets_any(spec, &OWN_ROUTE) && !workload.dependencies.values().any(may_be_hub)
}

pub(super) fn variables(
    workload: &Workload<'_>,
    platform: &Platform,
    spec: &ContainerSpec,
) -> Vec<EnvVar> {
    // We cannot see what `envFrom` holds, and ours would outrank it.
    let may_set_own = spec.env_from.iter().any(|source| {
        source
            .prefix
            .as_deref()
            .is_none_or(|prefix| "HF_".starts_with(prefix) || prefix.starts_with("HF_"))
    });
    let mounts_own = spec.volume_mounts.iter().any(|mount| {
        let path = mount.mount_path.trim_end_matches('/');
        path.ends_with("/.cache") || path.contains("/.cache/huggingface")
    });
    if models(platform).next().is_none() || sets_any(spec, &OWN_CACHE) || may_set_own || mounts_own
    {
        return Vec::new();
    }
    let offline = is_offline(workload, spec).then(|| variable(OFFLINE, 1));
    [variable("HF_HUB_CACHE", PATH)].into_iter().chain(offline).collect()
}

/// `files` gives a version's volume, mounted at a path. A volume comes once for each of its mounts.
pub(super) fn volumes(
    workload: &Workload<'_>,
    platform: &Platform,
    files: impl Fn(&str, &str) -> Mounted,
) -> Vec<Mounted> {
    let scratch = |path: &str| {
        let source =
            Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
        Mounted::new(VOLUME, path, false, source)
    };
    let may_download = workload.all_containers().any(|(_, spec)| !is_offline(workload, spec));
    let mut all = Vec::from_iter(models(platform).next().map(|_| scratch(PATH)));
    for (name, version, pin) in models(platform) {
        let (folder, commit) = (folder(name), &pin.commit);
        if may_download {
            // The kubelet makes a subPath's folders open to every user. The runtime would not.
            let mut snapshots = scratch(&format!("{PATH}/{folder}/snapshots"));
            snapshots.mount.sub_path = Some(format!("{folder}/snapshots"));
            all.push(snapshots);
        }
        let field_path = format!("metadata.annotations['{}']", annotation(version));
        let item = |path: &str| DownwardAPIVolumeFile {
            path: path.to_owned(),
            field_ref: Some(ObjectFieldSelector {
                field_path: field_path.clone(),
                api_version: None,
            }),
            ..DownwardAPIVolumeFile::default()
        };
        let items = Some(refs(&pin.revision).map(item).collect());
        let source = DownwardAPIVolumeSource { items, default_mode: None };
        let source = Volume { downward_api: Some(source), ..Volume::default() };
        let volume = format!("{VOLUME}-{version}");
        all.push(Mounted::new(&volume, &format!("{PATH}/{folder}/refs"), true, source));
        all.push(files(version, &format!("{PATH}/{folder}/snapshots/{commit}")));
    }
    all
}
