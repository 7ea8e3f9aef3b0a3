//! How much each queue has used, with the past counting for less as it recedes.

use std::{collections::BTreeMap, f64::consts::LN_2, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::between;
use serde::{Deserialize, Serialize};

use super::{Admitted, Policy};

/// What is held now counts as if for so many more seconds, so that queues take turns within a pass.
const CHARGED_AHEAD: f64 = 60.0;

fn real(milli: i64) -> f64 {
    u32::try_from(milli).unwrap_or(u32::MAX).into()
}

/// Queues with the least of it, for their weight, go first.
pub(super) fn share(held: i64, past_use: Option<f64>) -> f64 {
    past_use.map_or(real(held), |past| past + real(held) * CHARGED_AHEAD)
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PastUse {
    /// Use up to this time is counted.
    until: Option<Timestamp>,
    /// By a queue's name.
    milli_gpu_seconds: BTreeMap<String, f64>,
}

impl PastUse {
    /// Counts what the `admitted` jobs have held since the last call, or since their admission.
    /// Returns each queue's use, or nothing if the policy does not go by it.
    pub(crate) fn advance(
        &mut self,
        policy: &Policy,
        admitted: &[Admitted<'_>],
        now: Timestamp,
    ) -> Vec<f64> {
        let Some(half_life) = policy.half_life() else {
            *self = Self::default();
            return Vec::new();
        };
        let remaining = |time: Duration| 0.5_f64.powf(time.div_duration_f64(half_life));
        let from = self.until.unwrap_or(now);
        let kept = remaining(between(from, now));
        let earlier =
            |name: &String| self.milli_gpu_seconds.get(name).map_or(0.0, |past| past.max(0.0));
        let mut used: Vec<_> =
            policy.queues.iter().map(|queue| earlier(&queue.name) * kept).collect();
        for (queue, job) in admitted.iter().filter_map(|job| Some((job.queue?, job))) {
            let left = if job.since > from { remaining(between(job.since, now)) } else { kept };
            used[queue] += real(job.milli) * (1.0 - left) * half_life.as_secs_f64() / LN_2;
        }
        let named = policy.queues.iter().zip(&used).filter(|(_, used)| **used > 0.0);
        self.milli_gpu_seconds = named.map(|(queue, used)| (queue.name.clone(), *used)).collect();
        self.until = Some(now.max(from));
        used
    }
}
