//! The GPUs that a node offers, in each of the ways that they can be advertised.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::Node,
    resource::v1::{ResourceClaim, ResourceSlice},
};
use kube::ResourceExt;
use lattice_common::quantity;

pub const WHOLE: &str = "nvidia.com/gpu";
pub const SHARED: &str = "nvidia.com/gpu.shared";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
pub const VGPU_NUMBER: &str = "volcano.sh/vgpu-number";
pub const VGPU_MEMORY: &str = "volcano.sh/vgpu-memory";
pub const VGPU_CORES: &str = "volcano.sh/vgpu-cores";
/// DRA devices have no resource name, so we count them under these.
pub const DRA_WHOLE: &str = "dra/gpu";
pub const DRA_MIG_PREFIX: &str = "dra/mig-";
pub const DRA_DRIVER: &str = "gpu.nvidia.com";

pub const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
pub const MEMORY_LABEL: &str = "nvidia.com/gpu.memory";
pub const SHARING_LABEL: &str = "nvidia.com/gpu.sharing-strategy";
pub const REPLICAS_LABEL: &str = "nvidia.com/gpu.replicas";
const CARDS_ANNOTATION: &str = "volcano.sh/node-vgpu-register";

/// CPU in thousandths, everything else in units.
pub type Amounts = BTreeMap<String, i64>;

pub fn amount(resource: &str, text: &str) -> i64 {
    if resource == "cpu" { quantity::milli(text) } else { quantity::whole(text) }.unwrap_or(0)
}

/// The reverse of [`amount`].
pub(crate) fn shown(resource: &str, amount: i64) -> String {
    match [(30, "Gi"), (20, "Mi")]
        .into_iter()
        .find(|(bits, _)| amount > 0 && amount % (1 << bits) == 0)
    {
        _ if resource == "cpu" => quantity::decimal(amount),
        Some((bits, unit)) => format!("{}{unit}", amount >> bits),
        None => amount.to_string(),
    }
}

pub fn allocatable(node: &Node) -> Amounts {
    let listed = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    listed.map(|(name, quantity)| (name.clone(), amount(name, &quantity.0))).collect()
}

pub fn advertises_gpus(node: &Node) -> bool {
    let mut listed = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    listed.any(|(name, quantity)| is_gpu_resource(name) && quantity.0 != "0")
        || node.labels().contains_key(PRODUCT_LABEL)
}

pub(crate) fn is_gpu_resource(name: &str) -> bool {
    name == WHOLE
        || name == SHARED
        || name == VGPU_NUMBER
        || name.starts_with(MIG_PREFIX)
        || name.starts_with("dra/")
}

/// The thousandths of a card in a MIG profile such as `3g.40gb`.
pub fn mig_milli(profile: &str) -> i64 {
    let slices: i64 = profile.split('g').next().and_then(|slices| slices.parse().ok()).unwrap_or(1);
    let of_an_a30 = ["1g.6gb", "2g.12gb", "4g.24gb"].iter().any(|plain| profile.starts_with(plain));
    slices * 1000 / if of_an_a30 { 4 } else { 7 }
}

/// The thousandths of a card in one unit of `resource`, on a node with these labels.
pub fn unit_milli(resource: &str, labels: &BTreeMap<String, String>) -> i64 {
    if let Some(profile) =
        resource.strip_prefix(MIG_PREFIX).or_else(|| resource.strip_prefix(DRA_MIG_PREFIX))
    {
        return mig_milli(profile);
    }
    let product = labels.get(PRODUCT_LABEL).map_or("", String::as_str);
    let card = product
        .split_once("-MIG-")
        .map_or(1000, |(_, profile)| mig_milli(profile.trim_end_matches("-SHARED")));
    let replicas =
        labels.get(REPLICAS_LABEL).and_then(|text| text.parse().ok()).unwrap_or(1_i64).max(1);
    match resource {
        WHOLE | SHARED => card / replicas,
        DRA_WHOLE => 1000,
        _ => 0,
    }
}

/// A card that the vGPU plugin shares out. Memory is in the plugin's units.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SharedCard {
    pub uuid: String,
    pub slots: i64,
    pub memory: i64,
}

/// The healthy cards among `uuid,slots,memory,type,healthy,mode:…`.
pub fn shared_cards(node: &Node) -> Result<Vec<SharedCard>, String> {
    let listed = node.annotations().get(CARDS_ANNOTATION).map_or("", String::as_str);
    let card = |entry: &str| match entry.split(',').collect::<Vec<_>>().as_slice() {
        [uuid, slots, memory, _, healthy, mode @ ..] => {
            let card = SharedCard {
                uuid: (*uuid).to_owned(),
                slots: slots.parse().ok()?,
                memory: memory.parse().ok()?,
            };
            Some((*healthy == "true" && mode != ["mig"]).then_some(card))
        }
        _ => None,
    };
    let cards =
        listed.split(':').filter(|entry| !entry.is_empty()).map(card).collect::<Option<Vec<_>>>();
    Ok(cards
        .ok_or_else(|| format!("has a {CARDS_ANNOTATION} annotation that cannot be read"))?
        .into_iter()
        .flatten()
        .collect())
}

/// One device of NVIDIA's DRA driver.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DraDevice {
    /// `pool/name`.
    pub id: String,
    pub node: String,
    pub resource: String,
    /// As the product label would have it.
    pub product: Option<String>,
    pub memory_mib: Option<i64>,
    pub pool_generation: i64,
}

pub fn dra_devices(slice: &ResourceSlice) -> Vec<DraDevice> {
    let spec = &slice.spec;
    let Some(node) = spec.node_name.as_ref().filter(|_| spec.driver == DRA_DRIVER) else {
        return Vec::new();
    };
    let mut devices = Vec::new();
    for device in spec.devices.iter().flatten() {
        let attribute = |name: &str| device.attributes.as_ref()?.get(name)?.string.clone();
        let resource = match (attribute("type").as_deref(), attribute("profile")) {
            (Some("mig") | None, Some(profile)) => format!("{DRA_MIG_PREFIX}{profile}"),
            (Some("gpu") | None, _) => DRA_WHOLE.to_owned(),
            _ => continue,
        };
        devices.push(DraDevice {
            id: format!("{}/{}", spec.pool.name, device.name),
            node: node.clone(),
            resource,
            product: attribute("productName").map(|name| name.replace(' ', "-")),
            memory_mib: device
                .capacity
                .as_ref()
                .and_then(|all| all.get("memory"))
                .map(|found| amount("memory", &found.value.0) >> 20),
            pool_generation: spec.pool.generation,
        });
    }
    devices
}

/// The devices that a claim holds, and the pod that it holds them for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DraClaim {
    pub devices: Vec<String>,
    pub pod_uid: Option<String>,
}

impl From<&ResourceClaim> for DraClaim {
    fn from(claim: &ResourceClaim) -> Self {
        let Some(status) = &claim.status else { return Self::default() };
        let results = status
            .allocation
            .iter()
            .flat_map(|allocation| &allocation.devices)
            .flat_map(|d| d.results.iter().flatten());
        let held = results
            .filter(|result| result.driver == DRA_DRIVER && result.admin_access != Some(true));
        Self {
            devices: held.map(|result| format!("{}/{}", result.pool, result.device)).collect(),
            pod_uid: status
                .reserved_for
                .iter()
                .flatten()
                .next()
                .map(|consumer| consumer.uid.clone()),
        }
    }
}
