//! The C functions. Each signature is checked, at compile time, against the bindings of `nvml.h`.
#![allow(unsafe_code, non_snake_case, clippy::wildcard_imports, clippy::undocumented_unsafe_blocks)]

use std::{
    ffi::{c_char, c_int, c_uint, c_ulonglong},
    fs,
    io::Write,
    path::PathBuf,
    sync::RwLock,
};

use nvml_wrapper_sys::bindings::*;

use crate::{Architecture, Behaviour, Gpu, HANG_MARK, INIT_LOG, MACHINE_FILE, Machine};

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const LIBRARY_NOT_FOUND: u32 = 12;
const VERSION_MISMATCH: u32 = 25;

type Outcome<T = ()> = Result<T, nvmlReturn_t>;

static MACHINE: RwLock<Option<Machine>> = RwLock::new(None);

fn own_folder() -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("libnvidia-ml"))?;
    PathBuf::from(&line[line.find('/')?..]).parent().map(PathBuf::from)
}

fn load() -> Option<Machine> {
    let folder = own_folder()?;
    if let Ok(mut log) = fs::File::options().create(true).append(true).open(folder.join(INIT_LOG)) {
        log.write_all(b".").ok()?;
    }
    serde_json::from_slice(&fs::read(folder.join(MACHINE_FILE)).ok()?).ok()
}

fn act(behaviour: Behaviour) -> Outcome {
    match behaviour {
        Behaviour::Answer => Ok(()),
        Behaviour::Fail(code) => Err(code),
        Behaviour::Crash => std::process::abort(),
        Behaviour::Hang => loop {
            drop(own_folder().map(|folder| fs::write(folder.join(HANG_MARK), "")));
            std::thread::park();
        },
    }
}

fn machine() -> Outcome<Machine> {
    MACHINE.read().ok().and_then(|machine| machine.clone()).ok_or(UNINITIALIZED)
}

fn set_machine(machine: Option<Machine>) -> Outcome {
    MACHINE.write().map(|mut slot| *slot = machine).map_err(|_| UNINITIALIZED)
}

/// A handle is the GPU's index plus one.
fn gpu(handle: nvmlDevice_t) -> Outcome<Gpu> {
    let gpu =
        machine()?.gpus.into_iter().nth(handle.addr().wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    act(gpu.behaviour).map(|()| gpu)
}

/// The GPU, if it has the feature.
fn gpu_with(handle: nvmlDevice_t, has_it: fn(&Gpu) -> bool) -> Outcome<Gpu> {
    Some(gpu(handle)?).filter(has_it).ok_or(NOT_SUPPORTED)
}

fn driver_is_at_least(branch: &str) -> bool {
    machine().is_ok_and(|machine| machine.driver.as_str() >= branch)
}

fn remaps_rows(gpu: &Gpu) -> bool {
    gpu.architecture >= Architecture::Ampere
}

fn field_value(gpu: &Gpu, id: u32) -> Option<u32> {
    let (recoveries, errors) = match gpu.architecture {
        Architecture::Hopper => (162, 163),
        Architecture::Blackwell => (215, 219),
        _ => (59, 38),
    };
    match id {
        30 if !remaps_rows(gpu) => Some(gpu.retired_pages),
        144 if remaps_rows(gpu) => Some(gpu.remap_pending.into()),
        145 if remaps_rows(gpu) => Some(gpu.remap_failed.into()),
        230 if driver_is_at_least("570") => Some(gpu.recovery_action),
        _ if gpu.nvlinks > 0 && id == recoveries => Some(gpu.nvlink_recoveries),
        _ if gpu.nvlinks > 0 && id == errors => Some(gpu.nvlink_errors),
        _ => None,
    }
}

unsafe fn put<T>(out: *mut T, value: T) -> Outcome {
    unsafe { out.as_mut() }.map(|out| *out = value).ok_or(INVALID_ARGUMENT)
}

unsafe fn put_text(out: *mut c_char, room: c_uint, text: &str) -> Outcome {
    if text.len() >= room as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    unsafe { out.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
    Ok(())
}

/// The struct, if its first word names this size and version.
unsafe fn versioned<'a, T>(out: *mut T, version: usize) -> Outcome<&'a mut T> {
    let word = unsafe { out.cast::<u32>().as_ref() }.ok_or(INVALID_ARGUMENT)?;
    if *word as usize == size_of::<T>() | version << 24 {
        Ok(unsafe { &mut *out })
    } else {
        Err(VERSION_MISMATCH)
    }
}

macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> nvmlReturn_t {
            let call = || -> Outcome { unsafe { $body } };
            call().err().unwrap_or(0)
        })*

        const _: fn(&NvmlLib) = |declared| {
            fn same_signature<T, E>(_: &Result<T, E>, _: T) {}
            $(same_signature(&declared.$name, $name);)*
        };
    };
}

