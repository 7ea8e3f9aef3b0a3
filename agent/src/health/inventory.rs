//! Which GPUs the node should have, and which of them NVML accounted for.

use std::collections::{BTreeMap, BTreeSet};

use lattice_common::{api::GpuReport, verdict::GpuId};
use serde::{Deserialize, Serialize};

use super::{Evidence, GpuState};
use crate::{
    gpu::{Code, Gpu},
    host::pci::Address,
    probe::{Nvml, Observation},
};

/// The GPU last seen in each slot, so that one that is lost can still be named.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inventory(BTreeMap<Address, KnownGpu>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KnownGpu {
    uuid: String,
    serial: Option<String>,
    seen_this_boot: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    minor: Option<u32>,
}

impl Inventory {
    pub(crate) fn learn(&mut self, observation: &Observation) {
        for gpu in observation.gpus.iter().filter(|gpu| gpu.error.is_none()) {
            if let (Some(address), Some(uuid)) = (gpu.address, gpu.uuid.clone()) {
                self.0.insert(
                    address,
                    KnownGpu {
                        uuid,
                        serial: gpu.serial.clone(),
                        seen_this_boot: true,
                        minor: gpu.minor,
                    },
                );
            }
        }
    }

    pub(crate) fn minor(&self, uuid: &str) -> Option<u32> {
        self.0.values().find(|known| known.uuid == uuid && known.seen_this_boot)?.minor
    }

    /// The address, UUID and serial of each GPU of this boot.
    pub(super) fn seen(&self) -> impl Iterator<Item = (Address, &str, Option<&str>)> {
        let seen = self.0.iter().filter(|(_, known)| known.seen_this_boot);
        seen.map(|(address, known)| (*address, known.uuid.as_str(), known.serial.as_deref()))
    }

    /// A GPU may be taken out while the machine is off, so only the names are kept.
    pub(crate) fn reboot(&mut self) {
        self.0.values_mut().for_each(|known| known.seen_this_boot = false);
    }
}

pub(super) struct ExpectedGpu<'a> {
    pub(super) address: Option<Address>,
    pub(super) id: GpuId,
    pub(super) presence: Presence<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Presence<'a> {
    Read(&'a Gpu),
    Failing(Code),
    /// NVML counts it, and never answered about it.
    Silent,
    /// NVML does not count it. It is `lost` if it did earlier in this boot.
    Missing {
        lost: bool,
    },
    /// The machine had it in an earlier boot, and it is no longer on the bus.
    Gone,
    /// NVML as a whole was not read.
    Unasked,
}

pub(super) fn match_gpus<'a>(evidence: &Evidence<'a>) -> Vec<ExpectedGpu<'a>> {
    let mut members = of_this_boot(evidence);
    for gone in evidence.baseline.gpus.iter().filter(|gpu| gpu.is_gone) {
        let is_it = |member: &ExpectedGpu<'_>| {
            member.address == Some(gone.address) && !matches!(member.presence, Presence::Read(_))
        };
        if !members.iter().any(is_it) {
            let id = GpuId {
                address: gone.address.into(),
                uuid: gone.uuid.clone(),
                serial: gone.serial.clone(),
            };
            members.push(ExpectedGpu { address: None, id, presence: Presence::Gone });
        }
    }
    members
}

fn of_this_boot<'a>(evidence: &Evidence<'a>) -> Vec<ExpectedGpu<'a>> {
    let Evidence { observation, inventory, fault_log, .. } = *evidence;
    let member = |address: Option<Address>, gpu: Option<&Gpu>, presence| {
        let known = address.and_then(|address| inventory.0.get(&address));
        let logged = address.and_then(|address| fault_log.uuids.get(&address));
        let id = GpuId {
            address: address
                .map_or_else(|| format!("#{}", gpu.map_or(0, |gpu| gpu.index)), String::from),
            uuid: gpu
                .and_then(|gpu| gpu.uuid.as_ref())
                .or(logged)
                .or(known.map(|known| &known.uuid))
                .cloned(),
            serial: gpu.and_then(|gpu| gpu.serial.clone()).or_else(|| known?.serial.clone()),
        };
        ExpectedGpu { address, id, presence }
    };
    let expected = expected_addresses(observation, inventory);
    let Nvml::Started(system) = &observation.nvml else {
        return expected
            .into_iter()
            .map(|address| member(Some(address), None, Presence::Unasked))
            .collect();
    };
    let identified: BTreeSet<_> = observation.gpus.iter().filter_map(|gpu| gpu.address).collect();
    let mut unaccounted = expected.difference(&identified).copied();
    let mut members = Vec::new();
    for index in 0..system.count.min(crate::probe::MAX_GPUS) {
        let silent = Gpu { index, ..Gpu::default() };
        let read = observation.gpus.iter().find(|gpu| gpu.index == index);
        let presence = read.map_or(Presence::Silent, |gpu| {
            gpu.error.map_or(Presence::Read(gpu), Presence::Failing)
        });
        // NVML counts in bus order, so a GPU that cannot give its address takes the next one left.
        let address = read.and_then(|gpu| gpu.address).or_else(|| unaccounted.next());
        members.push(member(address, read.or(Some(&silent)), presence));
    }
    for address in unaccounted.take(expected.len().saturating_sub(members.len())) {
        let lost = inventory.0.get(&address).is_some_and(|known| known.seen_this_boot);
        members.push(member(Some(address), None, Presence::Missing { lost }));
    }
    members.sort_by_key(|member| member.address);
    members
}

fn expected_addresses(observation: &Observation, inventory: &Inventory) -> BTreeSet<Address> {
    let mut expected: BTreeSet<_> = inventory.seen().map(|(address, ..)| address).collect();
    for gpu in observation.machine.iter().flat_map(|machine| &machine.bus).flat_map(|bus| &bus.gpus)
    {
        if gpu.passed_through {
            expected.remove(&gpu.address);
        } else {
            expected.insert(gpu.address);
        }
    }
    expected
}

impl ExpectedGpu<'_> {
    /// Whether it answers, and the driver asks for nothing to be done to it.
    pub(super) fn needs_no_recovery(&self) -> bool {
        matches!(self.presence, Presence::Read(gpu) if gpu.condition.recovery_action == Some(0))
    }

    pub(super) fn state(&self) -> GpuState {
        let read = if let Presence::Read(gpu) = self.presence { Some(gpu) } else { None };
        GpuState {
            report: GpuReport {
                id: self.id.clone(),
                model: read.and_then(|gpu| gpu.model.clone()),
                memory_mib: read.and_then(|gpu| gpu.memory_bytes).map(|bytes| bytes >> 20),
                healthy: read.is_some(),
            },
            load: read.map(|gpu| gpu.load.clone()).unwrap_or_default(),
        }
    }
}
