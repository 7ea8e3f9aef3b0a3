//! What NVML says about the driver and each GPU. Only the probe process ever loads it.

pub(crate) mod nvml;
mod raw;
pub(crate) mod readings;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::host::pci::{Address, Bus};

/// An NVML return code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Code(pub(crate) u32);

impl Code {
    pub(crate) const NO_PERMISSION: Self = Self(4);
    pub(crate) const DRIVER_NOT_LOADED: Self = Self(9);
    pub(crate) const LIBRARY_NOT_FOUND: Self = Self(12);
    pub(crate) const FUNCTION_NOT_FOUND: Self = Self(13);
    pub(crate) const GPU_IS_LOST: Self = Self(15);
    pub(crate) const RESET_REQUIRED: Self = Self(16);
    pub(crate) const OPERATING_SYSTEM: Self = Self(17);
    pub(crate) const VERSION_MISMATCH: Self = Self(18);
    pub(crate) const NOT_READY: Self = Self(27);
    pub(crate) const GPU_NOT_FOUND: Self = Self(28);
    pub(crate) const UNKNOWN: Self = Self(999);

    /// This GPU or driver has no such value, which is neither zero nor a fault.
    fn means_absent(self) -> bool {
        matches!(self.0, 2 | 3 | 6 | 13 | 21 | 25 | 26)
    }

    pub(crate) fn needs_inspection(self) -> bool {
        matches!(self.0, 8 | 11 | 14)
    }

    /// A statement about the hardware, whichever call returned it.
    pub(crate) fn is_fault(self) -> bool {
        self == Self::GPU_IS_LOST || self == Self::RESET_REQUIRED || self.needs_inspection()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            4 => "no permission",
            8 => "insufficient power",
            9 => "driver not loaded",
            11 => "interrupt problem",
            12 => "library not found",
            13 => "function not found",
            14 => "corrupted infoROM",
            15 => "GPU is lost",
            16 => "reset required",
            17 => "blocked by the operating system",
            18 => "driver/library version mismatch",
            27 => "not ready",
            28 => "no GPU found",
            _ => "unknown error",
        };
        write!(f, "NVML error {} ({meaning})", self.0)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct System {
    pub(crate) driver: Option<String>,
    pub(crate) cuda: Option<String>,
    pub(crate) count: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum StartError {
    Load(String),
    Code(Code),
}

/// One GPU. `None` is a value that NVML does not have, or did not give.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub(crate) index: u32,
    /// The gravest error that a call returned.
    pub(crate) error: Option<Code>,
    pub(crate) address: Option<Address>,
    pub(crate) uuid: Option<String>,
    /// The N of `/dev/nvidiaN`.
    pub(crate) minor: Option<u32>,
    pub(crate) serial: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) architecture: Option<String>,
    pub(crate) vbios: Option<String>,
    pub(crate) gsp_firmware: Option<String>,
    pub(crate) addressing_mode: Option<String>,
    pub(crate) display_mode: Option<bool>,
    pub(crate) display_active: Option<bool>,
    pub(crate) persistence_mode: Option<bool>,
    pub(crate) ecc_mode: Option<bool>,
    pub(crate) mig_mode: Option<bool>,
    pub(crate) pcie_width: Option<u32>,
    pub(crate) active_nvlinks: Option<u32>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) condition: Condition,
    pub(crate) load: Load,
}

impl Gpu {
    /// Cards such as the T4 and the L4 save power so.
    pub(crate) fn narrows_while_idle(&self) -> bool {
        self.architecture.as_deref().is_some_and(|name| name == "Turing" || name.starts_with("Ada"))
    }

    /// The narrower of NVML's and the bus's: either side may be the one that notices.
    pub(crate) fn link_width(&self, bus: Option<&Bus>) -> Option<u32> {
        let on_bus = bus.and_then(|bus| bus.link_of(self.address)?.width);
        self.pcie_width.into_iter().chain(on_bus).min()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub(crate) remap_pending: Option<bool>,
    pub(crate) remap_failed: Option<bool>,
    pub(crate) repair_pending: Option<bool>,
    pub(crate) sram_over_threshold: Option<bool>,
    /// Since the driver was loaded.
    pub(crate) uncorrected_ecc_errors: Option<u64>,
    pub(crate) recovery_action: Option<u64>,
    pub(crate) fabric: Option<Fabric>,
    pub(crate) clock_events: Option<u64>,
    /// Before Ampere, pages are retired where later rows are remapped.
    pub(crate) retired_pages: Option<u64>,
    pub(crate) retirement_pending: Option<bool>,
    /// Over all its NVLinks: how often one went down and had to be trained again.
    pub(crate) nvlink_recoveries: Option<u64>,
    /// Over all its NVLinks: damaged and repeated packets.
    pub(crate) nvlink_errors: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Fabric {
    /// 0 unsupported, 1 not started, 2 in progress, 3 complete.
    pub(crate) state: u8,
    /// A return code, once complete.
    pub(crate) status: u32,
    /// Fields of two bits, in which 1 is true: degraded bandwidth, route recovery, unhealthy route.
    pub(crate) health_mask: u32,
    /// 0 unsupported, 1 healthy, 2 unhealthy, 3 limited capacity.
    pub(crate) health_summary: u8,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) utilization_percent: Option<u32>,
    pub(crate) memory_used_bytes: Option<u64>,
    pub(crate) celsius: Option<u32>,
    pub(crate) milliwatts: Option<u32>,
}
