//! Findings about one GPU.

use std::time::Duration;

use lattice_common::verdict::{Check, GpuId};

use super::{
    Finding,
    driver::{LOST_ACCESS, NVML_ANSWERS},
    inventory::{ExpectedGpu, Presence},
};
use crate::{
    gpu::{Code, Fabric, Gpu},
    kernel_log::{Action, recovery_action},
    probe::Observation,
};

/// Fabric Manager needs some minutes to train the links after a boot.
const FABRIC_GRACE: Duration = Duration::from_mins(10);
const HARDWARE_SLOWDOWNS: [(u64, &str); 3] =
    [(0x40, "thermal slowdown"), (0x80, "power brake"), (0x8, "slowdown")];
const SOFTWARE_THERMAL_SLOWDOWN: u64 = 0x20;
const BY_RESET: &str = "a GPU reset or a reboot";

pub(super) fn findings(member: &ExpectedGpu<'_>, observation: &Observation) -> Vec<Check> {
    let (id, answers) = (&member.id, "the GPU answers");
    let failed = |name, actual: String| Finding::failed(name, answers, actual).on(id);
    let unknown = |actual: String| Finding::unknown("gpu-unreadable", answers, actual).on(id);
    vec![match member.presence {
        Presence::Unasked => return Vec::new(),
        Presence::Read(gpu) => {
            let mut found = memory(gpu, id);
            found.extend(
                [recovery(gpu, id), throttling(gpu, id), fabric(gpu, id, observation)]
                    .into_iter()
                    .flatten(),
            );
            return found;
        }
        Presence::Failing(code @ Code::GPU_IS_LOST) => {
            failed("gpu-lost", code.to_string()).calling_for(Action::Reboot, "a reboot")
        }
        Presence::Failing(code @ Code::RESET_REQUIRED) => {
            failed("reset-required", code.to_string()).calling_for(Action::Reset, BY_RESET)
        }
        Presence::Failing(code) if code.needs_inspection() => {
            failed("hardware", code.to_string()).calling_for(Action::Drain, "the error ending")
        }
        Presence::Failing(code) => unknown(code.to_string()).remedy(LOST_ACCESS, NVML_ANSWERS),
        Presence::Silent => unknown("it gave no answer".to_owned())
            .remedy("Check the kernel log, and reboot the node if it persists.", NVML_ANSWERS),
        Presence::Missing { lost } => {
            let actual = if lost {
                "NVML no longer lists it"
            } else {
                "it is on the PCI bus, but NVML does not list it"
            };
            let remedy = "Reboot the node. If it stays missing, reseat or replace the GPU.";
            failed("gpu-missing", actual.to_owned())
                .fatal_if(lost)
                .remedy(remedy, "NVML listing it again")
        }
    }]
}

/// Counts of errors that were repaired are no fault.
fn memory(gpu: &Gpu, id: &GpuId) -> Vec<Check> {
    let condition = &gpu.condition;
    let failed = |name, actual: &str| Finding::failed(name, "sound memory", actual).on(id);
    let replace =
        |name, actual| failed(name, actual).remedy("Replace the GPU.", "replacing the GPU");
    let reset = |name, actual| {
        failed(name, actual).warning().remedy("Reset the GPU when it is idle.", BY_RESET)
    };
    let holds = |flag: Option<bool>| flag == Some(true);
    [
        holds(condition.remap_failed).then(|| replace("row-remap", "a row remap failed")),
        holds(condition.sram_over_threshold).then(|| {
            replace("ecc-sram", "uncorrectable SRAM ECC errors are over NVIDIA's threshold")
        }),
        holds(condition.remap_pending)
            .then(|| reset("row-remap-pending", "a row remap is pending")),
        holds(condition.repair_pending)
            .then(|| reset("repair-pending", "a channel or TPC repair is pending")),
        (condition.uncorrected_ecc_errors > Some(0))
            .then(|| reset("ecc", "it has had uncorrectable ECC errors since the driver loaded")),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn recovery(gpu: &Gpu, id: &GpuId) -> Option<Check> {
    let (asked, action) = recovery_action(gpu.condition.recovery_action?);
    let finding =
        Finding::failed("recovery-action", "none", format!("the driver asks for {asked}"));
    (action != Action::Ignore)
        .then(|| finding.on(id).calling_for(action, "the driver withdrawing its request"))
}

/// Idling and the power cap are normal.
fn throttling(gpu: &Gpu, id: &GpuId) -> Option<Check> {
    let events = gpu.condition.clock_events?;
    let failed = |actual: String| Finding::failed("throttling", "full clocks", actual).on(id);
    let finding = match HARDWARE_SLOWDOWNS.iter().find(|(bit, _)| events & bit != 0) {
        Some((_, cause)) => failed(format!("the hardware throttles it ({cause})")),
        None if events & SOFTWARE_THERMAL_SLOWDOWN != 0 => {
            failed("the driver throttles it for heat".to_owned()).warning()
        }
        None => return None,
    };
    Some(finding.remedy("Check the node's cooling and power supply.", "the throttling ending"))
}

fn fabric(gpu: &Gpu, id: &GpuId, observation: &Observation) -> Option<Check> {
    let machine = observation.machine.as_ref()?;
    let Fabric { state, status } = gpu.condition.fabric.unwrap_or(Fabric { state: 0, status: 0 });
    let model = gpu.model.as_deref().unwrap_or_default();
    let is_card = model.contains("PCIe") || model.contains("PCIE") || model.ends_with(" NVL");
    let predates_the_call =
        matches!(gpu.architecture.as_deref(), Some("Volta" | "Turing" | "Ampere" | "Ada Lovelace"));
    // Blackwell's switches are not on the PCI bus, and a GPU that is registering has some too.
    let hidden_switches =
        state == 2 || (state > 0 && (model.contains("B200") || model.contains("B300")));
    let has_switches =
        machine.bus.as_ref().is_some_and(|bus| bus.nvswitches > 0) || hidden_switches;
    let actual = match (state, status) {
        _ if is_card || predates_the_call || !has_switches => return None,
        (3, 0) => return None,
        (3, _) => format!("NVLink fabric registration failed with status {status}"),
        (2, _) => "NVLink fabric registration is still in progress".to_owned(),
        (1, _) => "NVLink fabric registration has not started".to_owned(),
        _ => "the node has NVSwitches, but the GPU reports no fabric state".to_owned(),
    };
    let is_booting = state != 3 && machine.uptime.is_some_and(|uptime| uptime < FABRIC_GRACE);
    let finding = if is_booting || state == 0 {
        Finding::unknown("fabric", "complete", actual)
    } else {
        Finding::failed("fabric", "complete", actual)
    };
    let remedy = "Start nvidia-fabricmanager, at the driver's version; CUDA fails with error 802 until then.";
    Some(finding.on(id).remedy(remedy, "the registration completing"))
}
