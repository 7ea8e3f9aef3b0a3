//! `policy.yaml`: the queues, and which one a job is in.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{LatticeJob, names},
    document::{Document, DocumentError, Strictness},
    duration::{self, after},
    text::{closest, listed, shortened},
};
use serde::{Deserialize, Deserializer};

use crate::workload::{QueueRequest, lattice_job};

const LONGEST_NAME: usize = 253;
const MOST_LEVELS: usize = 16;

/// Amounts are in thousandths of a GPU.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub name: String,
    #[serde(default, rename = "guaranteeGPU")]
    pub guarantee: u32,
    /// Zero: no cap.
    #[serde(default, rename = "maxGPU")]
    pub cap: u32,
    #[serde(default = "one")]
    pub weight: f64,
    #[serde(default)]
    pub borrow: bool,
    /// Takes its guarantee back from preemptible borrowers, whatever their priority.
    #[serde(default)]
    pub reclaim: bool,
    /// Empty: all.
    #[serde(default)]
    pub namespaces: Vec<String>,
    #[serde(default)]
    pub max_priority: Option<i32>,
}

fn one() -> f64 {
    1.0
}

pub(super) fn unit_warning(queue: &str, guarantee: u32, cap: u32) -> Option<String> {
    let amounts = [("guaranteeGPU", guarantee), ("maxGPU", cap)];
    let (field, milli) = amounts.into_iter().find(|(_, milli)| (1..1000).contains(milli))?;
    Some(format!(
        "queue {queue}: {field} is in thousandths, so {milli} is {} GPU; for {milli} GPUs, write {milli}000",
        lattice_common::quantity::decimal(milli.into())
    ))
}

/// A queue as the policy has it. [`Queue`]'s own fields are fixed by its release.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueSpec {
    name: String,
    #[serde(default, rename = "guaranteeGPU")]
    guarantee: u32,
    #[serde(default, rename = "maxGPU")]
    cap: u32,
    #[serde(default = "one")]
    weight: f64,
    #[serde(default)]
    borrow: bool,
    #[serde(default)]
    reclaim: bool,
    #[serde(default)]
    namespaces: Vec<String>,
    #[serde(default)]
    max_priority: Option<i32>,
    /// What it borrows, and what is borrowed of its guarantee, can be taken back from any job.
    #[serde(default)]
    pub(crate) borrowers_preemptible: bool,
    /// How long its jobs are safe from preemption once they have started.
    #[serde(default, deserialize_with = "duration")]
    min_run_time: Duration,
}

impl From<QueueSpec> for Queue {
    fn from(spec: QueueSpec) -> Self {
        let QueueSpec {
            name,
            guarantee,
            cap,
            weight,
            borrow,
            reclaim,
            namespaces,
            max_priority,
            ..
        } = spec;
        Self { name, guarantee, cap, weight, borrow, reclaim, namespaces, max_priority }
    }
}

impl Queue {
    /// For an amount that looks as if it were meant as whole GPUs.
    pub(crate) fn warning(&self) -> Option<String> {
        unit_warning(&self.name, self.guarantee, self.cap)
    }

    /// The most that it may hold.
    pub fn limit(&self) -> Option<i64> {
        let cap = (self.cap > 0).then_some(self.cap);
        if self.borrow { cap } else { Some(self.guarantee) }.map(i64::from)
    }
}

/// Among a queue's jobs of one priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum JobOrder {
    Age,
    Shortest,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct FairShare {
    #[serde(deserialize_with = "duration")]
    half_life: Duration,
}

