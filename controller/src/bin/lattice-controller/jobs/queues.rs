//! Native admission: planning, storing what was decided, and telling everyone why they wait.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::names,
    cluster::ClusterError,
    duration::between,
    metrics::{NO_LABELS, sample},
};
use lattice_controller::{
    admission::{
        self, Admitted, Decision, Input, Ledger, Memory, Plan, Policy, QueueState, Summary, Wait,
        Waiting,
    },
    lifecycle::{self, Grant},
};

use super::{Candidate, Pass, Update, accounts::attempt_key, store_all};
use crate::{
    context::{Context, MOST_WRITES, named},
    world::facts::JobEntry,
};

/// So many jobs at the front have their message kept current. The others' would be a storm of writes.
const KEPT_CURRENT: usize = 3;
const SUMMARY_PERIOD: Duration = Duration::from_millis(900);

type Parsed = Result<Rc<Policy>, String>;

#[derive(Default)]
pub(super) struct Queues {
    /// The policy's text, and what it parsed to.
    policy: Option<(Option<String>, Parsed)>,
    memory: Memory,
    /// Since when each running job's checkpoint has been putting off its preemption.
    checkpointing: HashMap<String, Timestamp>,
    summarised: Option<Timestamp>,
    /// By attempt: its queue and what it counts for, until its last pod has stopped.
    charged: HashMap<String, (String, i64)>,
}

/// One plan, with what it was made from.
struct Round<'a> {
    input: Input<'a>,
    waiting: Vec<&'a JobEntry>,
    admitted: Vec<&'a JobEntry>,
    plan: Plan,
    states: Vec<QueueState>,
}

impl Queues {
    pub(super) fn bind_timeout(&self) -> Duration {
        self.policy
            .as_ref()
            .and_then(|(_, parsed)| parsed.as_ref().ok())
            .map_or(Policy::default().bind_timeout, |policy| policy.bind_timeout)
    }

    fn policy(&mut self, context: &Context<'_>) -> Parsed {
        let (namespace, name) = (&context.options.namespace, names::QUEUES_CONFIG_MAP);
        let stored = context.world.config_maps.get(namespace, name);
        let text = stored.as_ref().and_then(|map| map.data.as_ref()?.get(names::QUEUES_KEY));
        let parse = || match text {
            Some(text) => Policy::parse(text).map(Rc::new).map_err(|error| {
                format!("the queue policy in ConfigMap {namespace}/{name} is invalid: {error}")
            }),
            None => Err(format!(
                "there is no queue policy; create ConfigMap {namespace}/{name} with the key {}",
                names::QUEUES_KEY
            )),
        };
        let known = self.policy.take().filter(|(known, _)| known.as_ref() == text);
        self.policy.insert(known.unwrap_or_else(|| (text.cloned(), parse()))).1.clone()
    }

