//! A GPU's NVLinks and any device's PCIe link, against what they have been.

use std::time::Duration;

use lattice_common::verdict::{Action, Check, GpuId};

use super::{
    BY_RETURN, Evidence, Finding,
    counters::{self, ANY_RISE, Counters, Limit, Sampling},
};
use crate::{gpu::Gpu, host::pci::Link, probe::Observation};

const RECOVERIES: &str = "nvlink recoveries";
const ERRORS: &str = "nvlink errors";
const FATAL_PCIE_ERRORS: &str = "fatal pcie errors";
/// A link repeats a damaged packet, so a few cost nothing.
const ERROR_LIMIT: Limit = Limit(100, Duration::from_mins(1));

pub(super) fn sample(observation: &Observation, counters: &mut Counters, at: Sampling) {
    for gpu in &observation.gpus {
        let Some(device) = gpu.address.map(String::from) else { continue };
        let of_links = [
            (RECOVERIES, gpu.condition.nvlink_recoveries, ANY_RISE),
            (ERRORS, gpu.condition.nvlink_errors, ERROR_LIMIT),
        ];
        for (name, value, limit) in of_links {
            value.inspect(|value| counters.sample(&device, name, *value, limit, at));
        }
        if let Some(link) = observation.bus().and_then(|bus| bus.link_of(gpu.address)) {
            sample_pcie(&device, link, counters, at);
        }
    }
}

pub(super) fn forget_errors(gpu: &str, counters: &mut Counters) {
    counters.forget(gpu, RECOVERIES);
    counters.forget(gpu, ERRORS);
}

pub(super) fn sample_pcie(device: &str, link: Link, counters: &mut Counters, at: Sampling) {
    if let Some(errors) = link.fatal_errors {
        counters.sample(device, FATAL_PCIE_ERRORS, errors, ANY_RISE, at);
    }
}

/// `subject` names the device in a sentence, and `about` in the finding.
pub(super) fn pcie(
    evidence: &Evidence<'_>,
    counted_as: &str,
    subject: &str,
    widths: Option<(u32, u32)>,
    about: impl Fn(Finding) -> Finding,
) -> impl Iterator<Item = Check> {
    let narrowed = widths.filter(|(now, best)| (1..*best).contains(now)).map(|(now, best)| {
        let actual = format!("{subject} PCIe link has narrowed from x{best} to x{now}");
        about(Finding::failed("pcie-width", &format!("x{best}"), actual))
            .needing(Action::Reboot)
            .remedy("Reboot the node, which trains the link again. If it stays narrow, reseat the card and its riser.", BY_RETURN)
    });
    let failing = evidence.is_rising(counted_as, FATAL_PCIE_ERRORS).then(|| {
        about(Finding::failed(
            "pcie-error",
            "no fatal PCIe error",
            format!("{subject} PCIe link has had a fatal error"),
        ))
        .needing(Action::Reboot)
        .remedy(
            "Reboot the node. If it happens again, reseat the card and its riser.",
            counters::CLEARED_BY,
        )
    });
    narrowed.into_iter().chain(failing)
}

pub(super) fn of_gpu(gpu: &Gpu, id: &GpuId, evidence: &Evidence<'_>) -> Vec<Check> {
    let known = evidence.baseline.gpu(gpu.address);
    let bus = evidence.observation.bus();
    let width = if gpu.narrows_while_idle() {
        known.and_then(|known| known.working_width)
    } else {
        gpu.link_width(bus)
    };
    let widths = width.zip(known.and_then(|known| known.pcie_width));
    let mut found: Vec<_> =
        pcie(evidence, &id.address, "its", widths, |finding| finding.on(id)).collect();
    let remedy = "Reset the GPU, or reboot the node. If it happens again, have the board or the bridge inspected.";

    // MIG turns them off, and with no switch between them, those of its peers too.
    let may_lack_peers = bus.is_some_and(|bus| {
        bus.nvswitches == 0
            && (bus.gpus.iter().any(|other| other.passed_through)
                || evidence.observation.gpus.iter().any(|other| other.mig_mode == Some(true)))
    });
    let counts = gpu
        .active_nvlinks
        .zip(known.and_then(|known| known.nvlinks))
        .filter(|_| gpu.mig_mode != Some(true) && !may_lack_peers);
    if let Some((now, best)) = counts.filter(|(now, best)| now < best) {
        let (expected, actual) =
            (format!("{best} NVLinks"), format!("only {now} of its {best} NVLinks are up"));
        let finding = if evidence.is_driver_starting() {
            Finding::unknown("nvlink-down", &expected, actual)
        } else {
            Finding::failed("nvlink-down", &expected, actual).needing(Action::Reset)
        };
        found.push(finding.on(id).remedy(remedy, BY_RETURN));
    }
    let causes = [
        (RECOVERIES, "an NVLink has gone down and been trained again"),
        (ERRORS, "its NVLinks count errors"),
    ];
    if let Some((_, actual)) =
        causes.into_iter().find(|(name, _)| evidence.is_rising(&id.address, name))
    {
        let finding = Finding::failed("nvlink-errors", "sound links", actual).on(id);
        found.push(finding.needing(Action::Reset).remedy(remedy, counters::CLEARED_BY));
    }
    found
}
