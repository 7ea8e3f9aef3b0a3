//! The ResourceClaimTemplate through which a pod gets its GPUs under DRA.

use lattice_common::text::digest;
use serde_json::{Value, json};

use super::{
    Workload,
    gpu::{GpuRequest, Grant},
    non_empty,
};
use crate::fleet::devices;

impl Workload<'_> {
    /// A template cannot be changed, so its name follows its content.
    pub(crate) fn claim_template(&self, gpu: Option<&GpuRequest>) -> Option<Value> {
        let request = gpu?;
        let Grant::Dra { profile } = &request.grant else { return None };
        let (attributes, capacity) =
            ("device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com']");
        // The label has dashes for the name's spaces, and some names have dashes of their own.
        let mut names: Vec<_> = request
            .products
            .iter()
            .flat_map(|label| [label.replace('-', " "), label.replacen('-', " ", 1)])
            .collect();
        names.dedup();
        let tests = [
            non_empty(&names)
                .map(|names| format!("{attributes}.productName in ['{}']", names.join("', '"))),
            profile.as_ref().map(|profile| format!("{attributes}.profile == '{profile}'")),
            request.least_memory_mib.map(|mib| {
                format!("{capacity}.memory.compareTo(quantity('{}Mi')) >= 0", mib - mib / 50)
            }),
        ];
        let selectors: Vec<_> =
            tests.into_iter().flatten().map(|test| json!({"cel": {"expression": test}})).collect();
        let class = if profile.is_some() { "mig.nvidia.com" } else { devices::DRA_DRIVER };
        let exactly = json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": request.count, "selectors": non_empty(&selectors)});
        let name = format!("{}-gpu-{}", self.id.name, digest(&exactly.to_string(), 3));
        let spec =
            json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}});
        Some(self.child("resource.k8s.io/v1", "ResourceClaimTemplate", &name, spec))
    }
}
