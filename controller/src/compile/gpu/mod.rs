//! A request for GPUs, turned into what this cluster's device plugin or DRA driver understands.

mod mig;
mod models;
mod request;

use lattice_common::{
    api::{GpuSpec, Isolation, SharingMode},
    document::FieldError,
};
use models::Model;
pub(super) use models::split_products as split_product_labels;
pub use request::{GpuRequest, Grant, requirement};

use super::{
    Platform,
    check::{positive, require},
};
use crate::fleet::devices::{self, mig_milli};

const DEFAULT_CARD_MIB: i64 = 80 << 10;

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
            let profile = mig::profile(spec, &part, model.as_ref(), platform)?;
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
    require(memory_mib.is_none_or(|bytes| bytes < 1 << 50), "memory", "is too large for any GPU")?;
    require(
        memory_mib.is_none_or(|bytes| bytes >= 1 << 20),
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
