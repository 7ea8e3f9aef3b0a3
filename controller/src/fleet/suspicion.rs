//! Nodes that pass every check, and on which jobs fail all the same.
//!
//! A failure counts against a node only once its job has run well elsewhere, so a job that fails
//! everywhere accuses nobody. The Node's condition is the record, and outlasts the jobs and the leader.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use lattice_common::{
    api::{names, stored_time},
    duration::between,
    text::{counted, listed},
};

use super::Fleet;

const LEAST_JOBS: usize = 3;
/// The most that is kept of each node.
const MOST_JOBS: usize = 16;
/// At most one node in this many is suspect. More than that have a cause in common.
const SHARE: usize = 3;

pub(crate) fn condition(node: &Node) -> Option<&NodeCondition> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|found| found.type_ == names::SUSPECT_CONDITION && found.status == "True")
}

/// For tenants, who may not know each other's jobs by name.
pub(crate) fn note(node: &str) -> String {
    format!(
        "{node} is suspect and used last, as at least {LEAST_JOBS} jobs failed on it and then ran elsewhere (`lattice get nodes {node}` lists them)"
    )
}

/// By node, and by each job's namespace and name: when it failed there.
#[derive(Default)]
pub(crate) struct Evidence(BTreeMap<String, BTreeMap<String, Timestamp>>);

impl Evidence {
    pub(crate) fn add(&mut self, node: &str, job: String, failed: Timestamp) {
        let jobs = self.0.entry(node.to_owned()).or_default();
        jobs.entry(job).or_insert(failed);
        let oldest = jobs.iter().min_by_key(|(_, at)| **at).map(|(job, _)| job.clone());
        if let Some(job) = oldest.filter(|_| jobs.len() > MOST_JOBS) {
            jobs.remove(&job);
        }
    }

    /// The conditions that are to be set. Evidence and suspicion both last for `lifetime`.
    pub(crate) fn changes<'a>(
        &mut self,
        fleet: &'a Fleet,
        lifetime: Duration,
        now: Timestamp,
    ) -> Vec<(&'a Node, NodeCondition)> {
        self.0.retain(|_, jobs| {
            jobs.retain(|_, at| between(*at, now) < lifetime);
            !jobs.is_empty()
        });
        let condition_of = |status: &str, reason: &str, message: String, at| NodeCondition {
            type_: names::SUSPECT_CONDITION.to_owned(),
            status: status.to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(message),
            last_transition_time: Some(stored_time(at)),
            last_heartbeat_time: None,
        };
        let mut changes = Vec::new();
        for node in fleet.suspects() {
            let since = condition(&node.node).and_then(|found| found.last_transition_time.as_ref());
            if since.is_none_or(|since| between(since.0, now) >= lifetime) {
                self.0.remove(node.name());
                let message = "the suspicion has expired".to_owned();
                changes.push((&*node.node, condition_of("False", "Expired", message, now)));
            }
        }
        let accused = self.0.iter().filter(|(_, jobs)| jobs.len() >= LEAST_JOBS);
        let accused: Vec<_> = accused
            .filter_map(|(name, jobs)| Some((&*fleet.get(name)?.node, jobs)))
            .filter(|(node, _)| condition(node).is_none())
            .collect();
        if accused.is_empty() {
            return changes;
        }
        let room =
            (fleet.gpu_nodes().count() / SHARE).max(1).saturating_sub(fleet.suspects().count());
        for (node, jobs) in accused.into_iter().take(room) {
            let message = format!(
                "{} failed on it and then ran elsewhere: {}",
                counted(jobs.len(), "job"),
                listed(jobs.keys(), 5)
            );
            changes.push((node, condition_of("True", "JobsFailed", message, now)));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use serde_json::json;

    use super::*;
    use crate::{
        fleet::{FleetNode, Recipes},
        testing::{at, from_json},
    };

    const HOUR: Duration = Duration::from_hours(1);

    fn fleet(first_conditions: &[NodeCondition]) -> Fleet {
        let node = |name: &str| {
            let conditions = if name == "a" { first_conditions } else { &[] };
            let node = json!({"metadata": {"name": name}, "status": {"conditions": conditions, "allocatable": {"nvidia.com/gpu": "8"}}});
            FleetNode::new(Rc::new(from_json(node)), None, None, &Recipes::new(), at(0))
        };
        Fleet::new(["a", "b", "c", "d"].map(node).into(), Rc::default(), at(0))
    }

    #[test]
    fn it_takes_three_jobs_spares_most_of_the_fleet_and_expires() {
        let (mut evidence, clean) = (Evidence::default(), fleet(&[]));
        let mut accuse = |job: &str| {
            for node in ["a", "b", "c"] {
                evidence.add(node, job.to_owned(), at(0));
            }
            evidence
                .changes(&clean, HOUR, at(1))
                .into_iter()
                .map(|(_, condition)| condition)
                .collect::<Vec<_>>()
        };
        assert_eq!(["one", "one", "two"].map(|job| accuse(job).len()), [0; 3]);
        let conditions = accuse("three");
        assert_eq!(conditions.len(), 1);

        let (mut new_leader, suspect) = (Evidence::default(), fleet(&conditions));
        assert!(new_leader.changes(&suspect, HOUR, at(3_600)).is_empty());
        assert_eq!(new_leader.changes(&suspect, HOUR, at(3_601))[0].1.status, "False");
    }
}
