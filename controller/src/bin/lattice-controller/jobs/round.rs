//! What one plan comes to: admissions, evictions, the reasons of those that wait, and metrics.

use std::collections::HashMap;

use lattice_common::metrics::sample;
use lattice_controller::{
    admission::{self, Decision, Input, Plan, QueueState, Summary, Wait},
    lifecycle::{self, Grant},
};

use super::{Pass, Update};
use crate::{context::Context, world::facts::JobEntry};

/// So many jobs at the front have their message kept current. The others' would be a storm of writes.
const KEPT_CURRENT: usize = 3;

/// One plan, with what it was made from.
pub(super) struct Round<'a> {
    pub(super) input: Input<'a>,
    pub(super) waiting: Vec<&'a JobEntry>,
    pub(super) admitted: Vec<&'a JobEntry>,
    pub(super) plan: Plan,
    pub(super) states: Vec<QueueState>,
}

pub(super) fn queue_states(input: &Input<'_>, plan: &Plan) -> Vec<QueueState> {
    let state = |queue: &admission::Queue| {
        let admission::Queue { guarantee, cap, weight, borrow, .. } = *queue;
        QueueState {
            name: queue.name.clone(),
            guarantee,
            cap,
            weight,
            borrow,
            ..QueueState::default()
        }
    };
    let mut states: Vec<_> = input.policy.queues.iter().map(state).collect();
    let holding = input.admitted.iter().filter_map(|job| Some((job.queue?, job.milli, true)));
    let planned = plan
        .decisions
        .iter()
        .map(|(index, decision)| (&input.waiting[*index], matches!(decision, Decision::Admit(_))));
    for (queue, milli, is_admitted) in
        holding.chain(planned.map(|(job, is_admitted)| (job.queue, job.shape.milli(), is_admitted)))
    {
        let state = &mut states[queue];
        let (gpus, jobs) = if is_admitted {
            (&mut state.used, &mut state.admitted)
        } else {
            (&mut state.wanted, &mut state.waiting)
        };
        (*gpus, *jobs) = (*gpus + milli, *jobs + 1);
    }
    states
}

impl<'a> Round<'a> {
    pub(super) fn admissions(&self, pass: &Pass<'_>) -> impl Iterator<Item = Update<'a>> {
        self.plan.decisions.iter().filter_map(|(index, decision)| {
            let Decision::Admit(placement) = decision else { return None };
            let (entry, job) = (self.waiting[*index], &self.input.waiting[*index]);
            let grant = Grant {
                queue: Some(self.input.policy.queues[job.queue].name.clone()),
                nodes: placement
                    .iter()
                    .map(|(site, workers)| {
                        (self.input.ledger.sites[*site].name.to_owned(), *workers)
                    })
                    .collect(),
                milli_gpu: job.shape.milli(),
                backends: pass.scene.platform.for_job(&entry.job).backends,
            };
            Update::of(entry, |status| lifecycle::admit(status, grant, self.input.now))
        })
    }

    pub(super) fn evictions(&self) -> impl Iterator<Item = Update<'a>> {
        self.plan.evictions.iter().filter_map(|(victim, index)| {
            let (victim, by) = (self.admitted[*victim], self.waiting[*index]);
            // Another namespace's jobs are not this tenant's to know by name.
            let who = if victim.namespace() == by.namespace() {
                format!("job {}", by.name())
            } else {
                "a job".to_owned()
            };
            let queue = &self.input.policy.queues[self.input.waiting[*index].queue].name;
            let message = format!(
                "preempted for {who} of priority {} in queue {queue}",
                by.job.spec.priority
            );
            let claim = lifecycle::claim(by.uid(), by.job.status.as_ref());
            Update::of(victim, |status| {
                lifecycle::preempt(status, &message, Some(claim), self.input.now);
            })
        })
    }

    fn still_waiting(&self) -> impl Iterator<Item = (usize, Wait)> {
        self.plan.decisions.iter().filter_map(|(index, decision)| {
            if let Decision::Wait(wait) = decision { Some((*index, *wait)) } else { None }
        })
    }

