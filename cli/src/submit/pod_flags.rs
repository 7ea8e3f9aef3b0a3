//! The flags for Secrets, volumes and the like, which `train` and `serve` share.

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapVolumeSource, EmptyDirVolumeSource, EnvFromSource, EnvVarSource,
    PersistentVolumeClaimVolumeSource, SecretEnvSource, SecretKeySelector, SecretVolumeSource,
    VolumeMount,
};
use lattice_common::api::{ContainerSpec, EnvVar, PodVolume};

#[derive(Debug, clap::Args)]
pub(super) struct PodFlags {
    /// A variable from a Secret's key
    #[arg(long, value_name = "NAME=SECRET/KEY", value_parser = secret_variable)]
    secret_env: Vec<EnvVar>,
    /// Every key as a variable: secret/NAME or configmap/NAME
    #[arg(long, value_name = "SOURCE", value_parser = variables)]
    env_from: Vec<EnvFromSource>,
    /// claim/NAME:PATH[:ro], secret/NAME:PATH, configmap/NAME:PATH or scratch:PATH
    #[arg(long, value_name = "SOURCE:PATH", value_parser = volume)]
    volume: Vec<(PodVolume, VolumeMount)>,
    /// Your own, for its pods [default: one with no rights]
    #[arg(long, value_name = "NAME")]
    pub(super) service_account: Option<String>,
    /// On the resource, for `get -l` and `delete -l`
    #[arg(long, short = 'l', value_name = "KEY=VALUE", value_parser = super::pair)]
    pub(super) label: Vec<(String, String)>,
}

fn secret_variable(text: &str) -> Result<EnvVar, &'static str> {
    const FORM: &str = "expected NAME=SECRET/KEY";
    let (name, source) = text.split_once('=').ok_or(FORM)?;
    let (secret, key) = source.split_once('/').ok_or(FORM)?;
    let selector =
        SecretKeySelector { name: secret.to_owned(), key: key.to_owned(), optional: None };
    let source = EnvVarSource { secret_key_ref: Some(selector), ..EnvVarSource::default() };
    Ok(EnvVar { name: name.to_owned(), value: None, value_from: Some(source) })
}

fn variables(text: &str) -> Result<EnvFromSource, &'static str> {
    let mut source = EnvFromSource::default();
    match text.split_once('/').map(|(kind, name)| (kind, name.to_owned())) {
        Some(("secret", name)) => {
            source.secret_ref = Some(SecretEnvSource { name, optional: None });
        }
        Some(("configmap", name)) => {
            source.config_map_ref = Some(ConfigMapEnvSource { name, optional: None });
        }
        _ => return Err("expected secret/NAME or configmap/NAME"),
    }
    Ok(source)
}

fn volume(text: &str) -> Result<(PodVolume, VolumeMount), &'static str> {
    const FORM: &str =
        "expected claim/NAME:PATH[:ro], secret/NAME:PATH, configmap/NAME:PATH or scratch:PATH";
    let (source, path, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, path] => (source, path, None),
        [source, path, "ro"] => (source, path, Some(true)),
        _ => return Err(FORM),
    };
    let mut volume = PodVolume::default();
    match source.split_once('/').map(|(kind, name)| (kind, name.to_owned())) {
        Some(("claim", claim_name)) => {
            volume.persistent_volume_claim =
                Some(PersistentVolumeClaimVolumeSource { claim_name, read_only });
        }
        Some(("secret", name)) => {
            volume.secret = Some(SecretVolumeSource {
                secret_name: Some(name),
                ..SecretVolumeSource::default()
            });
        }
        Some(("configmap", name)) => {
            volume.config_map =
                Some(ConfigMapVolumeSource { name, ..ConfigMapVolumeSource::default() });
        }
        None if source == "scratch" => volume.empty_dir = Some(EmptyDirVolumeSource::default()),
        _ => return Err(FORM),
    }
    Ok((volume, VolumeMount { mount_path: path.to_owned(), read_only, ..VolumeMount::default() }))
}

fn volume_name(index: usize) -> String {
    format!("volume-{index}")
}

impl PodFlags {
    pub(super) fn volumes(&self) -> Vec<PodVolume> {
        self.volume
            .iter()
            .enumerate()
            .map(|(index, (volume, _))| PodVolume { name: volume_name(index), ..volume.clone() })
            .collect()
    }

    pub(super) fn has_writable_claim(&self) -> bool {
        self.volume.iter().any(|(volume, mount)| {
            volume.persistent_volume_claim.is_some() && mount.read_only.is_none()
        })
    }

    pub(super) fn add_to(&self, container: &mut ContainerSpec) {
        container.env.extend(self.secret_env.iter().cloned());
        container.env_from.clone_from(&self.env_from);
        let mounts = self
            .volume
            .iter()
            .enumerate()
            .map(|(index, (_, mount))| VolumeMount { name: volume_name(index), ..mount.clone() });
        container.volume_mounts = mounts.collect();
    }
}