    pub(super) async fn pass<'a>(
        &mut self,
        pass: &'a Pass<'a>,
        candidates: &'a [Candidate<'a>],
        ledger: &impl Deref<Target = Ledger<'a>>,
    ) -> Result<(), ClusterError> {
        let (context, now) = (pass.context, pass.context.now);
        let summary_is_due =
            self.summarised.is_none_or(|last| between(last, now) >= SUMMARY_PERIOD);
        self.summarised = if summary_is_due { Some(now) } else { self.summarised };
        let policy = self.policy(context);
        context
            .metrics
            .policy_valid
            .with_label_values(NO_LABELS)
            .set(u8::from(policy.is_ok()).into());
        let policy = match policy {
            Ok(policy) => policy,
            Err(problem) => {
                let hold = |candidate: &Candidate<'a>| {
                    Update::of(candidate.entry, |status| {
                        lifecycle::queue(status, "InvalidPolicy", &problem, now);
                    })
                };
                store_all(context, candidates.iter().filter_map(hold)).await?;
                publish(context, &Summary::of_problem(problem)).await;
                return Ok(());
            }
        };

        let (waiting, entries, misplaced) = sort_into_queues(pass, &policy, candidates);
        let (admitted_entries, mut admitted): (Vec<_>, Vec<_>) =
            self.admitted(pass, &policy).into_iter().unzip();
        self.charge_stragglers(pass, &policy, &mut admitted);
        let empty = Ledger::default();
        let input = Input {
            ledger: if waiting.is_empty() { &empty } else { ledger },
            policy: &policy,
            waiting: &waiting,
            admitted: &admitted,
            now,
        };
        let plan = admission::plan(&input, &mut self.memory);
        let round = Round {
            states: queue_states(&input, &plan),
            input,
            waiting: entries,
            admitted: admitted_entries,
            plan,
        };
        store_all(context, round.admissions(pass)).await?;
        store_all(context, round.evictions()).await?;
        store_all(context, misplaced.into_iter().chain(round.waits(summary_is_due))).await?;
        if summary_is_due {
            round.export(context);
            publish(context, &round.summary()).await;
        }
        Ok(())
    }

    /// Adds the attempts of finished and deleted jobs whose pods are still stopping.
    fn charge_stragglers<'a>(
        &mut self,
        pass: &'a Pass<'a>,
        policy: &Policy,
        admitted: &mut Vec<Admitted<'a>>,
    ) {
        let current = admitted.iter().filter_map(|job| {
            Some((job.attempt.to_owned(), (policy.queues[job.queue?].name.clone(), job.milli)))
        });
        for (attempt, (queue, milli)) in std::mem::replace(&mut self.charged, current.collect()) {
            let live = pass
                .pods_of
                .get_key_value(attempt.as_str())
                .filter(|(_, pods)| pods.iter().any(|pod| pod.node.is_some() && !pod.has_ended()));
            if let Some((key, _)) = live.filter(|_| !self.charged.contains_key(&attempt)) {
                admitted.push(Admitted {
                    attempt: key,
                    queue: policy.queue(&queue),
                    priority: 0,
                    milli,
                    since: pass.context.now,
                    evictable: false,
                    stopping: true,
                });
                self.charged.insert(attempt, (queue, milli));
            }
        }
    }

    fn admitted<'a>(
        &mut self,
        pass: &'a Pass<'a>,
        policy: &Policy,
    ) -> Vec<(&'a JobEntry, Admitted<'a>)> {
        let (now, mut earlier) = (pass.context.now, std::mem::take(&mut self.checkpointing));
        let mut all = Vec::new();
        for (entry, admission) in
            pass.jobs.iter().filter_map(|entry| Some((&**entry, entry.job.admission()?)))
        {
            let job = &entry.job;
            // The bound runs from when the annotation came into force, so that renewing it does not help.
            let since = policy
                .defers_preemption(job, now, now)
                .then(|| earlier.remove(entry.uid()).unwrap_or(now));
            self.checkpointing.extend(since.map(|since| (entry.uid().to_owned(), since)));
            let queue = job.status.as_ref().and_then(|status| status.queue.as_ref());
            all.extend((admission.milli_gpu > 0).then(|| {
                (
                    entry,
                    Admitted {
                        attempt: attempt_key(entry),
                        queue: queue
                            .map_or_else(|| policy.queue_of(job).ok(), |name| policy.queue(name)),
                        priority: job.spec.priority,
                        milli: admission.milli_gpu,
                        since: admission.time.0,
                        evictable: job.spec.preemptible
                            && !since
                                .is_some_and(|since| policy.defers_preemption(job, since, now)),
                        stopping: admission.ending.is_some(),
                    },
                )
            }));
        }
        all
    }
}

