//! One machine's checks as a command's result, and as tables.

use serde::{Deserialize, Serialize};

use crate::{
    output::{Table, Tabular},
    text::shortened,
    verdict::{Check, ComponentCheck, Status, Verdict},
};

/// What `node-validate` and `diff --recipe --snapshot` print.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    pub verdict: Verdict,
    pub checks: Vec<Check>,
    pub components: Vec<ComponentCheck>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Judgement {
    pub fn new(checks: Vec<Check>, components: Vec<ComponentCheck>, notes: Vec<String>) -> Self {
        Self { verdict: Verdict::of(&checks), checks, components, notes }
    }

    pub fn drifted(&self) -> bool {
        self.verdict != Verdict::Compliant
            || self.components.iter().any(|c| c.status == Status::Fail)
    }
}

impl Tabular for Judgement {
    fn table(&self) -> String {
        let mut parts = vec![checks_table(&self.checks)];
        parts.extend(components_table(&self.components));
        let remedies: Vec<_> =
            self.checks.iter().filter(|check| check.is_problem()).map(remedy).collect();
        parts.extend((!remedies.is_empty()).then(|| remedies.join("\n")));
        parts.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        parts.push(format!("Verdict: {}", self.verdict));
        parts.join("\n\n")
    }
}

pub fn checks_table(checks: &[Check]) -> String {
    let mut table = Table::new(["CHECK", "EXPECTED", "ACTUAL", "STATUS", "SEVERITY"]);
    for check in checks {
        let (status, severity) = (check.status.to_string(), check.severity.to_string());
        table.row([
            check.name.clone(),
            shortened(&check.expected, 48),
            shortened(&check.actual, 60),
            status,
            severity,
        ]);
    }
    table.to_string()
}

pub fn components_table(components: &[ComponentCheck]) -> Option<String> {
    let mut table = Table::new(["COMPONENT", "EXPECTED", "ACTUAL", "STATUS", "NOTE"]);
    for ComponentCheck { name, expected, actual, status, message, .. } in components {
        table.row([name, expected, actual, &status.to_string(), message]);
    }
    (!components.is_empty()).then(|| table.to_string())
}

fn remedy(check: &Check) -> String {
    let mut lines = vec![format!("- {}", check.explanation())];
    lines.extend((check.is_health() && !check.message.is_empty()).then(|| check.message.clone()));
    lines.extend(
        check.count.filter(|count| *count > 1).map(|count| format!("Logged {count} times.")),
    );
    lines.extend(check.cleared_by.iter().map(|how| format!("Cleared by {how}.")));
    lines.join("\n  ")
}
