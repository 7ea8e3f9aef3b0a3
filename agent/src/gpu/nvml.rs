//! Reading the driver and one GPU. A failed call costs that value, never the rest.

use std::{cell::Cell, path::Path};

use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::{
        device::{EccCounter, MemoryError, TemperatureSensor},
        nv_link::ErrorCounter,
    },
    enums::device::SampleValue,
    error::NvmlError,
    structs::device::FieldId,
};

use super::{Code, Condition, Gpu, Load, StartError, System, raw};

const REMAP_PENDING: u32 = 144;
const REMAP_FAILED: u32 = 145;
const RECOVERY_ACTION: u32 = 230;
/// For single-bit and for double-bit errors.
const RETIRED_PAGES: [u32; 2] = [29, 30];
/// Each generation has fields of its own: up to Ampere, Hopper, and Blackwell.
const NVLINK_RECOVERIES: [u32; 3] = [59, 162, 215];
const NVLINK_ERRORS: [u32; 6] = [38, 45, 52, 161, 163, 219];
const MAX_NVLINKS: u32 = 36;

impl From<NvmlError> for Code {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::UnexpectedVariant(code) => Self(code),
            NvmlError::FailedToLoadSymbol(_) => Self::FUNCTION_NOT_FOUND,
            other => Self(other.into()),
        }
    }
}

pub(crate) fn start(library: &Path) -> Result<(Nvml, System), StartError> {
    let failed = |error| match error {
        NvmlError::LibloadingError(cause) => {
            StartError::Load(lattice_common::text::with_causes(&cause))
        }
        NvmlError::FailedToLoadSymbol(cause) => StartError::Load(cause),
        other => StartError::Code(other.into()),
    };
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init().map_err(failed)?;
    let system = System {
        count: nvml.device_count().map_err(failed)?,
        driver: nvml.sys_driver_version().ok(),
        cuda: nvml
            .sys_cuda_driver_version()
            .or_else(|_| raw::cuda_version(&nvml))
            .ok()
            .map(|number| format!("{}.{}", number / 1000, number % 1000 / 10)),
    };
    Ok((nvml, system))
}

/// Keeps the gravest error among the calls made for one GPU.
#[derive(Default)]
struct Calls(Cell<Option<Code>>);

impl Calls {
    fn keep<T>(
        &self,
        result: Result<T, impl Into<Code>>,
        matters: impl Fn(Code) -> bool,
    ) -> Option<T> {
        let gravity = |code: &Code| {
            (*code == Code::GPU_IS_LOST, *code == Code::RESET_REQUIRED, code.is_fault())
        };
        let note = |code: Code| {
            if code.is_fault() || matters(code) {
                self.0.set(self.0.get().into_iter().chain([code]).max_by_key(gravity));
            }
        };
        result.map_err(|error| note(error.into())).ok()
    }

    /// Without this value we cannot say which GPU it is.
    fn identity<T>(&self, result: Result<T, NvmlError>) -> Option<T> {
        self.keep(result, |_| true)
    }

    /// A GPU may lack this value, but if it has it and will not tell, its health is unknown.
    fn health<T>(&self, result: Result<T, impl Into<Code>>) -> Option<T> {
        self.keep(result, |code| !code.means_absent() && code != Code::NO_PERMISSION)
    }

    fn detail<T>(&self, result: Result<T, impl Into<Code>>) -> Option<T> {
        self.keep(result, |_| false)
    }
}

pub(crate) fn read_gpu(nvml: &Nvml, index: u32) -> Gpu {
    let calls = Calls::default();
    let gpu =
        calls.identity(nvml.device_by_index(index)).map(|device| read_device(&device, &calls));
    Gpu { index, error: calls.0.get(), ..gpu.unwrap_or_default() }
}