/// The jobs that have a queue, with their entries, and updates for those that have none.
fn sort_into_queues<'a>(
    pass: &Pass<'a>,
    policy: &Policy,
    candidates: &'a [Candidate<'a>],
) -> (Vec<Waiting<'a>>, Vec<&'a JobEntry>, Vec<Update<'a>>) {
    let statuses = pass.jobs.iter().filter_map(|entry| entry.job.status.as_ref());
    let endings = statuses.flat_map(|status| {
        status
            .last_ending
            .iter()
            .chain(status.admission.iter().flat_map(|admission| &admission.ending))
    });
    let claims: HashSet<_> = endings.filter_map(|ending| ending.held_for.as_deref()).collect();
    let claimants: HashSet<_> = claims.iter().filter_map(|claim| claim.split('/').next()).collect();
    let (mut waiting, mut entries, mut misplaced) = (Vec::new(), Vec::new(), Vec::new());
    for Candidate { entry, shape } in candidates {
        let (job, uid) = (&entry.job, entry.uid());
        let created = job.creation_timestamp().map_or(pass.context.now, |time| time.0);
        match policy.queue_of(job) {
            Ok(queue) => {
                entries.push(*entry);
                waiting.push(Waiting {
                    priority: job.spec.priority,
                    arrival: (created.as_second(), entry.arrival),
                    since: job
                        .status
                        .as_ref()
                        .and_then(|status| status.last_ending.as_ref())
                        .map_or(created, |ending| ending.time.0),
                    has_claim: claimants.contains(uid)
                        && claims.contains(lifecycle::claim(uid, job.status.as_ref()).as_str()),
                    uid,
                    queue,
                    shape,
                });
            }
            Err(why) if misplaced.len() < MOST_WRITES => {
                misplaced.extend(Update::of(entry, |status| {
                    lifecycle::queue(status, "UnknownQueue", &why, pass.context.now);
                }));
            }
            Err(_) => {}
        }
    }
    (waiting, entries, misplaced)
}

fn queue_states(input: &Input<'_>, plan: &Plan) -> Vec<QueueState> {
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
    fn admissions(&self, pass: &Pass<'_>) -> impl Iterator<Item = Update<'a>> {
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

    fn evictions(&self) -> impl Iterator<Item = Update<'a>> {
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

    /// A job is written when it first waits, or for another kind of reason. Details change too often.
    fn waits(&self, refresh_front: bool) -> impl Iterator<Item = Update<'a>> {
        self.still_waiting().enumerate().filter_map(move |(place, (index, wait))| {
            let (entry, queue) = (
                self.waiting[index],
                &self.input.policy.queues[self.input.waiting[index].queue].name,
            );
            let reason = match wait {
                Wait::TooLargeForQueue => "TooLargeForQueue",
                Wait::QueueFull | Wait::Capacity => "Waiting",
                Wait::Reserved => "Reserved",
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
            Update::of(entry, |status| {
                lifecycle::queue(
                    status,
                    reason,
                    &format!("{}{dated}", self.explain(index, wait)),
                    self.input.now,
                );
                status.queue = Some(queue.clone());
            })
        })
    }

    fn summary(&self) -> Summary {
        let mut examples = HashMap::new();
        let jobs: Vec<_> = (self.still_waiting())
            .map(|(index, wait)| {
                let job = &self.input.waiting[index];
                let about_queue =
                    matches!(wait, Wait::QueueFull | Wait::TooLargeForQueue).then_some(job.queue);
                (
                    job.uid,
                    *examples.entry((job.shape.key, wait, about_queue)).or_insert((index, wait)),
                )
            })
            .collect();
        Summary::new(self.states.clone(), jobs.into_iter(), |(index, wait)| {
            self.explain(index, wait)
        })
    }

    fn export(&self, context: &Context<'_>) {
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

async fn publish(context: &Context<'_>, summary: &Summary) {
    context
        .publish(
            named(names::SUMMARY_CONFIG_MAP),
            names::SUMMARY_KEY,
            serde_json::json!(summary).to_string(),
        )
        .await;
}
