//! Which readings to take.

use std::collections::{BTreeMap, BTreeSet};

use lattice_common::recipe::ReadingName;
use serde::{Deserialize, Serialize};

/// Which of the readings that are many, or risky to take, are needed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct WantedReadings {
    pub(crate) everything: bool,
    pub(crate) named: BTreeMap<String, BTreeSet<String>>,
}

impl WantedReadings {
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
