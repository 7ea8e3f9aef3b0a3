//! The NVLink fabric of a machine with NVSwitches.

use lattice_common::verdict::{Action, Check, GpuId};

use super::{Evidence, Finding};
use crate::gpu::{Fabric, Gpu};

const START_IT: &str =
    "Start nvidia-fabricmanager, at the driver's version; CUDA fails with error 802 until then.";
const COMPLETE: u8 = 3;
const UNHEALTHY: u8 = 2;
const LIMITED: u8 = 3;
/// Where each field of the health mask begins.
const DEGRADED_BANDWIDTH: u32 = 0;
const ROUTE_UNHEALTHY: u32 = 4;

/// Fabric Manager takes minutes to train the links, and until then nothing is known.
fn unless_starting(evidence: &Evidence<'_>, name: &str, expected: &str, actual: &str) -> Finding {
    if evidence.is_driver_starting() {
        Finding::unknown(name, expected, actual)
    } else {
        Finding::failed(name, expected, actual).needing(Action::Reboot)
    }
}

/// Before Hopper the GPUs have no state to report. Under MIG they use no NVLink.
pub(super) fn of_node(evidence: &Evidence<'_>) -> Option<Check> {
    let observation = evidence.observation;
    let is_needed = observation.gpus.iter().any(|gpu| gpu.mig_mode != Some(true));
    (is_needed && !observation.machine.as_ref()?.has_fabric_manager?).then(|| {
        let actual = "the node has NVSwitches, and Fabric Manager does not run";
        unless_starting(evidence, "fabric-manager", "running", actual).remedy(START_IT, "its start")
    })
}

pub(super) fn of_gpu(gpu: &Gpu, id: &GpuId, evidence: &Evidence<'_>) -> Option<Check> {
    let fabric = gpu.condition.fabric.unwrap_or_default();
    let pending = |actual| unless_starting(evidence, "fabric", "complete", actual);
    // The driver gives a state only where there are switches, on our bus or not.
    let finding = match (fabric.state, fabric.status) {
        // MIG suspends the registration.
        _ if gpu.mig_mode == Some(true) => return None,
        (0, _) => without_state(gpu, evidence)?,
        (COMPLETE, 0) => return health(fabric, id),
        (COMPLETE, status) => {
            let actual = format!("NVLink fabric registration failed with status {status}");
            Finding::failed("fabric", "complete", actual).needing(Action::Reboot)
        }
        (1, _) => pending("NVLink fabric registration has not started"),
        _ => pending("NVLink fabric registration is still in progress"),
    };
    Some(finding.on(id).remedy(START_IT, "the registration completing"))
}

fn without_state(gpu: &Gpu, evidence: &Evidence<'_>) -> Option<Finding> {
    let (observation, model) = (evidence.observation, gpu.model.as_deref().unwrap_or_default());
    let is_card = model.contains("PCIe") || model.contains("PCIE") || model.ends_with(" NVL");
    let predates_the_call =
        matches!(gpu.architecture.as_deref(), Some("Volta" | "Turing" | "Ampere" | "Ada Lovelace"));
    let unknown = |actual| Finding::unknown("fabric", "complete", actual).needing(Action::Inspect);
    if observation.bus().is_some_and(|bus| bus.nvswitches > 0) && !is_card && !predates_the_call {
        return Some(unknown("the node has NVSwitches, but the GPU reports no fabric state"));
    }
    let is_of_a_rack = model.contains("GB200") || model.contains("GB300");
    (is_of_a_rack && observation.gpus.len() > 1).then(|| {
        unknown("it reports no fabric state, so its NVLinks may reach no other tray").warning()
    })
}

fn health(fabric: Fabric, id: &GpuId) -> Option<Check> {
    let holds = |field: u32| (fabric.health_mask >> field) & 3 == 1;
    let is_unhealthy = fabric.health_summary == UNHEALTHY || holds(ROUTE_UNHEALTHY);
    let is_limited = fabric.health_summary == LIMITED || holds(DEGRADED_BANDWIDTH);
    let actual = if is_unhealthy {
        "its NVLink fabric is unhealthy"
    } else {
        "its NVLink fabric has less than its full bandwidth"
    };
    let finding = Finding::failed("fabric", "healthy", actual).on(id).warning_if(!is_unhealthy);
    let remedy =
        "See the fabric's health in `nvidia-smi -q`, and check the switch trays and their cables.";
    (is_unhealthy || is_limited)
        .then(|| finding.needing(Action::Inspect).remedy(remedy, "the fabric recovering"))
}
