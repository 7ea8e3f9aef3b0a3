//! A recipe against readings.

use std::cell::Cell;

use super::{Constraint, Expression, ReadingName, Recipe, Test, components, name::Selector};
use crate::{
    snapshot::{Item, Readings, Section, section},
    text::{closest, listed},
    verdict::{Check, ComponentCheck, Status},
};

/// The readings to judge by. A constraint on a side that is absent is skipped.
#[derive(Debug, Clone, Copy)]
pub struct Evidence<'a> {
    node: Option<&'a Readings>,
    cluster: Option<&'a Readings>,
}

impl<'a> Evidence<'a> {
    pub fn of_node(readings: &'a Readings) -> Self {
        Self { node: Some(readings), cluster: None }
    }

    pub fn of_cluster(readings: &'a Readings) -> Self {
        Self { node: None, cluster: Some(readings) }
    }

    /// A snapshot describes one node and its cluster.
    pub fn of_snapshot(readings: &'a Readings) -> Self {
        Self { node: Some(readings), cluster: Some(readings) }
    }
}

const MOST_HINTS: u32 = 20;

/// How many more missing readings of a recipe get a "did you mean", each of which is a search.
struct Hints(Cell<u32>);

impl Hints {
    fn take(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) > 0
    }
}

struct Outcome {
    status: Status,
    actual: String,
    message: String,
}

impl Outcome {
    fn known(holds: bool, actual: &str) -> Self {
        let status = if holds { Status::Pass } else { Status::Fail };
        Self { status, actual: actual.to_owned(), message: String::new() }
    }

    fn unread(status: Status, message: impl Into<String>) -> Self {
        Self { status, actual: String::new(), message: message.into() }
    }
}

impl Recipe {
    /// One check for each constraint, in order.
    pub fn judge(&self, evidence: Evidence<'_>) -> Vec<Check> {
        let hints = Hints(Cell::new(MOST_HINTS));
        self.constraints.iter().map(|constraint| constraint.judge(evidence, &hints)).collect()
    }

    pub fn judge_components(&self, cluster: &Readings) -> Vec<ComponentCheck> {
        self.components.iter().map(|component| components::judge(component, cluster)).collect()
    }
}

impl Constraint {
    fn judge(&self, evidence: Evidence<'_>, hints: &Hints) -> Check {
        let Outcome { status, actual, message } = self.outcome(evidence, hints);
        let spec = &self.spec;
        let remediation = match (&spec.remediation, status) {
            (Some(text), _) => text.clone(),
            (None, Status::Fail) => {
                format!("Make {} match `{}`, or change the recipe.", spec.name, spec.value)
            }
            (None, Status::Unknown) => {
                "Make the reading available, or correct the constraint.".to_owned()
            }
            (None, Status::Pass | Status::Skipped) => String::new(),
        };
        Check {
            name: spec.name.clone(),
            expected: spec.value.clone(),
            actual,
            status,
            severity: spec.severity.unwrap_or_default(),
            remediation,
            message,
            ..Check::default()
        }
    }

    fn outcome(&self, evidence: Evidence<'_>, hints: &Hints) -> Outcome {
        let of_cluster =
            || Outcome::unread(Status::Skipped, "a fact about the cluster, not about this node");
        match &self.test {
            Test::Reading(name, expression) | Test::StandIn(name, expression) => {
                let outcome = match (name.is_cluster_wide(), evidence.cluster, evidence.node) {
                    (true, Some(readings), _) | (false, _, Some(readings)) => {
                        compare(name, expression, readings, hints)
                    }
                    (true, None, _) => of_cluster(),
                    (false, _, None) => Outcome::unread(Status::Skipped, "judged on each node"),
                };
                let optional = matches!(self.test, Test::StandIn(..)) && name.is_cluster_wide();
                match outcome.status {
                    Status::Unknown if optional => Outcome { status: Status::Skipped, ..outcome },
                    _ => outcome,
                }
            }
            Test::GpuNodeLabel(rule) => match evidence.cluster.map(|cluster| rule.judge(cluster)) {
                Some(Ok((holds, found))) => Outcome::known(holds, &found),
                Some(Err(why)) => Outcome::unread(Status::Unknown, why),
                None => of_cluster(),
            },
            Test::JobParameter(phase) => Outcome::unread(
                Status::Skipped,
                format!("a parameter of AICR's {phase} phase, which runs Jobs"),
            ),
        }
    }
}

