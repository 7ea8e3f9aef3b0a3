//! What an operator tells an agent, through annotations on its Node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::verdict::Check;

type Annotations = BTreeMap<String, String>;

/// Lets a node take work for a while, although some of its checks do not pass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Override {
    pub until: Timestamp,
    /// Empty: every recipe constraint. A health finding must be named.
    pub checks: Vec<String>,
    pub reason: String,
}

impl Override {
    pub const UNTIL: &str = "lattice.dev/override-until";
    pub const CHECKS: &str = "lattice.dev/override-checks";
    pub const REASON: &str = "lattice.dev/override-reason";

    /// An error says why the annotations cannot be obeyed.
    pub fn from_annotations(annotations: &Annotations) -> Option<Result<Self, String>> {
        let until = annotations.get(Self::UNTIL)?;
        let text = |key| annotations.get(key).map_or("", String::as_str);
        let checks = text(Self::CHECKS).split(',').map(str::trim).filter(|name| !name.is_empty());
        Some(match until.trim().parse() {
            Ok(until) => Ok(Self {
                until,
                checks: checks.map(str::to_owned).collect(),
                reason: text(Self::REASON).to_owned(),
            }),
            Err(_) => Err(format!(
                "{} is `{until}`, not a time such as 2027-01-31T12:00:00Z",
                Self::UNTIL
            )),
        })
    }

    pub fn covers(&self, check: &Check) -> bool {
        if self.checks.is_empty() { !check.is_health() } else { self.checks.contains(&check.name) }
    }
}

/// Says that the faults logged so far in this boot were dealt with, as by a GPU reset.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clearance {
    pub boot_id: String,
    /// The last kernel log record that it covers. Later faults count again.
    pub through: u64,
}

impl Clearance {
    /// Holds the clearance as JSON.
    pub const ANNOTATION: &str = "lattice.dev/faults-cleared";

    pub fn from_annotations(annotations: &Annotations) -> Option<Self> {
        serde_json::from_str(annotations.get(Self::ANNOTATION)?).ok()
    }
}
