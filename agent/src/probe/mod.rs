//! Reading the node through a short-lived child process.
//!
//! A sick driver can block a caller for good, and a client that stays attached blocks GPU resets
//! and driver upgrades. So the agent never loads NVML. `child` does, and prints each finding as
//! soon as it has it; `runner` collects them until a deadline into an [`Observation`].

pub(crate) mod child;
mod observation;
mod runner;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use lattice_common::snapshot::Readings;
pub(crate) use observation::{Nvml, Observation};
pub(crate) use runner::Prober;
use serde::{Deserialize, Serialize};

use crate::{
    gpu::{Gpu, StartError, System},
    host::{
        Host, WantedReadings,
        driver::{Library, Module},
        pci::Bus,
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
    Machine(Machine),
    Readings(Readings),
    Library(Library),
    Started(Result<System, StartError>),
    Gpu(Box<Gpu>),
    Done(Part),
}

/// What health is judged by, apart from NVML and the kernel log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) uptime: Option<Duration>,
    pub(crate) bus: Option<Bus>,
    pub(crate) module: Module,
}
