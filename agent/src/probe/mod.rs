//! Reading the node through a short-lived child process.
//!
//! A sick driver can block a caller for good, and a client that stays attached blocks GPU resets
//! and driver upgrades. So the agent never loads NVML. `child` does, and prints each finding as
//! soon as it has it; `runner` collects them until a deadline into an [`Observation`].

pub(crate) mod child;
mod observation;
mod runner;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use lattice_common::{recipe::ReadingName, snapshot::Readings};
pub(crate) use observation::{Nvml, Observation};
pub(crate) use runner::Prober;
use serde::{Deserialize, Serialize};

use crate::{
    gpu::{Gpu, StartError, System},
    host::{
        Host,
        driver::{Library, Module},
        pci::Bus,
    },
};

/// Bounds the threads and the findings that a confused driver can make us start and report.
pub(crate) const MAX_GPUS: u32 = 128;

/// Which of the readings that are many, or risky to take, are needed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(crate) everything: bool,
    pub(crate) named: BTreeMap<String, BTreeSet<String>>,
}

impl Wanted {
    pub(crate) fn named<'a>(names: impl Iterator<Item = &'a ReadingName>) -> Self {
        let mut wanted = Self::default();
        for name in names {
            wanted.named.entry(name.section.clone()).or_default().insert(name.key.clone());
        }
        wanted
    }

    pub(crate) fn sections(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str)
    }

    pub(crate) fn keys(&self, section: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.named.get(section).into_iter().flatten().map(String::as_str)
    }
}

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
    wanted: Wanted,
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
