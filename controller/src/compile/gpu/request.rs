//! What a pod is granted, and the resource and node labels that this comes to.

use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use crate::fleet::devices;

pub fn requirement(
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = String>,
) -> NodeSelectorRequirement {
    let values: Vec<_> = values.into_iter().collect();
    NodeSelectorRequirement {
        key: key.to_owned(),
        operator: operator.to_owned(),
        values: (!values.is_empty()).then_some(values),
    }
}

/// How each pod gets its GPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grant {
    Whole,
    /// On each card: memory in the plugin's units (absent: all), and percent of compute.
    Hami {
        memory: Option<i64>,
        cores: Option<i64>,
    },
    Mig {
        profile: String,
    },
    Mps {
        resource: &'static str,
        threads: Option<i64>,
        memory_mib: Option<i64>,
        most_replicas: Option<i64>,
    },
    Dra {
        profile: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuRequest {
    pub grant: Grant,
    pub count: i64,
    /// What one pod counts for in a queue.
    pub milli: i64,
    /// Values of the product label. Empty: any.
    pub products: Vec<String>,
    /// For a whole GPU: the least memory that it must have.
    pub least_memory_mib: Option<i64>,
}

impl GpuRequest {
    /// The name that its devices are counted under.
    pub fn resource(&self) -> String {
        match &self.grant {
            Grant::Whole => devices::WHOLE.to_owned(),
            Grant::Hami { .. } => devices::VGPU_NUMBER.to_owned(),
            Grant::Mig { profile } => {
                format!("{}{}", devices::MIG_PREFIX, profile.replace('+', "."))
            }
            Grant::Mps { resource, .. } => (*resource).to_owned(),
            Grant::Dra { profile: Some(profile) } => {
                format!("{}{profile}", devices::DRA_MIG_PREFIX)
            }
            Grant::Dra { profile: None } => devices::DRA_WHOLE.to_owned(),
        }
    }

    /// What a node's labels must say. Under DRA the claim selects instead.
    pub fn node_requirements(&self) -> Vec<NodeSelectorRequirement> {
        let mut products = self.products.clone();
        let mut all = Vec::new();
        match &self.grant {
            Grant::Whole => {
                all.push(requirement(
                    devices::SHARING_LABEL,
                    "NotIn",
                    ["mps".into(), "time-slicing".into()],
                ));
                // Only a node whose nvidia.com/gpu are MIG slices has it.
                all.push(requirement("nvidia.com/gpu.slices.gi", "DoesNotExist", []));
            }
            Grant::Mps { most_replicas, .. } => {
                products.extend(self.products.iter().map(|product| format!("{product}-SHARED")));
                all.push(requirement(devices::SHARING_LABEL, "In", ["mps".into()]));
                all.extend(most_replicas.map(|most| {
                    requirement(devices::REPLICAS_LABEL, "Lt", [(most + 1).to_string()])
                }));
            }
            Grant::Hami { .. } | Grant::Mig { .. } | Grant::Dra { .. } => {}
        }
        if !products.is_empty() {
            all.insert(0, requirement(devices::PRODUCT_LABEL, "In", products));
        }
        let least = self
            .least_memory_mib
            .filter(|_| !matches!(self.grant, Grant::Hami { memory: Some(_), .. }));
        all.extend(least.map(|mib| {
            requirement(devices::MEMORY_LABEL, "Gt", [(mib - mib / 50 - 1).to_string()])
        }));
        all
    }
}
