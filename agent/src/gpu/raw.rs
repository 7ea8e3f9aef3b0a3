//! The NVML calls that nvml-wrapper does not wrap. A driver may lack any of them.
#![allow(unsafe_code)]

use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlDeviceAddressingMode_t, nvmlEccSramErrorStatus_t, nvmlFieldValue_t,
    nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfo_v3_t, nvmlRepairStatus_t,
    nvmlReturn_t, nvmlTemperature_t,
};

use super::{Code, Fabric};

type Getter<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;

fn outcome(code: nvmlReturn_t) -> Result<(), Code> {
    if code == 0 { Ok(()) } else { Err(Code(code)) }
}

/// Calls a getter on a zeroed `T`. A struct with a `version` gets it in its first word.
///
/// # Safety
/// `T` is plain C data. With a `version`, it starts with a `u32`, and the getter writes no more
/// than a `T`; without one, `T` is `Declared`.
unsafe fn get<T, Declared, E>(
    device: &Device<'_>,
    getter: &Result<Getter<Declared>, E>,
    version: Option<u32>,
) -> Result<T, Code> {
    let getter = getter.as_ref().map_err(|_| Code::FUNCTION_NOT_FOUND)?;
    let size = u32::try_from(size_of::<T>()).map_err(|_| Code::UNKNOWN)?;
    // SAFETY: zero is a valid `T`, and the rest is the caller's promise. The handle lives as long as `device`.
    unsafe {
        let mut value: T = std::mem::zeroed();
        if let Some(version) = version {
            (&raw mut value).cast::<u32>().write(size | version << 24);
        }
        outcome(getter(device.handle(), (&raw mut value).cast())).map(|()| value)
    }
}

/// Newest form first, as far as the driver knows it.
pub(super) fn fabric(device: &Device<'_>) -> Result<Fabric, Code> {
    let lib = device.nvml().lib();
    let older = |error: Code| if error.means_absent() { Ok(()) } else { Err(error) };
    // SAFETY: NVML writes the struct that the version word names; the oldest call has none.
    unsafe {
        match get::<nvmlGpuFabricInfo_v3_t, _, _>(device, &lib.nvmlDeviceGetGpuFabricInfoV, Some(3))
        {
            Ok(info) => {
                return Ok(Fabric {
                    state: info.state,
                    status: info.status,
                    health_mask: info.healthMask,
                    health_summary: info.healthSummary,
                });
            }
            Err(error) => older(error)?,
        }
        match get::<nvmlGpuFabricInfo_v2_t, _, _>(device, &lib.nvmlDeviceGetGpuFabricInfoV, Some(2))
        {
            Ok(info) => {
                return Ok(Fabric {
                    state: info.state,
                    status: info.status,
                    health_mask: info.healthMask,
                    health_summary: 0,
                });
            }
            Err(error) => older(error)?,
        }
        let info: nvmlGpuFabricInfo_t = get(device, &lib.nvmlDeviceGetGpuFabricInfo, None)?;
        Ok(Fabric { state: info.state, status: info.status, ..Fabric::default() })
    }
}

pub(super) fn sram_over_threshold(device: &Device<'_>) -> Result<bool, Code> {
    // SAFETY: the declared struct, at its version.
    let status: nvmlEccSramErrorStatus_t =
        unsafe { get(device, &device.nvml().lib().nvmlDeviceGetSramEccErrorStatus, Some(1)) }?;
    Ok(status.bThresholdExceeded != 0)
}

pub(super) fn repair_pending(device: &Device<'_>) -> Result<bool, Code> {
    // SAFETY: the declared struct, at its version.
    let status: nvmlRepairStatus_t =
        unsafe { get(device, &device.nvml().lib().nvmlDeviceGetRepairStatus, Some(1)) }?;
    Ok(status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0)
}

pub(super) fn addressing_mode(device: &Device<'_>) -> Result<u32, Code> {
    // SAFETY: the declared struct, at its version.
    let mode: nvmlDeviceAddressingMode_t =
        unsafe { get(device, &device.nvml().lib().nvmlDeviceGetAddressingMode, Some(1)) }?;
    Ok(mode.value)
}

pub(super) fn temperature(device: &Device<'_>) -> Result<u32, Code> {
    // SAFETY: the declared struct, at its version. Sensor 0 is the die.
    let read: nvmlTemperature_t =
        unsafe { get(device, &device.nvml().lib().nvmlDeviceGetTemperatureV, Some(1)) }?;
    Ok(read.temperature.try_into().unwrap_or(0))
}

/// As plain bits: the wrapper drops reasons that it has not heard of.
pub(super) fn clock_events(device: &Device<'_>) -> Result<u64, Code> {
    let lib = device.nvml().lib();
    // SAFETY: both write one 64-bit integer.
    unsafe {
        get(device, &lib.nvmlDeviceGetCurrentClocksEventReasons, None)
            .or_else(|_| get(device, &lib.nvmlDeviceGetCurrentClocksThrottleReasons, None))
    }
}

/// Whether a remapping is pending, and whether one has failed.
pub(super) fn remapped_rows(device: &Device<'_>) -> Result<(bool, bool), Code> {
    let getter = device
        .nvml()
        .lib()
        .nvmlDeviceGetRemappedRows
        .as_ref()
        .map_err(|_| Code::FUNCTION_NOT_FOUND)?;
    let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
    // SAFETY: four separate integers, and a handle that lives as long as `device`.
    let code = unsafe {
        getter(
            device.handle(),
            &raw mut corrected,
            &raw mut uncorrected,
            &raw mut pending,
            &raw mut failed,
        )
    };
    outcome(code).map(|()| (pending != 0, failed != 0))
}

/// The wrapper's call needs libcuda, which is not on our path in a container.
pub(super) fn cuda_version(nvml: &Nvml) -> Result<i32, Code> {
    let getter =
        nvml.lib().nvmlSystemGetCudaDriverVersion.as_ref().map_err(|_| Code::FUNCTION_NOT_FOUND)?;
    let mut version = 0;
    // SAFETY: it writes one integer.
    outcome(unsafe { getter(&raw mut version) }).map(|()| version)
}

/// The sum of those counters that the GPU has, each over all its links. The wrapper asks of link 0 alone.
pub(super) fn sum_of_fields(device: &Device<'_>, ids: &[u32]) -> Result<Option<u64>, Code> {
    const ALL_LINKS: u32 = u32::MAX;
    const UNSIGNED_INT: u32 = 1;
    let getter = device
        .nvml()
        .lib()
        .nvmlDeviceGetFieldValues
        .as_ref()
        .map_err(|_| Code::FUNCTION_NOT_FOUND)?;
    let count = ids.len().try_into().map_err(|_| Code::UNKNOWN)?;
    // SAFETY: zero is a valid field, NVML writes `count` of them, and every member of the union is plain data.
    unsafe {
        let unread =
            |id: &u32| nvmlFieldValue_t { fieldId: *id, scopeId: ALL_LINKS, ..std::mem::zeroed() };
        let mut fields: Vec<_> = ids.iter().map(unread).collect();
        outcome(getter(device.handle(), count, fields.as_mut_ptr()))?;
        let read = fields.iter().filter(|field| field.nvmlReturn == 0);
        let value = |field: &nvmlFieldValue_t| {
            if field.valueType == UNSIGNED_INT {
                field.value.uiVal.into()
            } else {
                field.value.ullVal
            }
        };
        Ok(read.map(value).reduce(u64::saturating_add))
    }
}
