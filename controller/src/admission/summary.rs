//! What tenants may read about the queues: one object that changes, so that waiting jobs need not.
//! It names no job and no namespace.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Estimate;

const MOST_JOBS: usize = 10_000;
const MOST_REASONS: usize = 200;
const MOST_BYTES: usize = 1_000_000;
const ID_LENGTH: usize = 13;

/// Amounts are in thousandths of a GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueState {
    pub name: String,
    #[serde(rename = "guaranteeGPU")]
    pub guarantee: u32,
    #[serde(rename = "maxGPU")]
    pub cap: u32,
    pub weight: f64,
    pub borrow: bool,
    #[serde(rename = "usedGPU")]
    pub used: i64,
    #[serde(rename = "waitingGPU")]
    pub wanted: i64,
    pub admitted: usize,
    pub waiting: usize,
}

impl QueueState {
    /// For an amount that looks as if it were meant as whole GPUs.
    pub fn warning(&self) -> Option<String> {
        super::policy::unit_warning(&self.name, self.guarantee, self.cap)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// Why no job is admitted at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub queues: Vec<QueueState>,
    reasons: Vec<String>,
    /// In the order of admission: the start of each waiting job's UID, and the number of its reason.
    waiting: Vec<(String, Option<usize>)>,
    /// For the first of those. Absent from an earlier release's summary.
    #[serde(skip_serializing_if = "Option::is_none")]
    starts: Option<Vec<Estimate>>,
}

impl Summary {
    pub fn of_problem(problem: String) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }

    /// Waiting jobs with one cause share a reason, so `reason` is asked once for each.
    pub fn new<'a, C: std::hash::Hash + Eq + Copy>(
        queues: Vec<QueueState>,
        jobs: impl Iterator<Item = (&'a str, C)>,
        reason: impl Fn(C) -> String,
    ) -> Self {
        let (mut summary, mut numbers) = (Self { queues, ..Self::default() }, HashMap::new());
        for (uid, cause) in jobs.take(MOST_JOBS) {
            if numbers.len() < MOST_REASONS && !numbers.contains_key(&cause) {
                numbers.insert(cause, numbers.len());
                summary.reasons.push(reason(cause));
            }
            summary.waiting.push((short(uid).to_owned(), numbers.get(&cause).copied()));
        }
        summary
    }

    pub(crate) fn with_starts(self, starts: Vec<Estimate>) -> Self {
        Self { starts: Some(starts), ..self }
    }

    /// When the job with so many `ahead` should start, or why that is not known.
    pub fn start(&self, ahead: usize, now: Timestamp) -> Option<String> {
        Some(Estimate::sentence(self.starts.as_ref()?.get(ahead).copied(), now))
    }

    /// The same in a few words, for a table.
    pub fn brief_start(&self, uid: &str, now: Timestamp) -> Option<String> {
        let starts = self.starts.as_ref()?;
        let mut estimated = self.waiting.iter().zip(starts);
        let estimate = estimated.find(|((id, _), _)| id == short(uid)).map(|(_, found)| *found);
        Some(Estimate::words(estimate, now))
    }

    pub fn start_time(&self, ahead: usize) -> Option<Timestamp> {
        self.starts.as_ref()?.get(ahead)?.time()
    }

    /// As it is stored. What does not fit in a ConfigMap is left out, waiting jobs first.
    pub(crate) fn into_text(mut self) -> String {
        let text = serde_json::to_string(&self).unwrap_or_default();
        if text.len() <= MOST_BYTES {
            return text;
        }
        if self.waiting.is_empty() {
            return Self::of_problem(
                "the queues' names are too long to be shown; shorten them".to_owned(),
            )
            .into_text();
        }
        self.waiting.clear();
        self.reasons.clear();
        self.into_text()
    }

    /// How many jobs are ahead of this one, and why it waits now.
    pub fn about(&self, uid: &str) -> Option<(usize, Option<&str>)> {
        let ahead = self.waiting.iter().position(|(id, _)| id == short(uid))?;
        Some((
            ahead,
            self.waiting[ahead].1.and_then(|number| self.reasons.get(number)).map(String::as_str),
        ))
    }
}

fn short(uid: &str) -> &str {
    uid.get(..ID_LENGTH).unwrap_or(uid)
}
