//! The GPUs that a pod asks for through DRA.

use k8s_openapi::api::{
    core::v1::{PodResourceClaim, PodTemplateSpec},
    resource::v1::{DeviceSelector, ResourceClaimSpec},
};

use crate::fleet::devices::{self, Amounts};

const MIG_CLASS: &str = "mig.nvidia.com";
/// More than any node has, so that sums cannot overflow.
const MOST_DEVICES: i64 = 1024;

/// By the names that DRA devices are counted under; or why they cannot be counted.
pub(crate) type Claimed = Result<Amounts, String>;

pub(crate) trait Claims {
    fn claimed(&self, namespace: &str, claim: &PodResourceClaim) -> Claimed;
}

/// A selector is a CEL program, so this finds a profile only as NVIDIA's examples name it.
fn mig_profile(selectors: &[DeviceSelector]) -> Option<&str> {
    selectors.iter().find_map(|selector| {
        let (_, rest) = selector.cel.as_ref()?.expression.split_once(".profile")?;
        rest.trim_start().strip_prefix("==")?.split(['\'', '"']).nth(1)
    })
}

fn of_request(
    class: &str,
    mode: Option<&str>,
    count: Option<i64>,
    selectors: Option<&[DeviceSelector]>,
) -> Result<Option<(String, i64)>, String> {
    let resource = match class {
        devices::DRA_DRIVER => devices::DRA_WHOLE.to_owned(),
        MIG_CLASS => {
            let profile = mig_profile(selectors.unwrap_or_default())
                .ok_or("names no MIG profile; select one with `.profile == '1g.10gb'`")?;
            format!("{}{profile}", devices::DRA_MIG_PREFIX)
        }
        _ => return Ok(None),
    };
    if mode == Some("All") {
        return Err("asks for all GPUs, which no queue can count; give a count".to_owned());
    }
    Ok(Some((resource, count.unwrap_or(1).clamp(1, MOST_DEVICES))))
}

/// Of alternatives, the one with the most devices counts.
pub(crate) fn of_spec(spec: &ResourceClaimSpec) -> Claimed {
    let mut amounts = Amounts::new();
    for request in spec.devices.iter().flat_map(|devices| devices.requests.iter().flatten()) {
        let exact = request.exactly.iter().map(|one| {
            let mode = one.allocation_mode.as_deref();
            of_request(&one.device_class_name, mode, one.count, one.selectors.as_deref())
        });
        let alternatives = request.first_available.iter().flatten().map(|one| {
            let mode = one.allocation_mode.as_deref();
            of_request(&one.device_class_name, mode, one.count, one.selectors.as_deref())
        });
        let options = exact.chain(alternatives).collect::<Result<Vec<_>, _>>()?;
        if let Some((resource, count)) =
            options.into_iter().flatten().max_by_key(|(_, count)| *count)
        {
            *amounts.entry(resource).or_default() += count;
        }
    }
    Ok(amounts)
}

pub(super) fn of_pod(template: &PodTemplateSpec, namespace: &str, claims: &dyn Claims) -> Claimed {
    let mut amounts = Amounts::new();
    for claim in template.spec.iter().flat_map(|spec| spec.resource_claims.iter().flatten()) {
        let claimed = claims
            .claimed(namespace, claim)
            .map_err(|why| format!("the resource claim {} {why}", claim.name))?;
        for (resource, count) in claimed {
            *amounts.entry(resource).or_default() += count;
        }
    }
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::from_json;

    fn counted(requests: &Value) -> String {
        let claimed = of_spec(&from_json(json!({"devices": {"requests": requests}})));
        claimed.map_or_else(|why| why, |amounts| json!(amounts).to_string())
    }

    #[test]
    fn gpus_and_slices_are_counted_and_other_devices_are_not() {
        let exactly = |request: Value| counted(&json!([{"name": "r", "exactly": request}]));
        let gpus =
            |count| json!({"name": "r", "deviceClassName": "gpu.nvidia.com", "count": count});
        assert_eq!(exactly(gpus(2)), r#"{"dra/gpu":2}"#);
        assert_eq!(exactly(json!({"deviceClassName": "nic.example.com"})), "{}");
        assert_eq!(
            counted(&json!([{"name": "r", "firstAvailable": [gpus(2), gpus(4)]}])),
            r#"{"dra/gpu":4}"#
        );
        let profile = json!([{"cel": {"expression": "device.attributes['gpu.nvidia.com'].profile == '3g.40gb'"}}]);
        assert_eq!(
            exactly(json!({"deviceClassName": MIG_CLASS, "selectors": profile})),
            r#"{"dra/mig-3g.40gb":1}"#
        );
        assert!(exactly(json!({"deviceClassName": MIG_CLASS})).contains("names no MIG profile"));
        assert!(
            exactly(json!({"deviceClassName": "gpu.nvidia.com", "allocationMode": "All"}))
                .contains("give a count")
        );
    }
}
