//! GPU models: their product labels, memory and MIG profiles.

use lattice_common::text::closest;

pub(super) struct Product {
    model: &'static str,
    pub(super) label: &'static str,
    /// What the driver reports, which is below the size in the name.
    pub(super) memory_mib: i64,
    pub(super) mig_profiles: &'static [&'static str],
}

const OF_40GB: &[&str] = &["1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"];
pub(super) const OF_80GB: &[&str] =
    &["1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"];
const OF_94GB: &[&str] = &["1g.12gb", "1g.24gb", "2g.24gb", "3g.47gb", "4g.47gb", "7g.94gb"];
const OF_141GB: &[&str] = &["1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"];
const OF_180GB: &[&str] = &["1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb"];

const fn product(
    model: &'static str,
    label: &'static str,
    memory_mib: i64,
    mig_profiles: &'static [&'static str],
) -> Product {
    Product { model, label, memory_mib, mig_profiles }
}

/// The commonest form of each model comes first.
const PRODUCTS: [Product; 19] = [
    product("H100", "NVIDIA-H100-80GB-HBM3", 81_559, OF_80GB),
    product("H100", "NVIDIA-H100-PCIe", 81_559, OF_80GB),
    product("H100", "NVIDIA-H100-NVL", 95_830, OF_94GB),
    product("H100", "NVIDIA-H100", 81_559, OF_80GB),
    product("A100", "NVIDIA-A100-SXM4-80GB", 81_920, OF_80GB),
    product("A100", "NVIDIA-A100-80GB-PCIe", 81_920, OF_80GB),
    product("A100", "NVIDIA-A100-SXM4-40GB", 40_960, OF_40GB),
    product("A100", "NVIDIA-A100-PCIE-40GB", 40_960, OF_40GB),
    product("H200", "NVIDIA-H200", 143_771, OF_141GB),
    product("H200", "NVIDIA-H200-NVL", 143_771, OF_141GB),
    product("B200", "NVIDIA-B200", 183_359, OF_180GB),
    product(
        "GB200",
        "NVIDIA-GB200",
        189_471,
        &["1g.23gb", "1g.47gb", "2g.47gb", "3g.93gb", "4g.93gb", "7g.186gb"],
    ),
    product("L4", "NVIDIA-L4", 23_034, &[]),
    product("L40", "NVIDIA-L40", 46_068, &[]),
    product("L40S", "NVIDIA-L40S", 46_068, &[]),
    product("A10", "NVIDIA-A10", 23_028, &[]),
    product("A10G", "NVIDIA-A10G", 23_028, &[]),
    product("A30", "NVIDIA-A30", 24_576, &["1g.6gb", "2g.12gb", "4g.24gb"]),
    product("T4", "Tesla-T4", 15_360, &[]),
];

/// What a request's `model` stands for.
pub(super) struct Model {
    pub(super) labels: Vec<String>,
    /// Empty for a product that we do not know.
    pub(super) products: Vec<&'static Product>,
}

impl Model {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let label = name.trim().replace(' ', "-");
        let products: Vec<_> = PRODUCTS
            .iter()
            .filter(|p| p.model.eq_ignore_ascii_case(&label) || p.label == label)
            .collect();
        if !products.is_empty() {
            return Ok(Self {
                labels: products.iter().map(|product| product.label.to_owned()).collect(),
                products,
            });
        }
        // Every product label has a dash, so a single word is a mistyped model.
        if label.contains('-')
            && label.len() <= 63
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        {
            return Ok(Self { labels: vec![label], products });
        }
        let hint = closest(&label, PRODUCTS.iter().map(|product| product.model)).unwrap_or("H100");
        Err(format!(
            "`{name}` is not a GPU model; give one such as {hint}, or a value of the label nvidia.com/gpu.product"
        ))
    }
}

/// The compute slices and the usable MiB of a profile such as `3g.40gb`.
pub(super) fn mig_size(profile: &str) -> Option<(i64, i64)> {
    let (slices, rest) = profile.split_once("g.")?;
    let gigabytes = i64::from(rest.split_once("gb")?.0.parse::<u16>().ok()?);
    // An A100's 1g.10gb has 9,728 MiB, and an H200's 1g.18gb about 16,384.
    let percent = if OF_80GB.contains(&profile) { 95 } else { 88 };
    Some((
        slices.parse().ok().filter(|slices| (1..=7).contains(slices))?,
        gigabytes * 1024 * percent / 100,
    ))
}

/// Product labels under which `nvidia.com/gpu` is less than a card.
pub(crate) fn split_products() -> Vec<String> {
    let of = |product: &Product| {
        let profiles =
            product.mig_profiles.iter().chain(product.mig_profiles.first().map(|_| &"INVALID"));
        let label = product.label;
        profiles
            .map(move |profile| format!("{label}-MIG-{profile}"))
            .chain([format!("{label}-SHARED")])
    };
    PRODUCTS.iter().flat_map(of).collect()
}