fn compare(
    name: &ReadingName,
    expression: &Expression,
    readings: &Readings,
    hints: &Hints,
) -> Outcome {
    let Some(found) = readings.section(&name.section) else {
        return Outcome::unread(Status::Unknown, why_missing(name, readings, hints));
    };
    let against = |reading: Option<&str>| match reading
        .map(|text| (text, expression.holds_for(text)))
    {
        Some((text, Ok(holds))) => Outcome::known(holds, text),
        Some((text, Err(why))) => {
            Outcome { status: Status::Unknown, actual: text.to_owned(), message: why.to_string() }
        }
        None => Outcome::unread(Status::Unknown, why_missing(name, readings, hints)),
    };
    let key = name.key.as_str();
    match &name.selector {
        Some(selector) => match select(found, selector) {
            Ok(item) => against(item.field(key)),
            Err(why) => Outcome::unread(Status::Unknown, why),
        },
        None if name.section == section::OS_KMOD => {
            // The kernel lists `nvidia-peermem` as `nvidia_peermem`.
            let listed = found.get(key).or_else(|| found.get(&key.replace('-', "_")));
            against(Some(listed.unwrap_or("false")))
        }
        None if name.section == section::GPU_SMI
            && found.items.iter().any(|gpu| gpu.data.contains_key(key)) =>
        {
            worst_gpu(found.items.iter().map(|gpu| (gpu, against(gpu.field(key)))).collect())
        }
        None => against(found.get(key)),
    }
}

/// A constraint on GPUs holds only if it holds for each of them.
fn worst_gpu(outcomes: Vec<(&Item, Outcome)>) -> Outcome {
    let worst = [Status::Fail, Status::Unknown]
        .into_iter()
        .find(|status| outcomes.iter().any(|(_, outcome)| outcome.status == *status))
        .unwrap_or(Status::Pass);
    let total = outcomes.len();
    let (gpus, outcomes): (Vec<_>, Vec<_>) =
        outcomes.into_iter().filter(|(_, o)| o.status == worst).unzip();
    let mut outcome = outcomes
        .into_iter()
        .next()
        .unwrap_or_else(|| Outcome::unread(Status::Unknown, "no GPU was read"));
    if gpus.len() < total && worst != Status::Pass {
        let addresses = listed(gpus.iter().filter_map(|gpu| gpu.field("address")), 4);
        outcome.message = format!("on GPU {addresses} {}", outcome.message).trim_end().into();
    }
    outcome
}

fn select<'a>(section: &'a Section, selector: &Selector) -> Result<&'a Item, String> {
    match selector {
        Selector::Index(index) => {
            section.items.get(*index).ok_or_else(|| format!("there is no item {index}"))
        }
        Selector::Field { field, text } => {
            let mut matches = section.items.iter().filter(|item| item.field(field) == Some(text));
            match (matches.next(), matches.next()) {
                (Some(item), None) => Ok(item),
                (None, _) => Err(format!("no item has {field}={text}")),
                (Some(_), Some(_)) => Err(format!("several items have {field}={text}")),
            }
        }
    }
}

fn why_missing(name: &ReadingName, readings: &Readings, hints: &Hints) -> String {
    if let Some(why) = readings.gap(&name.section) {
        return why.to_owned();
    }
    let meant = match readings.section(&name.section) {
        _ if name.section == section::OS_SYSCTL && !name.key.starts_with('/') => {
            Some(format!("/proc/sys/{}", name.key.replace('.', "/")))
        }
        _ if !hints.take() => None,
        Some(found) => closest(&name.key, found.data.keys().map(String::as_str)).map(str::to_owned),
        None => {
            closest(&name.section, readings.sections().map(|(name, _)| name)).map(str::to_owned)
        }
    };
    match meant {
        Some(meant) => format!("there is no such reading; did you mean `{meant}`?"),
        None => "there is no such reading".to_owned(),
    }
}
