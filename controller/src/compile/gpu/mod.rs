//! A request for GPUs, turned into what this cluster's device plugin or DRA driver understands.

mod models;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use lattice_common::{
    api::{GpuSpec, Isolation, SharingMode},
    document::FieldError,
    text::listed,
};
use models::Model;
pub(super) use models::split_products as split_product_labels;

use super::{
    Platform,
    check::{positive, require},
};
use crate::fleet::devices::{self, mig_milli};

const DEFAULT_CARD_MIB: i64 = 80 << 10;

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

/// The part of a card that is asked for.
struct Part {
    memory_mib: Option<i64>,
    compute: Option<i64>,
    /// Below 1000.
    share: Option<i64>,
    card_mib: i64,
}

impl Part {
    fn memory(&self) -> Option<i64> {
        self.memory_mib.or(self.share.map(|share| self.card_mib * share / 1000))
    }

    fn percent(&self) -> Option<i64> {
        self.compute.or(self.share.map(|share| (share / 10).max(1)))
    }

    /// Of a card, by whichever of memory and compute it takes more of.
    fn milli(&self) -> Option<i64> {
        let by_memory =
            self.memory_mib.map(|mib| (mib * 1000 / self.card_mib).max(1)).or(self.share);
        by_memory
            .max(self.compute.map(|percent| percent * 10).or(self.share))
            .map(|milli| milli.min(1000))
    }
}

pub fn resolve(spec: &GpuSpec, platform: &Platform) -> Result<GpuRequest, FieldError> {
    resolve_fields(spec, platform).map_err(|error| error.under("spec.gpu"))
}

fn resolve_fields(spec: &GpuSpec, platform: &Platform) -> Result<GpuRequest, FieldError> {
    require(
        platform.spec.gpu.enabled,
        "",
        "GPUs are turned off: gpu.enabled is false in the LatticeCluster",
    )?;
    let model = spec
        .model
        .as_deref()
        .map(Model::named)
        .transpose()
        .map_err(|why| FieldError::new("model", why))?;
    let (count, part) = amounts(spec, model.as_ref(), platform)?;
    let mode = platform.spec.gpu.sharing.mode;
    let is_part = part.milli().is_some() || spec.mig_profile.is_some();
    let (grant, each) = match isolation(spec, mode, is_part)? {
        Isolation::Hami => hami(&part, platform)?,
        Isolation::Mps => mps(&part, count, platform)?,
        Isolation::Mig => {
            let profile = mig_profile(spec, &part, model.as_ref(), platform)?;
            let milli = mig_milli(&profile);
            (
                if mode == SharingMode::Dra {
                    Grant::Dra { profile: Some(profile) }
                } else {
                    Grant::Mig { profile }
                },
                milli,
            )
        }
        Isolation::Auto | Isolation::Full | Isolation::Dra => {
            let message = "a whole GPU cannot be limited to a part of its compute; remove share and compute, or change isolation";
            require(
                part.share.is_none() && part.compute.is_none_or(|percent| percent == 100),
                "isolation",
                message,
            )?;
            match mode {
                SharingMode::Hami => {
                    hami(&Part { memory_mib: None, compute: None, ..part }, platform)?
                }
                SharingMode::Dra => (Grant::Dra { profile: None }, 1000),
                _ => (Grant::Whole, 1000),
            }
        }
    };
    let products = model.map(|model| model.labels).unwrap_or_default();
    Ok(GpuRequest {
        least_memory_mib: part.memory_mib.filter(|_| each == 1000),
        grant,
        count,
        milli: each * count,
        products,
    })
}

fn amounts(
    spec: &GpuSpec,
    model: Option<&Model>,
    platform: &Platform,
) -> Result<(i64, Part), FieldError> {
    require((1..=128).contains(&spec.count), "count", "must be from 1 to 128")?;
    require(
        spec.compute.is_none_or(|percent| (1..=100).contains(&percent)),
        "compute",
        "is a percentage from 1 to 100",
    )?;
    let memory_mib = spec.memory.as_ref().map(|memory| positive(memory, "memory")).transpose()?;
    require(
        memory_mib.is_none_or(|bytes| (1 << 20..1 << 50).contains(&bytes)),
        "memory",
        "is in bytes unless it has a unit; write it as 20Gi",
    )?;
    let memory_mib = memory_mib.map(|bytes| (bytes + (1 << 20) - 1) >> 20);
    let sizes = || model.iter().flat_map(|model| &model.products).map(|product| product.memory_mib);
    // The size in a product's name is a little above what it has.
    let fits =
        sizes().max().zip(memory_mib).is_none_or(|(most, wanted)| wanted <= most + most / 50);
    require(fits, "memory", "is more than a GPU of this model has")?;
    let configured = platform
        .spec
        .gpu
        .sharing
        .card_memory
        .as_ref()
        .and_then(|size| size.whole().ok())
        .map(|bytes| bytes >> 20);
    let card_mib = sizes()
        .next()
        .or(configured)
        .or(platform.backends.card_memory_mib)
        .filter(|mib| *mib > 0)
        .unwrap_or(DEFAULT_CARD_MIB);

    let share = spec
        .share
        .as_ref()
        .map(|share| share.milli().map_err(|error| FieldError::new("share", error)))
        .transpose()?;
    let mut count = i64::from(spec.count);
    if let Some(share) = share.filter(|share| !(1..1000).contains(share)) {
        require(
            share % 1000 == 0 && (1..=128).contains(&(share / 1000)),
            "share",
            "must be a part of one GPU, such as 0.25, or a whole number of them",
        )?;
        require(
            count == 1 || share == 1000 || count == share / 1000,
            "share",
            "disagrees with count",
        )?;
        count = count.max(share / 1000);
    }
    Ok((
        count,
        Part {
            memory_mib,
            compute: spec.compute.map(i64::from),
            share: share.filter(|share| *share < 1000),
            card_mib,
        },
    ))
}

