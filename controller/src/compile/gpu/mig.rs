//! Checking the MIG profile that is asked for, or choosing the smallest that will do.

use lattice_common::{api::GpuSpec, document::FieldError, text::listed};

use super::{
    Part,
    models::{self, Model},
};
use crate::{
    compile::{Platform, check::require},
    fleet::devices::mig_milli,
};

pub(super) fn profile(
    spec: &GpuSpec,
    part: &Part,
    model: Option<&Model>,
    platform: &Platform,
) -> Result<String, FieldError> {
    let products = model.map_or(&[][..], |model| &model.products);
    let of_model = |profile: &str| {
        products.is_empty()
            || products.iter().any(|product| product.mig_profiles.contains(&profile))
    };
    require(
        products.first().is_none_or(|product| !product.mig_profiles.is_empty()),
        "model",
        "this GPU has no MIG",
    )?;
    let suffices = |profile: &str| {
        models::mig_size(profile).is_some_and(|(_, mib)| mib >= part.memory_mib.unwrap_or(0))
            && mig_milli(profile) + 1
                >= part.share.max(part.compute.map(|percent| percent * 10)).unwrap_or(0)
    };
    if let Some(profile) = &spec.mig_profile {
        let plain = profile.split_inclusive("gb").next().unwrap_or_default();
        require(
            models::mig_size(plain).is_some(),
            "migProfile",
            "is not a MIG profile such as 1g.10gb",
        )?;
        require(of_model(plain), "migProfile", "is not a profile of this GPU model")?;
        return require(
            suffices(plain),
            "migProfile",
            "is smaller than the memory or share asked for",
        )
        .map(|()| profile.clone());
    }
    require(
        part.milli().is_some(),
        "migProfile",
        "MIG needs a migProfile, or memory or share to choose one by",
    )?;
    let mut candidates: Vec<&str> =
        platform.backends.mig_profiles.iter().map(String::as_str).filter(|p| of_model(p)).collect();
    if candidates.is_empty() {
        candidates.extend(products.first().map_or(models::OF_80GB, |product| product.mig_profiles));
    }
    let size = |profile: &&&str| models::mig_size(profile).map(|(slices, mib)| (mib, slices));
    let smallest = candidates.iter().filter(|profile| suffices(profile)).min_by_key(size);
    let message = || {
        format!(
            "no MIG profile is large enough among {}; set isolation: full for a whole GPU",
            listed(&candidates, 12)
        )
    };
    smallest.map(|profile| (*profile).to_owned()).ok_or_else(|| {
        FieldError::new(if spec.memory.is_some() { "memory" } else { "share" }, message())
    })
}
