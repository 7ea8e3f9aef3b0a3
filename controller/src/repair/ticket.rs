//! What a node that needs a person says: why, what is wrong, what was tried, and the way back.

use lattice_common::{
    api::{NodeRepairStatus, RepairReason},
    text::{listed, shortened},
};

pub(super) fn text(node: &str, why: &str, status: &NodeRepairStatus, may_check: bool) -> String {
    let mut parts = vec![shortened(why.trim_end_matches('.'), 600)];
    if let Some(first) = status.findings.first() {
        let found =
            listed(status.findings.iter().map(|finding| shortened(&finding.problem(), 160)), 3);
        parts.push(format!("Found: {found}"));
        if status.steps.is_empty() {
            parts.push(first.remediation.trim_end_matches('.').to_owned());
        }
    }
    if !status.steps.is_empty() {
        let steps = status.steps.iter().map(|step| {
            format!(
                "{} ({})",
                step.action,
                shortened(step.outcome.as_deref().unwrap_or_default(), 200)
            )
        });
        parts.push(format!("Tried: {}", listed(steps, 3)));
    }
    parts.push(match status.reason {
        Some(RepairReason::NotAllowed | RepairReason::NeedsInspection | RepairReason::NotCompliant) => {
            "It returns once it is compliant".to_owned()
        }
        Some(RepairReason::DrainBlocked) => "The repair goes on once they are gone".to_owned(),
        Some(RepairReason::CheckNotRun) if may_check => {
            "This says nothing against the GPUs. It is tried again in an hour, or once the checks are edited".to_owned()
        }
        _ if may_check => format!("It stays fenced until `lattice node repair {node} --action check` passes"),
        _ => "It stays fenced until this NodeRepair is deleted".to_owned(),
    });
    parts.retain(|part| !part.is_empty());
    format!("{}.", parts.join(". "))
}
