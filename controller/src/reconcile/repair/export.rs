//! The metrics of repairs, all of which follow from the NodeRepairs that are stored.

use std::rc::Rc;

use lattice_common::{
    api::{NodeRepair, RepairPhase},
    metrics::{NO_LABELS, sample},
};

use crate::{metrics::RepairMetrics, repair::Settings};

pub(super) fn export(
    metrics: &RepairMetrics,
    settings: &Settings,
    repairs: &[Rc<NodeRepair>],
    is_paused: bool,
) {
    use RepairPhase::{Draining, NeedsPerson, Pending, Repairing, Verifying};
    metrics.reset();
    metrics.budget.with_label_values(NO_LABELS).set(sample(settings.max_unavailable));
    metrics.paused.with_label_values(NO_LABELS).set(u8::from(is_paused).into());
    for phase in [Pending, Draining, Repairing, Verifying, NeedsPerson] {
        let open = repairs.iter().filter(|repair| repair.is_open() && repair.phase() == phase);
        metrics.open.with_label_values(&[phase.to_string()]).set(sample(open.count()));
    }
    let mut results = std::collections::BTreeMap::new();
    for repair in repairs {
        let Some(status) = &repair.status else { continue };
        let node = repair.spec.node_name.as_str();
        if repair.is_open() {
            let action = status.action.unwrap_or(repair.spec.action).to_string();
            let reason = status.reason.map(|reason| reason.to_string()).unwrap_or_default();
            metrics
                .of_node
                .with_label_values(&[node, &action, &status.phase.to_string(), &reason])
                .set(1.0);
        }
        for step in &status.steps {
            metrics.steps.with_label_values(&[node, &step.action.to_string()]).inc();
        }
        for result in status
            .checks
            .iter()
            .filter(|result| settings.checks.iter().any(|check| check.name == result.name))
        {
            let last = results.entry((node, result.name.as_str())).or_insert(result);
            if result.time.0 >= last.time.0 {
                *last = result;
            }
        }
    }
    for ((node, check), result) in results {
        metrics.check.with_label_values(&[node, check, &result.outcome.to_string()]).set(1.0);
        if let Some(bandwidth) = result.bandwidth {
            metrics.bandwidth.with_label_values(&[node, check]).set(bandwidth * 1e9);
        }
    }
}