fn read_device(device: &Device<'_>, calls: &Calls) -> Gpu {
    let memory = calls.detail(device.memory_info());
    let addressing = calls.detail(raw::addressing_mode(device));
    Gpu {
        address: calls.identity(device.pci_info()).and_then(|pci| pci.bus_id.parse().ok()),
        uuid: calls.identity(device.uuid()),
        minor: calls.detail(device.minor_number()),
        serial: calls.detail(device.serial()),
        model: calls.detail(device.name()),
        // An architecture newer than the wrapper arrives as if it were a return code.
        architecture: device.architecture().ok().map(|architecture| {
            match architecture.to_string() {
                name if name == "Ada" => "Ada Lovelace".to_owned(),
                name => name,
            }
        }),
        vbios: calls.detail(device.vbios_version()),
        gsp_firmware: calls.detail(device.gsp_firmware_version()),
        addressing_mode: addressing
            .and_then(|mode| Some((*["None", "HMM", "ATS"].get(mode as usize)?).to_owned())),
        display_mode: calls.detail(device.is_display_connected()),
        display_active: calls.detail(device.is_display_active()),
        persistence_mode: calls.detail(device.is_in_persistent_mode()),
        ecc_mode: calls.detail(device.is_ecc_enabled()).map(|mode| mode.currently_enabled),
        mig_mode: calls.detail(device.mig_mode()).map(|mode| mode.current != 0),
        pcie_width: calls.detail(device.current_pcie_link_width()),
        active_nvlinks: active_nvlinks(device, calls),
        memory_bytes: memory.as_ref().map(|memory| memory.total),
        condition: condition(device, calls),
        load: Load {
            utilization_percent: calls.detail(device.utilization_rates()).map(|rates| rates.gpu),
            memory_used_bytes: memory.map(|memory| memory.used),
            celsius: calls.detail(
                raw::temperature(device).or_else(|_| device.temperature(TemperatureSensor::Gpu)),
            ),
            milliwatts: calls.detail(device.power_usage()),
        },
        ..Gpu::default()
    }
}

fn active_nvlinks(device: &Device<'_>, calls: &Calls) -> Option<u32> {
    let state = |link| match device.link_wrapper_for(link).is_active() {
        // How a card says that it has no such link.
        Err(NvmlError::NotSupported | NvmlError::InvalidArg) => Some(0),
        other => calls.detail(other).map(u32::from),
    };
    (0..MAX_NVLINKS).map(state).sum()
}

/// A driver that has none of the `fields` is asked for each link's `counters`.
fn nvlink_count(
    device: &Device<'_>,
    calls: &Calls,
    fields: &[u32],
    counters: &[ErrorCounter],
) -> Option<u64> {
    let of_link = |link| {
        let link = device.link_wrapper_for(link);
        counters
            .iter()
            .map(|counter| calls.detail(link.error_counter(*counter)))
            .sum::<Option<u64>>()
    };
    let of_fields = calls.detail(raw::sum_of_fields(device, fields)).flatten();
    of_fields.or_else(|| (0..MAX_NVLINKS).map_while(of_link).reduce(u64::saturating_add))
}

fn condition(device: &Device<'_>, calls: &Calls) -> Condition {
    let field = |id| {
        let sample = calls.health(device.field_values_for(&[FieldId(id)]))?.pop()?.ok()?;
        match calls.health(sample.value)? {
            SampleValue::U32(value) => Some(u64::from(value)),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(value) => value.try_into().ok(),
            SampleValue::F64(_) => None,
        }
    };
    // The call is unsupported under MIG, and the fields are missing from some drivers.
    let rows = calls.health(raw::remapped_rows(device));
    Condition {
        remap_pending: rows
            .map(|(pending, _)| pending)
            .max(field(REMAP_PENDING).map(|flag| flag != 0)),
        remap_failed: rows.map(|(_, failed)| failed).max(field(REMAP_FAILED).map(|flag| flag != 0)),
        repair_pending: calls.detail(raw::repair_pending(device)),
        sram_over_threshold: calls.detail(raw::sram_over_threshold(device)),
        uncorrected_ecc_errors: calls
            .health(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)),
        recovery_action: field(RECOVERY_ACTION),
        fabric: calls.health(raw::fabric(device)),
        clock_events: calls.health(raw::clock_events(device)),
        retired_pages: calls.detail(raw::sum_of_fields(device, &RETIRED_PAGES)).flatten(),
        retirement_pending: calls.detail(device.are_pages_pending_retired()),
        nvlink_recoveries: nvlink_count(
            device,
            calls,
            &NVLINK_RECOVERIES,
            &[ErrorCounter::DlRecovery],
        ),
        nvlink_errors: nvlink_count(
            device,
            calls,
            &NVLINK_ERRORS,
            &[ErrorCounter::DlReplay, ErrorCounter::DlCrcFlit],
        ),
    }
}
