//! Findings about one GPU.

use lattice_common::verdict::{Action, Check, GpuId};

use super::{
    BY_RETURN, Evidence, Finding,
    driver::{LOST_ACCESS, NVML_ANSWERS},
    fabric,
    inventory::{ExpectedGpu, Presence},
    links, throttling,
};
use crate::{
    class::Class,
    gpu::{Code, Gpu},
    kernel_log::recovery_action,
};

/// From so many, NVIDIA takes a GPU back.
const MOST_RETIRED_PAGES: u64 = 60;
const BY_RESET: &str = "a GPU reset or a reboot";

pub(super) fn findings(member: &ExpectedGpu<'_>, evidence: &Evidence<'_>) -> Vec<Check> {
    let (id, answers) = (&member.id, "the GPU answers");
    let failed = |name, actual: String| Finding::failed(name, answers, actual).on(id);
    let unknown = |actual: String| {
        Finding::unknown("gpu-unreadable", answers, actual).on(id).needing(Action::Inspect)
    };
    vec![match member.presence {
        Presence::Unasked => return Vec::new(),
        Presence::Read(gpu) => {
            let mut found = memory(gpu, id);
            found.extend(recovery(gpu, id));
            found.extend(throttling::finding(gpu, id, evidence.baseline.gpu(gpu.address)));
            found.extend(fabric::of_gpu(gpu, id, evidence));
            found.extend(links::of_gpu(gpu, id, evidence));
            return found;
        }
        Presence::Failing(code @ Code::GPU_IS_LOST) => {
            failed("gpu-lost", code.to_string()).calling_for(Class::Reboot, "a reboot")
        }
        Presence::Failing(code @ Code::RESET_REQUIRED) => {
            failed("reset-required", code.to_string()).calling_for(Class::Reset, BY_RESET)
        }
        Presence::Failing(code) if code.needs_inspection() => {
            failed("hardware", code.to_string()).calling_for(Class::Drain, "the error ending")
        }
        Presence::Failing(code) => unknown(code.to_string()).remedy(LOST_ACCESS, NVML_ANSWERS),
        Presence::Silent => unknown("it gave no answer".to_owned())
            .remedy("Check the kernel log, and reboot the node if it persists.", NVML_ANSWERS),
        Presence::Gone => {
            failed("gpu-missing", "it is gone from the PCI bus since an earlier boot".to_owned())
                .needing(Action::Inspect)
                .remedy("Reseat or replace the GPU.", BY_RETURN)
        }
        Presence::Missing { lost } => {
            let actual = if lost {
                "NVML no longer lists it"
            } else {
                "it is on the PCI bus, but NVML does not list it"
            };
            let remedy = "Reboot the node. If it stays missing, reseat or replace the GPU.";
            failed("gpu-missing", actual.to_owned())
                .fatal_if(lost)
                .needing(Action::Reboot)
                .remedy(remedy, "NVML listing it again")
        }
    }]
}

/// Counts of errors that were repaired are no fault.
fn memory(gpu: &Gpu, id: &GpuId) -> Vec<Check> {
    let condition = &gpu.condition;
    let failed = |name, actual: &str| Finding::failed(name, "sound memory", actual).on(id);
    let replace = |name, actual| {
        failed(name, actual)
            .needing(Action::Replace)
            .remedy("Replace the GPU.", "replacing the GPU")
    };
    let reset = |name, actual| {
        failed(name, actual)
            .warning()
            .needing(Action::Reset)
            .remedy("Reset the GPU when it is idle.", BY_RESET)
    };
    let holds = |flag: Option<bool>| flag == Some(true);
    [
        holds(condition.remap_failed).then(|| replace("row-remap", "a row remap failed")),
        holds(condition.sram_over_threshold).then(|| {
            replace("ecc-sram", "uncorrectable SRAM ECC errors are over NVIDIA's threshold")
        }),
        (condition.retired_pages >= Some(MOST_RETIRED_PAGES))
            .then(|| replace("retired-pages", "it has retired too many pages of its memory")),
        holds(condition.retirement_pending)
            .then(|| reset("repair-pending", "a page retirement is pending")),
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
    (action != Class::Ignore)
        .then(|| finding.on(id).calling_for(action, "the driver withdrawing its request"))
}
