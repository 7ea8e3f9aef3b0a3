//! The best that this machine has been seen to have. Correct machines differ, but one that loses
//! something has a fault.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use lattice_common::duration::between;
use serde::{Deserialize, Serialize};

use super::{
    Inventory,
    counters::{Counters, Sampling},
    is_booting, links, rdma,
};
use crate::{
    gpu::Gpu,
    host::{
        infiniband::{Port, Ports},
        pci::Address,
        sensor::{Alarm, Part},
        storage::Mount,
    },
    probe::Observation,
};

/// The time of a sample is worth a write to the disk only this often.
const SAMPLE_TIME_SAVED: Duration = Duration::from_mins(10);
/// Updates of the system make these writable for a while.
const SYSTEM_FOLDERS: [&str; 7] = ["/boot", "/efi", "/etc", "/run", "/snap", "/sysroot", "/usr"];
const MOST_POD_VOLUMES: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Baseline {
    /// The firmware's UUID, since a disk's image can move to another machine.
    machine: Option<String>,
    /// By source: the last word that the hardware was changed on purpose.
    accepted: BTreeMap<String, String>,
    pub(super) gpus: Vec<KnownGpu>,
    /// By slot.
    pub(super) ports: BTreeMap<String, KnownPort>,
    /// The paths of file systems that have been writable.
    pub(super) writable: BTreeSet<String>,
    /// Fans that were in alarm when the hardware was accepted, as those of empty headers are.
    absent_fans: BTreeSet<String>,
    pub(super) this_boot: ThisBoot,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ThisBoot {
    id: String,
    sampled: Timestamp,
    pub(super) counters: Counters,
    has_unread_gpus: bool,
    /// The slots of the ports that it has had.
    ports: BTreeSet<String>,
    /// Block devices that only pods had mounted.
    pub(super) pod_volumes: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KnownGpu {
    pub(super) address: Address,
    pub(super) uuid: Option<String>,
    pub(super) serial: Option<String>,
    model: Option<String>,
    pub(super) pcie_width: Option<u32>,
    /// Of a card that narrows its link while idle: its width in this boot when it last worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) working_width: Option<u32>,
    pub(super) nvlinks: Option<u32>,
    pub(super) is_gone: bool,
    /// Probes in a row that have found it slowed for no stated cause.
    pub(super) slowdowns: u8,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct KnownPort {
    pub(super) name: String,
    pub(super) card: String,
    pub(super) was_up: bool,
    pub(super) rate: Option<u32>,
    pub(super) pcie_width: Option<u32>,
    pub(super) had_address: bool,
    pub(super) had_driver: bool,
}

impl KnownGpu {
    fn new(address: Address) -> Self {
        Self {
            address,
            uuid: None,
            serial: None,
            model: None,
            pcie_width: None,
            working_width: None,
            nvlinks: None,
            is_gone: false,
            slowdowns: 0,
        }
    }

    fn learn(&mut self, gpu: &Gpu, observation: &Observation) {
        if self.model.is_some() && gpu.model.is_some() && self.model != gpu.model {
            *self = Self::new(self.address);
        }
        self.uuid.clone_from(&gpu.uuid);
        self.serial.clone_from(&gpu.serial);
        self.model = gpu.model.clone().or(self.model.take());
        let width = gpu.link_width(observation.bus());
        self.pcie_width = self.pcie_width.max(width);
        let is_working = gpu.load.utilization_percent > Some(0);
        if gpu.narrows_while_idle() && (is_working || width == self.pcie_width) {
            self.working_width = width;
        }
        self.nvlinks = self.nvlinks.max(gpu.active_nvlinks);
        let is_slowed = super::throttling::is_slowed(gpu);
        self.slowdowns =
            if is_slowed { (self.slowdowns + 1).min(super::throttling::LASTING) } else { 0 };
    }
}

impl KnownPort {
    fn learn(&mut self, port: &Port) {
        self.name = port.name();
        self.card.clone_from(&port.card);
        self.had_driver = port.has_driver;
        self.pcie_width = self.pcie_width.max(port.link.width);
        if port.is_up == Some(true) {
            self.was_up = true;
            self.rate = self.rate.max(port.rate);
            self.had_address |= port.has_address == Some(true);
        }
    }
}

impl Baseline {
    /// For a state folder of an agent that kept none.
    pub(crate) fn from_inventory(inventory: &Inventory) -> Self {
        let known = |(address, uuid, serial): (_, &str, Option<&str>)| KnownGpu {
            uuid: Some(uuid.to_owned()),
            serial: serial.map(str::to_owned),
            ..KnownGpu::new(address)
        };
        Self { gpus: inventory.seen().map(known).collect(), ..Self::default() }
    }

    /// Forgets the past if `word` is new from this source. Returns whether it did.
    pub(crate) fn accept(&mut self, source: &str, word: &str) -> bool {
        let is_new =
            self.accepted.insert(source.to_owned(), word.to_owned()).as_deref() != Some(word);
        if is_new {
            self.forget();
        }
        is_new
    }

    pub(crate) fn accept_fans(&mut self, alarms: &[Alarm]) {
        let fans = alarms.iter().filter(|alarm| alarm.part == Part::Fan);
        self.absent_fans = fans.map(|alarm| alarm.lasting_name().to_owned()).collect();
    }

    pub(super) fn is_accepted(&self, alarm: &Alarm) -> bool {
        self.absent_fans.contains(alarm.lasting_name())
    }

    fn forget(&mut self) {
        let pod_volumes = std::mem::take(&mut self.this_boot.pod_volumes);
        let this_boot =
            ThisBoot { id: self.this_boot.id.clone(), pod_volumes, ..ThisBoot::default() };
        *self = Self { accepted: std::mem::take(&mut self.accepted), this_boot, ..Self::default() };
    }

    /// Of the NVLinks of the GPU at this address.
    pub(crate) fn forget_link_errors(&mut self, gpu: &str) {
        links::forget_errors(gpu, &mut self.this_boot.counters);
    }

    pub(crate) fn is_worth_saving_over(&self, saved: &Self) -> bool {
        let mut as_then = self.clone();
        as_then.this_boot.sampled = saved.this_boot.sampled;
        as_then != *saved
            || between(saved.this_boot.sampled, self.this_boot.sampled) >= SAMPLE_TIME_SAVED
    }

    pub(super) fn gpu(&self, address: Option<Address>) -> Option<&KnownGpu> {
        self.gpus.iter().find(|known| !known.is_gone && Some(known.address) == address)
    }

    /// Once for each probe.
    pub(crate) fn learn(&mut self, observation: &Observation, boot_id: &str, now: Timestamp) {
        let Some(machine) = &observation.machine else { return };
        if let Some(identity) = &machine.identity {
            if self.machine.as_ref().is_some_and(|known| known != identity) {
                self.forget();
            }
            self.machine = Some(identity.clone());
        }
        if self.this_boot.id != boot_id {
            self.this_boot = ThisBoot { id: boot_id.to_owned(), ..ThisBoot::default() };
            self.gpus.iter_mut().for_each(|known| known.working_width = None);
        }
        let since_last = between(std::mem::replace(&mut self.this_boot.sampled, now), now);
        let sampling = Sampling { now, since_last, is_booting: is_booting(observation) };
        self.learn_gpus(observation);
        // What was counted while NVML was not read, or while a new driver trained the links, has no rate.
        let was_unread =
            std::mem::replace(&mut self.this_boot.has_unread_gpus, observation.gpus.is_empty());
        let of_gpus = Sampling { is_booting: sampling.is_booting || was_unread, ..sampling };
        links::sample(observation, &mut self.this_boot.counters, of_gpus);
        if let Some(ports) = &observation.ports {
            self.learn_ports(ports);
            rdma::sample(ports, &mut self.this_boot.counters, sampling);
        }
        self.learn_mounts(&machine.mounts);
    }

    /// A firmware update or a hypervisor can renumber the bus, so a GPU is gone only if there are fewer.
    fn learn_gpus(&mut self, observation: &Observation) {
        let Some(bus) = observation.bus() else { return };
        let of_nvml = observation.gpus.iter().filter_map(|gpu| gpu.address);
        let present: BTreeSet<_> = bus.gpus.iter().map(|gpu| gpu.address).chain(of_nvml).collect();
        let read = |address| {
            observation.gpus.iter().find(|gpu| gpu.address == Some(address) && gpu.error.is_none())
        };
        let mut earlier = std::mem::take(&mut self.gpus);
        let mut take =
            |is_it: &dyn Fn(&KnownGpu) -> bool| earlier.extract_if(.., |known| is_it(known)).next();
        let by_uuid: Vec<_> = present
            .iter()
            .map(|address| {
                (*address, read(*address).and_then(|gpu| take(&|known| known.uuid == gpu.uuid)))
            })
            .collect();
        let by_address: Vec<_> = by_uuid
            .into_iter()
            .map(|(address, known)| {
                (address, known.or_else(|| take(&|known| known.address == address)))
            })
            .collect();
        for (address, known) in by_address {
            let known = known.or_else(|| take(&|_| true)).unwrap_or(KnownGpu::new(address));
            let mut known = KnownGpu { address, is_gone: false, ..known };
            if let Some(gpu) = read(address) {
                known.learn(gpu, observation);
            }
            self.gpus.push(known);
        }
        self.gpus.extend(earlier.into_iter().map(|known| KnownGpu { is_gone: true, ..known }));
    }

    fn learn_ports(&mut self, ports: &Ports) {
        self.this_boot
            .ports
            .extend(ports.all.iter().filter(|port| port.is_for_jobs).map(Port::slot));
        for port in &ports.all {
            let slot = port.slot();
            if !port.is_for_jobs {
                self.ports.remove(&slot);
                continue;
            }
            // It takes over from a port of that name that this boot has not had, as on a renumbered bus.
            let was_it = |other: &String, known: &mut KnownPort| {
                known.name == port.name() && !self.this_boot.ports.contains(other)
            };
            let known = self
                .ports
                .remove(&slot)
                .or_else(|| Some(self.ports.extract_if(.., was_it).next()?.1));
            self.ports.entry(slot).or_insert(known.unwrap_or_default()).learn(port);
        }
    }

    fn learn_mounts(&mut self, mounts: &[Mount]) {
        let (of_pods, own): (Vec<_>, Vec<_>) = mounts.iter().partition(|mount| mount.is_of_a_pod());
        let volumes = &mut self.this_boot.pod_volumes;
        let room = MOST_POD_VOLUMES.saturating_sub(volumes.len());
        volumes.extend(of_pods.iter().take(room).map(|mount| mount.device.clone()));
        volumes.retain(|device| !own.iter().any(|mount| mount.device == *device));

        let is_system = |path: &str| {
            SYSTEM_FOLDERS.iter().any(|folder| std::path::Path::new(path).starts_with(folder))
        };
        if !own.is_empty() {
            self.writable.retain(|path| own.iter().any(|mount| mount.path == *path));
        }
        // Of several mounts at one path, the last hides the others.
        let seen: BTreeMap<_, _> =
            own.iter().map(|mount| (&mount.path, mount.is_writable)).collect();
        let writable =
            seen.into_iter().filter(|(path, is_writable)| *is_writable && !is_system(path));
        self.writable.extend(writable.map(|(path, _)| path.clone()));
    }
}
