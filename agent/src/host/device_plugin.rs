//! Which pods hold a GPU, from the kubelet's record of what device plugins gave out.

use serde_json::Value;

use super::Host;

const CHECKPOINT: &str = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";

/// A replica is `UUID::N`, and GKE's plugin says `nvidiaN` or `nvidiaN/…`. A MIG slice's UUID does not say which GPU it is part of.
fn may_be(id: &str, uuid: &str, minor: Option<u32>) -> bool {
    let of_gke =
        id.strip_prefix("nvidia").and_then(|rest| rest.split('/').next()?.parse::<u32>().ok());
    match of_gke {
        Some(number) => minor.is_none_or(|minor| minor == number),
        None => id.split("::").next() == Some(uuid) || !id.starts_with("GPU-"),
    }
}

/// The UIDs of the pods that may hold the GPU, or `None` if the record says nothing about GPUs.
pub(crate) fn holders(host: &Host, uuid: &str, minor: Option<u32>) -> Option<Vec<String>> {
    let record: Value = serde_json::from_str(&host.read(CHECKPOINT).ok()?).ok()?;
    let is_gpu = |entry: &&Value| {
        entry["ResourceName"].as_str().is_some_and(|name| name.starts_with("nvidia.com/"))
    };
    let entries: Vec<_> =
        record["Data"]["PodDeviceEntries"].as_array()?.iter().filter(is_gpu).collect();
    let may_hold = |entry: &&&Value| {
        let by_numa_node =
            entry["DeviceIDs"].as_object().into_iter().flat_map(|nodes| nodes.values());
        let mut ids = by_numa_node.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        ids.any(|id| may_be(id, uuid, minor))
    };
    let pods = entries.iter().filter(may_hold).filter_map(|entry| entry["PodUID"].as_str());
    (!entries.is_empty()).then(|| pods.map(str::to_owned).collect())
}