impl Default for FairShare {
    fn default() -> Self {
        Self { half_life: Duration::from_hours(168) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
pub struct Policy {
    #[serde(skip)]
    pub queues: Vec<Queue>,
    #[serde(rename = "queues")]
    specs: Vec<QueueSpec>,
    pub default_queue: Option<String>,
    /// How long a job is passed before nodes are reserved for it.
    #[serde(deserialize_with = "duration")]
    pub reserve_after: Duration,
    /// A reservation does not wait for a job that has no timeout and has run this long.
    #[serde(deserialize_with = "duration")]
    pub(crate) reserve_for: Duration,
    /// How long its pods may take to be bound before the admission is given back.
    #[serde(deserialize_with = "duration")]
    pub bind_timeout: Duration,
    /// How long its pods may take to start, once they are bound.
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Duration,
    /// How long a node on which several jobs have failed is used last.
    #[serde(deserialize_with = "duration")]
    pub suspect_for: Duration,
    /// The longest that a checkpoint may put off a preemption.
    #[serde(deserialize_with = "duration")]
    pub max_checkpoint_delay: Duration,
    /// A node label. A gang is kept within one of its values where it can be.
    pub topology_label: Option<String>,
    /// The same for several levels, widest first.
    topology_labels: Vec<String>,
    pub(super) order: JobOrder,
    fair_share: Option<FairShare>,
    #[serde(skip)]
    by_name: HashMap<String, usize>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut policy = Self::deserialize(deserializer)?;
        policy.queues = policy.specs.iter().cloned().map(Queue::from).collect();
        Ok(policy)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            queues: Vec::new(),
            specs: Vec::new(),
            default_queue: None,
            reserve_after: Duration::from_mins(30),
            reserve_for: Duration::from_hours(72),
            bind_timeout: Duration::from_mins(5),
            start_timeout: Duration::from_mins(30),
            suspect_for: Duration::from_hours(6),
            max_checkpoint_delay: Duration::from_mins(15),
            topology_label: None,
            topology_labels: Vec::new(),
            order: JobOrder::Age,
            fair_share: None,
            by_name: HashMap::new(),
        }
    }
}

impl Policy {
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self, DocumentError> {
        let documents = Document::parse_unwrapped(names::QUEUES_KEY, file.as_ref())?;
        if let Some(second) = documents.get(1) {
            return Err(second.error("", "the policy is one document"));
        }
        let document = &documents[0];
        let mut policy: Self = document.decode("", Strictness::KnownFields)?;
        for (index, queue) in policy.queues.iter().enumerate() {
            let problem = match policy.by_name.insert(queue.name.clone(), index) {
                _ if queue.name.is_empty() => ("name", "is empty"),
                _ if queue.name.len() > LONGEST_NAME => ("name", "is longer than 253 bytes"),
                Some(_) => ("name", "another queue has this name"),
                None if queue.weight <= 0.0 => ("weight", "must be above zero"),
                None if queue.cap > 0 && queue.cap < queue.guarantee => {
                    ("maxGPU", "is below guaranteeGPU")
                }
                None => continue,
            };
            return Err(document.error(&format!("queues[{index}].{}", problem.0), problem.1));
        }
        if policy.queues.is_empty() {
            return Err(document.error("queues", "there is no queue"));
        }
        if policy.default_queue.as_ref().is_some_and(|name| policy.queue(name).is_none()) {
            return Err(document.error("defaultQueue", "names no queue"));
        }
        policy.problem().map_or(Ok(()), |(field, why)| Err(document.error(field, why)))?;
        Ok(policy)
    }

    fn problem(&self) -> Option<(&'static str, &'static str)> {
        let labels = &self.topology_labels;
        let is_repeated = |(place, label)| labels[..place].contains(label);
        Some(if self.half_life().is_some_and(|time| time.is_zero()) {
            ("fairShare.halfLife", "must be above zero")
        } else if self
            .topology_label
            .as_ref()
            .is_some_and(|one| !labels.is_empty() && !labels.contains(one))
        {
            ("topologyLabel", "is not among topologyLabels; give only those")
        } else if labels.len() > MOST_LEVELS {
            ("topologyLabels", "has more than 16 levels")
        } else if labels.iter().any(String::is_empty) || labels.iter().enumerate().any(is_repeated)
        {
            ("topologyLabels", "each level needs a node label of its own")
        } else {
            return None;
        })
    }

    /// Node labels, widest first.
    pub(crate) fn levels(&self) -> &[String] {
        if self.topology_labels.is_empty() {
            self.topology_label.as_slice()
        } else {
            &self.topology_labels
        }
    }

    /// Absent if queues go by their present use.
    pub(crate) fn half_life(&self) -> Option<Duration> {
        self.fair_share.as_ref().map(|settings| settings.half_life)
    }

    pub(crate) fn min_run_time(&self, queue: Option<usize>) -> Duration {
        queue.and_then(|queue| self.spec(queue)).map(|spec| spec.min_run_time).unwrap_or_default()
    }

    pub(crate) fn spec(&self, queue: usize) -> Option<&QueueSpec> {
        self.specs.get(queue)
    }

    pub(crate) fn has_preemptible_borrowers(&self) -> bool {
        self.specs.iter().any(|spec| spec.borrowers_preemptible)
    }

