//! A fault takes effect at once; coming back takes several good checks in a row.

use lattice_common::verdict::{Check, Verdict};
use serde::{Deserialize, Serialize};

use crate::health::Finding;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hysteresis {
    verdict: Verdict,
    cause: String,
    /// The rules that the node failed, unless health was a cause. Changing them is no recovery.
    rules: Option<String>,
    good_checks: u32,
}

/// One pass over the node.
pub(crate) struct Sample<'a> {
    pub(crate) checks: &'a [Check],
    /// The names of those that an override covers.
    pub(crate) waived: &'a [String],
    /// Identifies the recipes and the override in force.
    pub(crate) rules: &'a str,
    /// Extra passes, such as after a label changes, prove nothing about time.
    pub(crate) scheduled: bool,
}

impl Hysteresis {
    /// Advances `state`, and returns the check that holds a recovering node back.
    pub(crate) fn advance(
        state: &mut Option<Self>,
        pass: &Sample<'_>,
        needed: u32,
    ) -> Option<Check> {
        let mut blocking = pass.checks.iter().filter(|check| check.blocks());
        if let Some(first) = blocking.clone().next() {
            let rules = (!blocking.any(Check::is_health)).then(|| pass.rules.to_owned());
            *state = Some(Self {
                verdict: Verdict::of(pass.checks),
                cause: first.name.clone(),
                rules,
                good_checks: 0,
            });
            return None;
        }
        let mut recovery = state.take()?;
        recovery.good_checks += u32::from(pass.scheduled);
        let rules_changed = recovery.rules.as_ref().is_some_and(|rules| rules != pass.rules);
        let is_waived = pass.waived.contains(&recovery.cause);
        if recovery.good_checks >= needed || rules_changed || is_waived {
            return None;
        }
        let (expected, actual) = (
            format!("{needed} good checks in a row"),
            format!("recovering from {}", recovery.cause),
        );
        let finding = match recovery.verdict {
            Verdict::NonCompliant => Finding::failed("recovery", &expected, actual),
            _ => Finding::unknown("recovery", &expected, actual),
        };
        *state = Some(recovery);
        Some(finding.remedy("Nothing: the node returns by itself.", &expected))
    }
}

#[cfg(test)]
mod tests {
    use lattice_common::verdict::{Severity, Status};

    use super::*;

    /// `h` fails health, `r` fails a recipe, `.` is good, `,` is good but unscheduled, `e` is good under edited rules.
    fn held_back(history: &str) -> String {
        let mut state = None;
        let step = |step: char| {
            let name = if step == 'h' { "health.xid.79" } else { "GPU.smi.driver" };
            let status = if "hr".contains(step) { Status::Fail } else { Status::Pass };
            let checks = [Check { name: name.into(), status, ..Check::default() }];
            let rules = if step == 'e' { "edited" } else { "first" };
            let pass = Sample { checks: &checks, waived: &[], rules, scheduled: step != ',' };
            if Hysteresis::advance(&mut state, &pass, 3).is_some() { 'H' } else { '-' }
        };
        history.chars().map(step).collect()
    }

    #[test]
    fn only_an_unbroken_run_of_scheduled_checks_recovers() {
        assert_eq!(held_back("..h...."), "---HH--");
        assert_eq!(held_back("r..r..."), "-HH-HH-");
        assert_eq!(held_back("h,,,,..."), "-HHHHHH-");
    }

    #[test]
    fn an_override_ends_the_recovery_from_what_it_covers_and_from_nothing_else() {
        let is_held_with = |waived: &[String]| {
            let mut state = None;
            let mut step = |severity, waived| {
                let checks = [Check {
                    name: "health.throttling".into(),
                    status: Status::Fail,
                    severity,
                    ..Check::default()
                }];
                Hysteresis::advance(
                    &mut state,
                    &Sample { checks: &checks, waived, rules: "", scheduled: true },
                    3,
                )
            };
            step(Severity::Error, &[]);
            step(Severity::Warning, waived).is_some()
        };
        assert!(is_held_with(&[]) && is_held_with(&["GPU.smi.driver".into()]));
        assert!(!is_held_with(&["health.throttling".into()]));
    }

    #[test]
    fn mending_the_recipe_is_immediate_but_cures_no_fault() {
        assert_eq!(held_back("re"), "--");
        assert_eq!(held_back("heee"), "-HH-");
    }
}
