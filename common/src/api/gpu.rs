//! How a job or a service asks for GPUs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::Quantity;

/// The GPUs of each pod. What the cluster cannot isolate is refused, never widened to a whole GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GpuSpec {
    /// GPUs, or parts of different GPUs, for each pod.
    #[schemars(range(min = 1, max = 128))]
    pub count: u32,
    /// A model such as H100 or A100, or a value of the node label nvidia.com/gpu.product.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub model: Option<String>,
    /// Memory on each GPU, such as 20Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// Percent of each GPU's compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub compute: Option<u32>,
    /// A part of a GPU's memory and compute, such as "0.25", or a whole number of GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Quantity>,
    /// How a part is kept apart from others. `auto` takes what the cluster offers.
    pub isolation: Isolation,
    /// A MIG profile such as 1g.10gb. Absent: chosen from `memory` or `share`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[1-7]g\.[0-9]{1,3}gb([+.][a-z.]{1,10})?$"))]
    pub mig_profile: Option<String>,
    /// Whether pods tolerate the nvidia.com/gpu taint.
    pub tolerations: bool,
    /// The container that gets the GPUs. Needed when there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub container: Option<String>,
}

impl Default for GpuSpec {
    fn default() -> Self {
        Self {
            count: 1,
            model: None,
            memory: None,
            compute: None,
            share: None,
            isolation: Isolation::Auto,
            mig_profile: None,
            tolerations: true,
            container: None,
        }
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Auto,
    Full,
    Hami,
    Mig,
    Mps,
    Dra,
}

crate::display_as_serialized!(Isolation);

impl std::fmt::Display for GpuSpec {
    /// `4x H100`, `1x 8Gi`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let part = self
            .mig_profile
            .clone()
            .or_else(|| self.memory.as_ref().or(self.share.as_ref()).map(Quantity::to_string));
        let words: Vec<_> = self.model.iter().cloned().chain(part).collect();
        write!(
            f,
            "{}x {}",
            self.count,
            if words.is_empty() { "GPU".to_owned() } else { words.join(" ") }
        )
    }
}
