//! The model cache across the fleet: the `list` of versions that agents keep, by the workloads'
//! `demand`; the `slots` in which they download, the `seeds` that do so for their peers, and their `progress`.

pub(crate) mod demand;
pub(crate) mod list;
pub(crate) mod progress;
pub(crate) mod seeds;
pub(crate) mod slots;

use std::collections::BTreeMap;

use lattice_common::api::{FleetModel, ModelCommit};

/// What workloads are compiled with, and what the LatticeCluster's status says.
#[derive(Default)]
pub(crate) struct ModelVersions {
    /// By a model's name.
    pub(crate) current: BTreeMap<String, String>,
    /// By version.
    pub(crate) commits: BTreeMap<String, ModelCommit>,
    /// Listed models that have no version, and why.
    pub(crate) unpinned: BTreeMap<String, String>,
    pub(crate) progress: Vec<FleetModel>,
}
