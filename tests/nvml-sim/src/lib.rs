//! A simulated `libnvidia-ml.so.1`. `nvmlInit_v2` reads a [`Machine`] from [`MACHINE_FILE`] in the
//! library's own folder, so the unmodified agent needs no setting to use it.

mod exports;

use serde::{Deserialize, Serialize};

pub const MACHINE_FILE: &str = "nvml-sim.json";
/// Gains one byte each time that the library is initialised.
pub const INIT_LOG: &str = "nvml-sim.inits";
/// Made when a call begins to hang.
pub const HANG_MARK: &str = "nvml-sim.hung";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    pub driver: String,
    pub init: Behaviour,
    pub gpus: Vec<Gpu>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Behaviour {
    #[default]
    Answer,
    /// With this `nvmlReturn_t`.
    Fail(u32),
    Hang,
    Crash,
}

/// As NVML numbers them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Architecture {
    Turing = 6,
    Ampere,
    Ada,
    #[default]
    Hopper,
    Blackwell,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[allow(clippy::struct_excessive_bools)]
pub struct Gpu {
    pub behaviour: Behaviour,
    pub bus: u8,
    pub uuid: String,
    pub serial: String,
    pub name: String,
    pub vbios: String,
    pub memory_mib: u64,
    pub utilization: u32,
    pub pcie_width: u32,
    pub nvlinks: u32,
    pub remapped_rows: u32,
    pub remap_pending: bool,
    pub remap_failed: bool,
    pub sram_over_threshold: bool,
    pub volatile_ecc_errors: u64,
    pub lifetime_ecc_errors: u64,
    pub recovery_action: u32,
    pub fabric_state: u8,
    pub fabric_status: u32,
    pub clock_events: u64,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    pub architecture: Architecture,
    pub is_in_mig_mode: bool,
    pub fabric_summary: u8,
    pub fabric_mask: u32,
    pub nvlink_errors: u32,
    pub nvlink_recoveries: u32,
    pub retired_pages: u32,
    pub retirement_pending: bool,
}
