//! The GPU stack: which add-ons a cluster's settings call for, and with which values.

use std::collections::BTreeMap;

use anyhow::Context;
use lattice_common::api::{LatticeClusterSpec, Scheduler, SharingMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// In the order of installation. Each is named as its chart is.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub(super) enum AddOn {
    GpuOperator,
    VolcanoVgpuDevicePlugin,
    Volcano,
    PrometheusAdapter,
}
lattice_common::display_as_serialized!(AddOn);

#[derive(Debug, Deserialize)]
pub(super) struct Pinned {
    pub(super) repository: String,
    pub(super) version: String,
    pub(super) namespace: String,
}

pub(super) fn pinned() -> anyhow::Result<BTreeMap<AddOn, Pinned>> {
    toml::from_str(include_str!("../../../manifests/versions.toml"))
        .context("versions.toml is damaged")
}

impl AddOn {
    pub(super) fn is_wanted(self, spec: &LatticeClusterSpec) -> bool {
        spec.gpu.enabled
            && match self {
                Self::VolcanoVgpuDevicePlugin => spec.gpu.sharing.mode == SharingMode::Hami,
                Self::Volcano => spec.integrations.scheduler != Scheduler::Kubernetes,
                Self::GpuOperator | Self::PrometheusAdapter => true,
            }
    }

    /// What our values would have set, for whoever installed it otherwise.
    pub(super) fn advice(self) -> Option<&'static str> {
        match self {
            Self::GpuOperator => Some(
                "a GPU Operator needs driver.upgradePolicy.gpuPodDeletion.deleteEmptyDir: true, or its driver upgrades fail under Lattice's pods",
            ),
            Self::Volcano => Some(
                "take `enqueue` out of Volcano's actions, or it can keep the cluster's last GPUs from an admitted job",
            ),
            Self::VolcanoVgpuDevicePlugin | Self::PrometheusAdapter => None,
        }
    }

    pub(super) fn needs_the_host(self) -> bool {
        matches!(self, Self::GpuOperator | Self::VolcanoVgpuDevicePlugin)
    }

    /// Whether a Deployment or DaemonSet of this name does its job. CRDs prove nothing: they outlive a release.
    pub(super) fn runs_as(self, name: &str) -> bool {
        let is_plugin_of = |maker| name.contains(maker) && name.contains("device-plugin");
        match self {
            // A cloud's own plugin comes with its own driver, which the operator would fight.
            Self::GpuOperator => name == "gpu-operator" || is_plugin_of("nvidia"),
            Self::VolcanoVgpuDevicePlugin => is_plugin_of("volcano"),
            Self::Volcano => name.contains("volcano") && name.ends_with("-scheduler"),
            Self::PrometheusAdapter => name.contains("prometheus-adapter"),
        }
    }

    pub(super) fn values(
        self,
        spec: &LatticeClusterSpec,
        prometheus: Option<&reqwest::Url>,
    ) -> anyhow::Result<Value> {
        let mut values: Value = serde_saphyr::from_str(match self {
            Self::GpuOperator => include_str!("../../../manifests/add-ons/gpu-operator.yaml"),
            Self::VolcanoVgpuDevicePlugin => {
                include_str!("../../../manifests/add-ons/volcano-vgpu-device-plugin.yaml")
            }
            Self::Volcano => include_str!("../../../manifests/add-ons/volcano.yaml"),
            Self::PrometheusAdapter => {
                include_str!("../../../manifests/add-ons/prometheus-adapter.yaml")
            }
        })?;
        let sharing = &spec.gpu.sharing;
        match (self, sharing.mode, prometheus) {
            // Two plugins would hand out each card twice.
            (Self::GpuOperator, SharingMode::Hami | SharingMode::Dra, _) => {
                values["devicePlugin"]["enabled"] = false.into();
                // The vGPU plugin's chart cannot name a RuntimeClass.
                if sharing.mode == SharingMode::Hami {
                    values["toolkit"]["env"] =
                        json!([{"name": "NVIDIA_RUNTIME_SET_AS_DEFAULT", "value": "true"}]);
                }
            }
            (Self::GpuOperator, SharingMode::Mig, _) => values["mig"]["strategy"] = "mixed".into(),
            (Self::VolcanoVgpuDevicePlugin, ..) => {
                values["deviceConfig"]["nvidia"]["gpuMemoryFactor"] = sharing.memory_factor.into();
            }
            (Self::PrometheusAdapter, _, Some(url)) => {
                let host = format!(
                    "{}://{}",
                    url.scheme(),
                    url.host_str().context("--prometheus names no host")?
                );
                values["prometheus"] = json!({"url": host, "port": url.port_or_known_default(), "path": url.path().trim_end_matches('/')});
            }
            _ => {}
        }
        Ok(values)
    }
}
