//! What one probe found, including what it did not get to.

use std::time::Duration;

use lattice_common::snapshot::{Readings, present, section};

use super::{Machine, Message, Part};
use crate::{
    gpu::{self, Gpu, StartError, System},
    host::{
        driver::Library,
        infiniband::{self, Ports},
        pci::Bus,
    },
};

#[derive(Debug, Clone, Default)]
pub(crate) enum Nvml {
    /// It was left alone, for this reason.
    NotAsked(String),
    #[default]
    NotFound,
    Failed(StartError),
    Started(System),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Observation {
    pub(crate) readings: Readings,
    /// `None` if even the host's files could not be read in time.
    pub(crate) machine: Option<Machine>,
    /// `None` if they could not be read in time.
    pub(crate) ports: Option<Ports>,
    pub(crate) library: Library,
    pub(crate) nvml: Nvml,
    /// In NVML's order. One that hung is missing.
    pub(crate) gpus: Vec<Gpu>,
    /// How the reading of NVML was cut short.
    pub(crate) interrupted: Option<String>,
}

impl Observation {
    pub(crate) fn bus(&self) -> Option<&Bus> {
        self.machine.as_ref()?.bus.as_ref()
    }

    pub(crate) fn uptime(&self) -> Option<Duration> {
        self.machine.as_ref()?.uptime
    }

    pub(super) fn absorb(&mut self, message: Message) {
        match message {
            Message::Machine(machine) => self.machine = Some(*machine),
            Message::Readings(readings) => self.readings.merge(readings),
            Message::Library(library) => self.library = library,
            Message::Started(Ok(system)) => self.nvml = Nvml::Started(system),
            Message::Started(Err(error)) => self.nvml = Nvml::Failed(error),
            Message::Gpu(gpu) => self.gpus.push(*gpu),
            Message::Ports(ports) => {
                self.readings.insert(section::INFINIBAND, infiniband::readings(&ports));
                self.ports = Some(ports);
            }
            Message::Alarms(..) | Message::Done(_) => {}
        }
    }

    pub(super) fn lacks(&mut self, part: Part, why: &str) {
        let gaps: &[&str] = match part {
            Part::Files => &["OS", section::GPU_HARDWARE, section::INFINIBAND],
            Part::Sysctls => &[section::OS_SYSCTL],
            Part::Units => &["SystemD"],
            Part::Hwmon => &[],
            Part::Nvml => {
                self.interrupted = Some(why.to_owned());
                &[]
            }
        };
        for gap in gaps {
            self.readings.insert_gap(gap, format!("the probe {why}"));
        }
    }

    /// Adds the readings that come from several messages.
    pub(super) fn complete(mut self) -> Self {
        self.gpus.sort_by_key(|gpu| gpu.index);
        let machine = self.machine.as_ref();
        match &self.nvml {
            Nvml::Started(system) => {
                let smi = gpu::readings::smi(
                    system,
                    &self.gpus,
                    machine.and_then(|machine| machine.bus.as_ref()),
                );
                if smi.get("gpu-count").is_none() {
                    self.readings.insert_gap(section::GPU_SMI, "a GPU could not be read");
                }
                self.readings.insert(section::GPU_SMI, smi);
            }
            Nvml::NotAsked(why) => self
                .readings
                .insert_gap(section::GPU_SMI, format!("NVML is left alone during {why}")),
            Nvml::NotFound | Nvml::Failed(_) => {
                self.readings.insert_gap(section::GPU_SMI, "NVML could not be read");
            }
        }
        let module = machine.and_then(|machine| machine.module.version()).map(str::to_owned);
        let versions = present([
            ("module-version", module),
            ("library-version", self.library.version.clone()),
        ]);
        self.readings.insert(section::GPU_DRIVER, versions);
        self
    }
}