    fn explain(&self, index: usize, wait: Wait) -> String {
        let job = &self.input.waiting[index];
        admission::explain(
            wait,
            job.shape,
            &self.input.policy.queues[job.queue],
            self.states[job.queue].used,
            self.input.ledger,
        )
    }

    /// Equal for jobs that have the same explanation, which takes a look at every node.
    fn cause(&self, index: usize, wait: Wait) -> (u64, Wait, Option<usize>) {
        let job = &self.input.waiting[index];
        let about_queue =
            matches!(wait, Wait::QueueFull | Wait::QuotaReserved | Wait::TooLargeForQueue);
        (job.shape.key, wait, about_queue.then_some(job.queue))
    }

    /// A job is written when it first waits, or for another kind of reason. Details change too often.
    pub(super) fn waits(&self, refresh_front: bool) -> impl Iterator<Item = Update<'a>> {
        let mut explained = HashMap::new();
        self.still_waiting().enumerate().filter_map(move |(place, (index, wait))| {
            let (entry, queue) = (
                self.waiting[index],
                &self.input.policy.queues[self.input.waiting[index].queue].name,
            );
            let reason = match wait {
                Wait::TooLargeForQueue => "TooLargeForQueue",
                Wait::QueueFull | Wait::Capacity => "Waiting",
                Wait::Reserved | Wait::QuotaReserved => "Reserved",
                Wait::Victims => "Preempting",
            };
            let stored = entry
                .job
                .status
                .as_ref()
                .filter(|status| status.observed_generation == entry.job.metadata.generation);
            let is_current = stored.is_some_and(|status| {
                status.reason == reason && status.queue.as_ref() == Some(queue)
            });
            if is_current && !(refresh_front && place < KEPT_CURRENT) {
                return None;
            }
            let dated = if place < KEPT_CURRENT {
                String::new()
            } else {
                format!(" (as it was queued; `lattice why {}` is current)", entry.name())
            };
            let why = explained
                .entry(self.cause(index, wait))
                .or_insert_with(|| self.explain(index, wait));
            Update::of(entry, |status| {
                lifecycle::queue(status, reason, &format!("{why}{dated}"), self.input.now);
                status.queue = Some(queue.clone());
            })
        })
    }

    pub(super) fn summary(&self) -> Summary {
        let mut examples = HashMap::new();
        let jobs: Vec<_> = (self.still_waiting())
            .map(|(index, wait)| {
                let example = examples.entry(self.cause(index, wait)).or_insert((index, wait));
                (self.input.waiting[index].uid, *example)
            })
            .collect();
        Summary::new(self.states.clone(), jobs.into_iter(), |(index, wait)| {
            self.explain(index, wait)
        })
    }

    pub(super) fn export(&self, context: &Context<'_>) {
        let metrics = context.metrics;
        let gpus = |milli: i64| f64::from(u32::try_from(milli).unwrap_or(u32::MAX)) / 1000.0;
        [&metrics.queue_gpus, &metrics.queue_jobs, &metrics.unmet_gpus]
            .into_iter()
            .for_each(prometheus::GaugeVec::reset);
        for QueueState { name, guarantee, cap, used, wanted, admitted, waiting, .. } in &self.states
        {
            for (state, milli) in [
                ("used", *used),
                ("waiting", *wanted),
                ("guarantee", (*guarantee).into()),
                ("cap", (*cap).into()),
            ] {
                metrics.queue_gpus.with_label_values(&[name, state]).set(gpus(milli));
            }
            for (state, jobs) in [("admitted", admitted), ("waiting", waiting)] {
                metrics.queue_jobs.with_label_values(&[name, state]).set(sample(*jobs));
            }
        }
        for (index, _) in
            self.still_waiting().filter(|(_, wait)| matches!(wait, Wait::Capacity | Wait::Reserved))
        {
            let job = &self.input.waiting[index];
            let model = self.waiting[index]
                .job
                .spec
                .gpu
                .as_ref()
                .and_then(|gpu| gpu.model.as_deref())
                .unwrap_or("any");
            metrics
                .unmet_gpus
                .with_label_values(&[&self.states[job.queue].name, model])
                .add(gpus(job.shape.milli()));
        }
    }
}