    pub fn queue(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The job's queue, or why it has none. A queue that is named and unknown never falls back.
    pub fn queue_of(&self, job: &LatticeJob) -> Result<usize, String> {
        self.queue_for(&lattice_job::queue_request(job))
    }

    pub(crate) fn queue_for(&self, request: &QueueRequest<'_>) -> Result<usize, String> {
        let QueueRequest { queue: named, namespace, priority } = *request;
        let name = named.unwrap_or(namespace);
        let fallback = || self.queue(self.default_queue.as_ref().filter(|_| named.is_none())?);
        let Some(index) = self.queue(name).or_else(fallback) else {
            let all = || self.queues.iter().map(|queue| queue.name.as_str());
            let hint =
                closest(name, all().take(100)).map_or_else(|| listed(all(), 5), str::to_owned);
            return Err(format!(
                "unknown queue {}; set spec.queueName to a queue of the policy ({hint})",
                shortened(name, LONGEST_NAME)
            ));
        };
        let Queue { name, namespaces, max_priority, .. } = &self.queues[index];
        match max_priority.filter(|most| priority > *most) {
            _ if !namespaces.is_empty()
                && !namespaces.iter().any(|allowed| allowed == namespace) =>
            {
                Err(format!("queue {name} is not open to namespace {namespace}"))
            }
            Some(most) => Err(format!(
                "queue {name} allows a priority of at most {most}; lower spec.priority"
            )),
            None => Ok(index),
        }
    }

    /// Whether the job's checkpoint annotation holds off a preemption that was first put off at `since`.
    pub fn defers_preemption(&self, job: &LatticeJob, since: Timestamp, now: Timestamp) -> bool {
        let until = job
            .annotations()
            .get(names::CHECKPOINT_ANNOTATION)
            .and_then(|text| text.trim().parse::<Timestamp>().ok());
        until.is_some_and(|until| now < until.min(after(since, self.max_checkpoint_delay)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from_json};

    fn job(
        namespace: &str,
        annotations: &serde_json::Value,
        queue: Option<&str>,
        priority: i32,
    ) -> LatticeJob {
        from_json(
            json!({"metadata": {"namespace": namespace, "annotations": annotations}, "spec": {"containers": {}, "queueName": queue, "priority": priority}}),
        )
    }

    #[test]
    fn the_queue_is_the_annotation_then_the_field_then_the_namespace_then_the_default() {
        let text = "{defaultQueue: d, queues: [{name: a}, {name: b}, {name: c, namespaces: [c], maxPriority: 5}, {name: d}]}";
        let policy = Policy::parse(text).unwrap();
        let queue = |job| {
            policy.queue_of(&job).map_or_else(|why| why, |index| policy.queues[index].name.clone())
        };
        let none = json!({});
        assert_eq!(queue(job("c", &json!({names::QUEUE_ANNOTATION: "a"}), Some("b"), 0)), "a");
        assert_eq!(queue(job("c", &none, Some("b"), 0)), "b");
        assert_eq!(queue(job("c", &none, None, 5)), "c");
        assert_eq!(queue(job("other", &none, None, 0)), "d");
        assert!(queue(job("c", &none, Some("typo"), 0)).contains("unknown queue typo"));
        assert!(queue(job("other", &none, Some("c"), 0)).contains("not open to namespace other"));
        assert!(queue(job("c", &none, None, 6)).contains("at most 5"));
    }

    #[test]
    fn a_bad_policy_names_its_line() {
        for (text, expected) in [
            (
                "queues:\n- name: a\n  maxGpu: 1",
                "policy.yaml:3: queues[0].maxGpu: unknown field; did you mean `maxGPU`?",
            ),
            ("queues:\n- name: a\n- name: a", "policy.yaml:3: queues[1].name"),
            ("queues:\n- {name: a, guaranteeGPU: -1}", "policy.yaml:2: queues[0].guaranteeGPU"),
            ("queues: [{name: a}]\nreserveAfter: soon", "policy.yaml:2: reserveAfter"),
            ("queues: [{name: a}]\norder: newest", "policy.yaml:2: order"),
            ("queues: [{name: a}]\nfairShare: {halflife: 1h}", "policy.yaml:2: fairShare.halflife"),
            ("queues: [{name: a}]\ntopologyLabels: [r, r]", "policy.yaml:2: topologyLabels"),
            ("queues: []", "policy.yaml:1: queues: there is no queue"),
        ] {
            let error = Policy::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_checkpoint_defers_preemption_only_within_the_policys_bound() {
        let until = |second| job("a", &json!({names::CHECKPOINT_ANNOTATION: at(second)}), None, 0);
        let defers =
            |job: &LatticeJob, now| Policy::default().defers_preemption(job, at(0), at(now));
        assert_eq!([defers(&until(60), 59), defers(&until(60), 60)], [true, false]);
        assert_eq!([defers(&until(1 << 32), 899), defers(&until(1 << 32), 900)], [true, false]);
    }
}