fn isolation(spec: &GpuSpec, mode: SharingMode, is_part: bool) -> Result<Isolation, FieldError> {
    let has_profile = spec.mig_profile.is_some();
    let asked = match (spec.isolation, mode) {
        (Isolation::Auto | Isolation::Mig, _) | (Isolation::Dra, SharingMode::Dra)
            if has_profile =>
        {
            Isolation::Mig
        }
        (other, _) if has_profile && other != Isolation::Dra => {
            return Err(FieldError::new(
                "migProfile",
                format!("cannot be used with isolation: {other}"),
            ));
        }
        (Isolation::Auto, _) if !is_part => Isolation::Full,
        (Isolation::Dra, SharingMode::Dra) if is_part => Isolation::Mig,
        (Isolation::Auto, SharingMode::Hami) => Isolation::Hami,
        (Isolation::Auto, SharingMode::Mps) => Isolation::Mps,
        (Isolation::Auto, SharingMode::Mig | SharingMode::Dra) => Isolation::Mig,
        (Isolation::Auto, SharingMode::None) => {
            let field = [("memory", spec.memory.is_some()), ("share", spec.share.is_some())]
                .into_iter()
                .find(|(_, given)| *given);
            let message = "this cluster cannot isolate a part of a GPU (gpu.sharing.mode is none); \
                           set isolation: full to take a whole one, or turn on sharing in the LatticeCluster";
            return Err(FieldError::new(field.map_or("compute", |(field, _)| field), message));
        }
        (other, _) => other,
    };
    let offered = matches!(
        (asked, mode),
        (Isolation::Full, _)
            | (Isolation::Hami, SharingMode::Hami)
            | (Isolation::Mps, SharingMode::Mps)
            | (Isolation::Mig, SharingMode::Mig)
            | (Isolation::Mig | Isolation::Dra, SharingMode::Dra)
    );
    let field = if spec.isolation == Isolation::Auto { "migProfile" } else { "isolation" };
    require(
        offered,
        field,
        format_args!(
            "this cluster does not offer {asked} isolation: its gpu.sharing.mode is {mode}"
        ),
    )
    .map(|()| asked)
}

fn hami(part: &Part, platform: &Platform) -> Result<(Grant, i64), FieldError> {
    require(
        platform.uses_volcano(),
        "",
        "HAMi's GPUs are placed by Volcano, which this cluster does not use",
    )?;
    let factor = i64::from(platform.spec.gpu.sharing.memory_factor.max(1));
    // Memory that was asked for is rounded up; a share is rounded down, so that four quarters fit.
    let memory = part
        .memory_mib
        .map(|mib| (mib + factor - 1) / factor)
        .or(part.memory().map(|mib| (mib / factor).max(1)));
    // With no memory limit it takes the whole card's.
    let milli = part.milli().filter(|_| memory.is_some()).unwrap_or(1000);
    Ok((Grant::Hami { memory, cores: part.percent() }, milli))
}

fn mps(part: &Part, count: i64, platform: &Platform) -> Result<(Grant, i64), FieldError> {
    let sharing = &platform.spec.gpu.sharing;
    require(count == 1, "count", "MPS gives a pod one replica of one GPU")?;
    let replicas = sharing
        .replicas
        .or(platform.backends.mps_replicas)
        .map(|replicas| i64::from(replicas.max(1)));
    let wanted = part.milli();
    if let Some((replicas, wanted)) = replicas.zip(wanted) {
        // A little slack, for 20Gi of a card that is just under 80.
        let message = format_args!(
            "MPS splits each GPU of this cluster {replicas} ways, and this is more than one such part"
        );
        require(
            wanted * replicas <= 1010,
            if part.share.is_some() { "share" } else { "memory" },
            message,
        )?;
    }
    let resource = if sharing.renamed { devices::SHARED } else { devices::WHOLE };
    let grant = Grant::Mps {
        resource,
        threads: part.percent(),
        memory_mib: part.memory_mib,
        most_replicas: wanted.map(|milli| 1010 / milli),
    };
    Ok((grant, replicas.map(|replicas| 1000 / replicas).or(wanted).unwrap_or(1000)))
}

fn mig_profile(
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
