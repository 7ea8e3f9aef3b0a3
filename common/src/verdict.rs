//! Checks, and the verdict that they add up to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::shortened;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Compliant,
    #[default]
    Unknown,
    NonCompliant,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Pass,
    #[default]
    Unknown,
    Fail,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

/// What mends a health finding. `inspect` and `replace` take a person.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    None,
    Drain,
    Reset,
    Reboot,
    Replace,
    Inspect,
}

crate::display_as_serialized!(Verdict, Status, Severity, Action);

/// One constraint or health finding, judged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// The reading's name, or `health.…`.
    pub name: String,
    #[serde(default)]
    pub expected: String,
    /// Empty when there is no reading.
    #[serde(default)]
    pub actual: String,
    pub status: Status,
    /// A warning changes no verdict.
    #[serde(default)]
    pub severity: Severity,
    /// What mends it.
    #[serde(default)]
    pub remediation: String,
    /// Why it is unknown or skipped, or where it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The NodeRecipe that asks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    /// The GPU that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuId>,
    /// Of a health finding. On a warning it is advice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    /// What a health finding is about: a PCI address, a port, a drive or a sensor; else `node`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// What makes the finding go away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cleared_by: Option<String>,
    /// How often the kernel has logged it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The GPU is lost or needs an immediate reset, so work on it cannot go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fatal: bool,
    /// For a fatal fault: the UIDs of the pods that may hold the GPU. Absent when that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_by: Option<Vec<String>>,
}

/// Enough to find a GPU in the machine and to send it back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GpuId {
    /// PCI address.
    pub address: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.address)?;
        match (&self.uuid, &self.serial) {
            (Some(uuid), Some(serial)) => write!(f, " ({uuid}, serial {serial})"),
            (Some(uuid), None) => write!(f, " ({uuid})"),
            (None, Some(serial)) => write!(f, " (serial {serial})"),
            (None, None) => Ok(()),
        }
    }
}

/// A recipe's component against the image that runs. It changes no verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ComponentCheck {
    pub name: String,
    pub namespace: String,
    pub expected: String,
    pub actual: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Check {
    pub fn is_problem(&self) -> bool {
        matches!(self.status, Status::Fail | Status::Unknown)
    }

    /// Whether it keeps the verdict from being compliant.
    pub fn blocks(&self) -> bool {
        self.is_problem() && self.severity == Severity::Error
    }

    pub fn is_health(&self) -> bool {
        self.name.starts_with("health.")
    }

    /// A health finding that blocks now, and is not the memory of one.
    pub fn is_fault(&self) -> bool {
        self.is_health() && self.blocks() && self.name != "health.recovery"
    }

    /// What is wrong, in a clause.
    pub fn problem(&self) -> String {
        let Self { name, actual, expected, message, .. } = self;
        match (self.is_health(), self.status) {
            (true, _) => match &self.gpu {
                Some(gpu) => format!("{gpu}: {actual}"),
                None => actual.clone(),
            },
            (false, Status::Unknown) => format!("{name} is unknown: {message}"),
            (false, _) if message.is_empty() => format!("{name} is {actual}, not {expected}"),
            (false, _) => format!("{name} is {actual}, not {expected} ({message})"),
        }
    }

    /// What is wrong and what mends it.
    pub fn explanation(&self) -> String {
        format!("{}. {}", self.problem(), self.remediation).trim_end().to_owned()
    }
}

impl Verdict {
    pub fn of<'a>(checks: impl IntoIterator<Item = &'a Check>) -> Self {
        match checks.into_iter().filter(|check| check.blocks()).map(|check| check.status).max() {
            Some(Status::Fail) => Self::NonCompliant,
            Some(_) => Self::Unknown,
            None => Self::Compliant,
        }
    }
}

/// The weightiest reason why these checks are not compliant; empty if they are.
pub fn reason(checks: &[Check]) -> String {
    let blocking = || checks.iter().filter(|check| check.blocks());
    // A health finding is usually the cause of the constraints that fail beside it.
    let Some(first) =
        blocking().rev().max_by_key(|check| (check.status, check.fatal, check.is_health()))
    else {
        return String::new();
    };
    let text = shortened(&first.explanation(), 600);
    match blocking().count() - 1 {
        0 => text,
        more => format!("{text} (+{more} more)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, status: Status, severity: Severity) -> Check {
        Check {
            name: name.into(),
            actual: "1".into(),
            expected: "2".into(),
            status,
            severity,
            ..Check::default()
        }
    }

    #[test]
    fn failure_outranks_unknown_and_warnings_count_for_nothing() {
        let mut checks = vec![
            check("a", Status::Pass, Severity::Error),
            check("b", Status::Skipped, Severity::Error),
            check("c", Status::Fail, Severity::Warning),
            check("d", Status::Unknown, Severity::Warning),
        ];
        assert_eq!((Verdict::of(&checks), reason(&checks).as_str()), (Verdict::Compliant, ""));
        checks.push(check("e", Status::Unknown, Severity::Error));
        assert_eq!(Verdict::of(&checks), Verdict::Unknown);
        checks.push(check("f", Status::Fail, Severity::Error));
        assert_eq!(Verdict::of(&checks), Verdict::NonCompliant);
        assert_eq!(reason(&checks), "f is 1, not 2. (+1 more)");
    }
}
