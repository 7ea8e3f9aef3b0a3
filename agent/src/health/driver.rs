//! Findings about the driver and NVML as a whole.

use lattice_common::{
    text::{counted, listed},
    verdict::{Action, Check},
};

use super::Finding;
use crate::{
    gpu::{Code, StartError},
    host::driver::Module,
    probe::{Nvml, Observation},
};

const READABLE: &str = "NVML answers";
pub(super) const NVML_ANSWERS: &str = "NVML answering again";
pub(super) const LOST_ACCESS: &str = "If nvidia-smi works on the host, this container has lost access to the \
    devices, as after a systemd reload: restart the agent's pod, and check that it is privileged.";

pub(super) fn findings(observation: &Observation) -> Vec<Check> {
    if let Nvml::NotAsked(reason) = &observation.nvml {
        let finding = Finding::unknown(
            "maintenance",
            "no maintenance",
            format!("GPU probes are paused for maintenance: {reason}"),
        );
        return vec![finding.remedy(
            "Wait for the GPU Operator, or the node's repair, to finish.",
            "the end of the maintenance, or its time limit",
        )];
    }
    [versions(observation), nvml(observation)].into_iter().flatten().collect()
}

fn versions(observation: &Observation) -> Option<Check> {
    let Some(machine) = &observation.machine else {
        let finding = Finding::unknown(
            "host",
            "the host can be read",
            "reading /proc and /sys did not finish",
        );
        return Some(finding.needing(Action::Inspect).remedy(
            "Look for hung tasks in the kernel log, and reboot the node.",
            "a complete read",
        ));
    };
    let (module, library) = (machine.module.version(), observation.library.version.as_deref());
    let numbers = |version: &str| version.split('.').map(str::parse::<u64>).collect::<Vec<_>>();
    let differ =
        module.zip(library).is_some_and(|(module, library)| numbers(module) != numbers(library));
    if differ || matches!(observation.nvml, Nvml::Failed(StartError::Code(Code::VERSION_MISMATCH)))
    {
        let [module, library] =
            [module, library].map(|version| version.unwrap_or("of unknown version"));
        let actual =
            format!("driver/library version mismatch: kernel module {module}, library {library}");
        let finding =
            Finding::failed("driver-mismatch", "module and library of one version", actual);
        return Some(finding.needing(Action::Reboot).remedy(
            "Reboot the node, or reload the nvidia kernel modules.",
            "the two versions agreeing",
        ));
    }
    let Module::Unreadable(why) = &machine.module else { return None };
    let finding = Finding::unknown("driver-version", "a kernel module version", why.clone());
    Some(
        finding
            .needing(Action::Inspect)
            .remedy("Check the driver's installation.", "a readable version"),
    )
}

fn nvml(observation: &Observation) -> Option<Check> {
    let bus = observation.machine.as_ref().and_then(|machine| machine.bus.as_ref());
    let on_bus = bus.map_or(0, |bus| bus.gpus.iter().filter(|gpu| !gpu.passed_through).count());
    let unknown = |actual: String, remedy| {
        Some(
            Finding::unknown("nvml", READABLE, actual)
                .needing(Action::Inspect)
                .remedy(remedy, NVML_ANSWERS),
        )
    };
    let install = "Install or load the NVIDIA driver. This is normal while a node boots or its driver is upgraded.";
    if let Some(how) = &observation.interrupted {
        return unknown(
            format!("the NVML probe {how}"),
            "The driver may be hung: check the kernel log, and reboot the node if it persists.",
        );
    }
    match &observation.nvml {
        Nvml::NotFound => {
            let (gpus, remedy) = match on_bus {
                0 => (
                    "no NVIDIA GPU is on the PCI bus".to_owned(),
                    "Run this on a GPU node, with --host-root if in a container.",
                ),
                count => (
                    format!("the PCI bus has {}", counted(count, "GPU")),
                    "Install the NVIDIA driver, or name its library with --nvml-lib.",
                ),
            };
            let tried = listed(observation.library.tried.iter().map(|path| path.display()), 40);
            let finding = Finding::unknown(
                "nvml",
                READABLE,
                format!("libnvidia-ml.so.1 was not found, and {gpus}"),
            );
            Some(
                finding
                    .needing(Action::Inspect)
                    .detail(format!("Tried {tried}"))
                    .remedy(remedy, "the driver appearing"),
            )
        }
        Nvml::Failed(StartError::Load(why)) => {
            unknown(format!("NVML cannot be loaded: {why}"), install)
        }
        Nvml::Failed(StartError::Code(code)) => match *code {
            Code::VERSION_MISMATCH => None,
            Code::DRIVER_NOT_LOADED | Code::LIBRARY_NOT_FOUND | Code::NOT_READY => {
                unknown(code.to_string(), install)
            }
            Code::NO_PERMISSION | Code::OPERATING_SYSTEM | Code::UNKNOWN => {
                unknown(code.to_string(), LOST_ACCESS)
            }
            _ if code.is_fault() || (*code == Code::GPU_NOT_FOUND && on_bus > 0) => {
                let finding = Finding::failed("nvml", READABLE, code.to_string());
                Some(finding.needing(Action::Reboot).remedy(
                    "Reboot the node. If it happens again, have the hardware inspected.",
                    NVML_ANSWERS,
                ))
            }
            _ => unknown(code.to_string(), "Run nvidia-smi on the host, and check the kernel log."),
        },
        Nvml::Started(system) if system.count == 0 && on_bus == 0 => unknown(
            "NVML lists no GPU".to_owned(),
            "Run this on a GPU node, with --host-root if in a container.",
        ),
        Nvml::Started(_) | Nvml::NotAsked(_) => None,
    }
}