exports! {
    fn nvmlInit_v2() {
        let machine = load().ok_or(DRIVER_NOT_LOADED)?;
        act(machine.init)?;
        set_machine(Some(machine))
    }
    fn nvmlShutdown() { set_machine(None) }
    fn nvmlSystemGetDriverVersion(out: *mut c_char, room: c_uint) {
        put_text(out, room, &machine()?.driver)
    }
    // This form loads libcuda, which the agent's image lacks.
    fn nvmlSystemGetCudaDriverVersion_v2(_out: *mut c_int) { machine().and(Err(LIBRARY_NOT_FOUND)) }
    fn nvmlSystemGetCudaDriverVersion(out: *mut c_int) { put(out, 13_000) }
    fn nvmlDeviceGetCount_v2(out: *mut c_uint) {
        put(out, machine()?.gpus.len().try_into().map_err(|_| INVALID_ARGUMENT)?)
    }
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: *mut nvmlDevice_t) {
        let handle = std::ptr::without_provenance_mut(index as usize + 1);
        gpu(handle).and_then(|_| put(out, handle))
    }
    fn nvmlDeviceGetUUID(device: nvmlDevice_t, out: *mut c_char, room: c_uint) {
        put_text(out, room, &gpu(device)?.uuid)
    }
    fn nvmlDeviceGetSerial(device: nvmlDevice_t, out: *mut c_char, room: c_uint) {
        put_text(out, room, &gpu(device)?.serial)
    }
    fn nvmlDeviceGetName(device: nvmlDevice_t, out: *mut c_char, room: c_uint) {
        put_text(out, room, &gpu(device)?.name)
    }
    fn nvmlDeviceGetVbiosVersion(device: nvmlDevice_t, out: *mut c_char, room: c_uint) {
        put_text(out, room, &gpu(device)?.vbios)
    }
    fn nvmlDeviceGetGspFirmwareVersion(device: nvmlDevice_t, out: *mut c_char) {
        gpu(device).and_then(|_| put_text(out, 64, &machine()?.driver))
    }
    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, out: *mut nvmlPciInfo_t) {
        let (bus, mut info) = (gpu(device)?.bus, std::mem::zeroed::<nvmlPciInfo_t>());
        (info.bus, info.pciDeviceId) = (bus.into(), 0x2330_10de);
        put_text(info.busId.as_mut_ptr(), 32, &format!("00000000:{bus:02X}:00.0"))?;
        put(out, info)
    }
    fn nvmlDeviceGetArchitecture(device: nvmlDevice_t, out: *mut nvmlDeviceArchitecture_t) {
        put(out, gpu(device)?.architecture as u32)
    }
    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, out: *mut c_uint) { put(out, gpu(device)?.minor) }
    fn nvmlDeviceGetRetiredPagesPendingStatus(device: nvmlDevice_t, out: *mut nvmlEnableState_t) {
        put(out, gpu_with(device, |gpu| !remaps_rows(gpu))?.retirement_pending.into())
    }
    fn nvmlDeviceGetAddressingMode(device: nvmlDevice_t, out: *mut nvmlDeviceAddressingMode_t) {
        gpu(device).and_then(|_| versioned(out, 1)).map(|mode| mode.value = 1)
    }
    fn nvmlDeviceGetDisplayMode(device: nvmlDevice_t, out: *mut nvmlEnableState_t) {
        gpu(device).and_then(|_| put(out, 0))
    }
    fn nvmlDeviceGetDisplayActive(device: nvmlDevice_t, out: *mut nvmlEnableState_t) {
        gpu(device).and_then(|_| put(out, 0))
    }
    fn nvmlDeviceGetPersistenceMode(device: nvmlDevice_t, out: *mut nvmlEnableState_t) {
        gpu(device).and_then(|_| put(out, 1))
    }
    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: *mut c_uint, pending: *mut c_uint) {
        let mode = gpu(device)?.is_in_mig_mode.into();
        put(current, mode).and(put(pending, mode))
    }
    fn nvmlDeviceGetEccMode(
        device: nvmlDevice_t, current: *mut nvmlEnableState_t, pending: *mut nvmlEnableState_t
    ) {
        gpu(device).and_then(|_| put(current, 1).and(put(pending, 1)))
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, out: *mut nvmlMemory_v2_t) {
        let (gpu, memory) = (gpu(device)?, versioned(out, 2)?);
        memory.total = gpu.memory_mib << 20;
        memory.used = memory.total / 100 * u64::from(gpu.utilization);
        (memory.reserved, memory.free) = (0, memory.total - memory.used);
        Ok(())
    }
    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, out: *mut nvmlUtilization_t) {
        put(out, nvmlUtilization_t { gpu: gpu(device)?.utilization, memory: 0 })
    }
    fn nvmlDeviceGetTemperatureV(device: nvmlDevice_t, out: *mut nvmlTemperature_t) {
        gpu(device).and_then(|_| versioned(out, 1)).map(|read| read.temperature = 41)
    }
    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, out: *mut c_uint) {
        put(out, 70_000 + 6_000 * gpu(device)?.utilization)
    }
    fn nvmlDeviceGetCurrPcieLinkWidth(device: nvmlDevice_t, out: *mut c_uint) {
        put(out, gpu(device)?.pcie_width)
    }
    fn nvmlDeviceGetNvLinkState(device: nvmlDevice_t, link: c_uint, out: *mut nvmlEnableState_t) {
        let active = link < gpu(device)?.nvlinks;
        if link < 18 { put(out, active.into()) } else { Err(INVALID_ARGUMENT) }
    }
    fn nvmlDeviceGetCurrentClocksEventReasons(device: nvmlDevice_t, out: *mut c_ulonglong) {
        put(out, gpu(device)?.clock_events)
    }
    fn nvmlDeviceGetRemappedRows(
        device: nvmlDevice_t, corrected: *mut c_uint, uncorrected: *mut c_uint,
        pending: *mut c_uint, failed: *mut c_uint
    ) {
        let gpu = gpu_with(device, |gpu| remaps_rows(gpu) && !gpu.is_in_mig_mode)?;
        put(corrected, 0).and(put(uncorrected, gpu.remapped_rows))?;
        put(pending, gpu.remap_pending.into()).and(put(failed, gpu.remap_failed.into()))
    }
    fn nvmlDeviceGetTotalEccErrors(
        device: nvmlDevice_t, _kind: nvmlMemoryErrorType_t, counter: nvmlEccCounterType_t,
        out: *mut c_ulonglong
    ) {
        let gpu = gpu(device)?;
        put(out, if counter == 0 { gpu.volatile_ecc_errors } else { gpu.lifetime_ecc_errors })
    }
    fn nvmlDeviceGetSramEccErrorStatus(device: nvmlDevice_t, out: *mut nvmlEccSramErrorStatus_t) {
        versioned(out, 1)?.bThresholdExceeded = gpu(device)?.sram_over_threshold.into();
        Ok(())
    }
    fn nvmlDeviceGetGpuFabricInfoV(device: nvmlDevice_t, out: *mut nvmlGpuFabricInfoV_t) {
        let gpu = gpu_with(device, |gpu| gpu.architecture >= Architecture::Hopper)?;
        match versioned(out.cast::<nvmlGpuFabricInfo_v3_t>(), 3) {
            Ok(info) if driver_is_at_least("580") => {
                (info.state, info.status) = (gpu.fabric_state, gpu.fabric_status);
                (info.healthMask, info.healthSummary) = (gpu.fabric_mask, gpu.fabric_summary);
            }
            _ => {
                let info = versioned(out.cast::<nvmlGpuFabricInfo_v2_t>(), 2)?;
                (info.state, info.status) = (gpu.fabric_state, gpu.fabric_status);
                info.healthMask = gpu.fabric_mask;
            }
        }
        Ok(())
    }
    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, out: *mut nvmlFieldValue_t) {
        let (gpu, count) = (gpu(device)?, count.try_into().map_err(|_| INVALID_ARGUMENT)?);
        for field in std::slice::from_raw_parts_mut(out, count) {
            let value = field_value(&gpu, field.fieldId);
            field.nvmlReturn = value.map_or(NOT_SUPPORTED, |_| 0);
            field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = value.unwrap_or(0);
        }
        Ok(())
    }
}
