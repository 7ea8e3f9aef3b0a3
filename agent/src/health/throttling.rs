//! A GPU that runs below its clocks. Idling and the power cap are normal.

use lattice_common::verdict::{Action, Check, GpuId};

use super::{Finding, baseline::KnownGpu};
use crate::gpu::Gpu;

const STATED_SLOWDOWNS: [(u64, &str); 2] = [(0x40, "thermal slowdown"), (0x80, "power brake")];
/// It also shows for a moment while the clocks change.
const SLOWDOWN: u64 = 0x8;
const SOFTWARE_THERMAL_SLOWDOWN: u64 = 0x20;
/// After so many probes in a row, a slowdown is no change of clocks.
pub(super) const LASTING: u8 = 4;

pub(super) fn is_slowed(gpu: &Gpu) -> bool {
    gpu.condition.clock_events.is_some_and(|events| events & SLOWDOWN != 0)
}

pub(super) fn finding(gpu: &Gpu, id: &GpuId, known: Option<&KnownGpu>) -> Option<Check> {
    let events = gpu.condition.clock_events?;
    let by_hardware = |cause| format!("the hardware throttles it ({cause})");
    let (actual, is_warning) = match STATED_SLOWDOWNS.iter().find(|(bit, _)| events & bit != 0) {
        Some((_, cause)) => (by_hardware(*cause), false),
        None if is_slowed(gpu) => {
            (by_hardware("slowdown"), known.is_none_or(|known| known.slowdowns < LASTING))
        }
        None if events & SOFTWARE_THERMAL_SLOWDOWN != 0 => {
            ("the driver throttles it for heat".to_owned(), true)
        }
        None => return None,
    };
    let finding =
        Finding::failed("throttling", "full clocks", actual).on(id).warning_if(is_warning);
    Some(
        finding
            .needing(Action::Inspect)
            .remedy("Check the node's cooling and power supply.", "the throttling ending"),
    )
}
