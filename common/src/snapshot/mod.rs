//! Readings of a node and its cluster, and AICR's `Snapshot` document that carries them.

mod compare;
mod format;
pub mod kubernetes;
mod pool;
pub mod secrets;

use std::collections::BTreeMap;

pub use compare::{Change, ChangeKind, Comparison, compare, differs_between_nodes};
pub use pool::SectionPool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The sections, `Type.subtype`, that we read or treat specially.
pub mod section {
    /// Whether agents report a section, or a reading in it, only when a recipe asks for it.
    pub fn is_on_demand(name: &str) -> bool {
        [OS_SYSCTL, OS_KMOD_PARAM, "SystemD."].iter().any(|start| name.starts_with(start))
    }
    pub const OS_GRUB: &str = "OS.grub";
    pub const OS_KMOD: &str = "OS.kmod";
    pub const OS_KMOD_PARAM: &str = "OS.kmod-param";
    pub const OS_RELEASE: &str = "OS.release";
    pub const OS_SYSCTL: &str = "OS.sysctl";
    pub const GPU_SMI: &str = "GPU.smi";
    pub const GPU_DRIVER: &str = "GPU.driver";
    pub const GPU_HARDWARE: &str = "GPU.hardware";
    pub const INFINIBAND: &str = "NetworkTopology.infiniband";
    pub const K8S_SERVER: &str = "K8s.server";
    pub const K8S_NODE: &str = "K8s.node";
    pub(crate) const K8S_IMAGE: &str = "K8s.image";
    pub(crate) const K8S_POLICY: &str = "K8s.policy";
    pub(crate) const NODE_SUMMARY: &str = "NodeTopology.summary";
    pub(crate) const NODE_LABELS: &str = "NodeTopology.label";
    pub(crate) const NODE_TAINTS: &str = "NodeTopology.taint";
}

pub type Values = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub metadata: Values,
    pub readings: Readings,
}

/// Sections by `Type.subtype`. Every reading is text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Readings {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Section>")]
    sections: BTreeMap<String, pool::Shared>,
    /// Why a section, or a whole type, could not be read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    gaps: Values,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Hash)]
pub struct Section {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub data: Values,
    /// One for each GPU or port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Hash)]
pub struct Item {
    /// Which one it is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub context: Values,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub data: Values,
}

impl Readings {
    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        self.section(section)?.get(key)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        Some(&self.sections.get(name)?.0)
    }

    pub fn sections(&self) -> impl Iterator<Item = (&str, &Section)> {
        self.sections.iter().map(|(name, section)| (name.as_str(), &*section.0))
    }

    pub fn insert(&mut self, name: &str, section: impl Into<Section>) {
        self.sections.insert(name.to_owned(), section.into().into());
    }

    /// Records why `name`, a section or a type, is missing or incomplete.
    pub fn insert_gap(&mut self, name: &str, why: impl Into<String>) {
        self.gaps.insert(name.to_owned(), why.into());
    }

    pub fn gap(&self, section: &str) -> Option<&str> {
        let kind = section.split('.').next().unwrap_or(section);
        self.gaps.get(section).or_else(|| self.gaps.get(kind)).map(String::as_str)
    }

    pub fn gaps(&self) -> &Values {
        &self.gaps
    }

    pub fn merge(&mut self, other: Self) {
        self.sections.extend(other.sections);
        self.gaps.extend(other.gaps);
    }
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.data.get(key).map(String::as_str)
    }
}

impl From<Values> for Section {
    fn from(data: Values) -> Self {
        Self { data, items: Vec::new() }
    }
}

impl Item {
    pub fn field(&self, key: &str) -> Option<&str> {
        self.data.get(key).or_else(|| self.context.get(key)).map(String::as_str)
    }
}

/// The pairs that have a value.
pub fn present<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Values {
    (pairs.into_iter())
        .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|text| !text.is_empty())?)))
        .collect()
}
