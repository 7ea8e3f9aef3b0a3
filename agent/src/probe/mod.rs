//! Reading the node through a short-lived child process.
//!
//! A sick driver can block a caller for good, and a client that stays attached blocks GPU resets
//! and driver upgrades. So the agent never loads NVML. `child` does, and prints each finding as
//! soon as it has it; `runner` collects them until a deadline into an [`Observation`].
//! `sensors` can be slow, and so are read at a pace of their own.

pub(crate) mod child;
mod observation;
mod runner;
mod sensors;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use lattice_common::snapshot::Readings;
pub(crate) use observation::{Nvml, Observation};
pub(crate) use runner::Prober;
pub(crate) use sensors::Sensors;
use serde::{Deserialize, Serialize};

use crate::{
    gpu::{Gpu, StartError, System},
    host::{
        Host, WantedReadings,
        driver::{Library, Module},
        infiniband::Ports,
        pci::Bus,
        sensor::Alarm,
        storage::Mount,
    },
};

/// Bounds the threads and the findings that a confused driver can make us start and report.
pub(crate) const MAX_GPUS: u32 = 128;

/// The parts of a probe. Each runs on its own thread, so that one that hangs costs no other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Part {
    Files,
    Sysctls,
    Units,
    Nvml,
    Hwmon,
}

#[derive(Debug, Serialize, Deserialize)]
struct Request {
    host: Host,
    library: Option<PathBuf>,
    wanted: WantedReadings,
    parts: BTreeSet<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Message {
    Machine(Box<Machine>),
    Readings(Readings),
    Library(Library),
    Started(Result<System, StartError>),
    Gpu(Box<Gpu>),
    Ports(Ports),
    /// With their chip.
    Alarms(String, Vec<Alarm>),
    Done(Part),
}

/// What health is judged by, apart from NVML and the kernel log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) uptime: Option<Duration>,
    pub(crate) bus: Option<Bus>,
    pub(crate) module: Module,
    /// The firmware's UUID for the machine.
    pub(crate) identity: Option<String>,
    /// Asked only where the GPUs cannot say.
    pub(crate) has_fabric_manager: Option<bool>,
    pub(crate) damaged_memory: Vec<String>,
    pub(crate) dead_drives: Vec<String>,
    pub(crate) local_drives: Vec<String>,
    pub(crate) mounts: Vec<Mount>,
}
