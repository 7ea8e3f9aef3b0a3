//! Native admission: planning, storing what was decided, and telling everyone why they wait.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{api::names, cluster::ClusterError, duration::between, metrics::NO_LABELS};
use lattice_controller::{
    admission::{self, Admitted, Decision, Input, Ledger, Memory, Policy, Summary, Waiting},
    lifecycle,
};

use super::{
    Candidate, Pass, Update,
    accounts::{Accounts, attempt_key},
    charges::{Charges, charged_queue},
    round::{Round, queue_states},
    store_all,
};
use crate::{
    context::{Context, MOST_WRITES, named},
    roster::Roster,
    world::facts::JobEntry,
};

const SUMMARY_PERIOD: Duration = Duration::from_millis(900);

/// For this long after an admission, jobs count as starting.
const STARTING: Duration = Duration::from_secs(4);
/// While jobs are starting, telling a long queue why it waits must not take the API server from
/// them. So after a burst of [`MOST_WRITES`], one more job is told in each of these.
const TELLING: Duration = Duration::from_millis(250);

type Parsed = Result<Rc<Policy>, String>;

#[derive(Default)]
pub(super) struct Queues {
    /// The policy's text, and what it parsed to.
    policy: Option<(Option<Vec<u8>>, Parsed)>,
    memory: Memory,
    /// Since when each running job's checkpoint has been putting off its preemption.
    checkpointing: HashMap<String, Timestamp>,
    summarised: Option<Timestamp>,
    /// Moves on by [`TELLING`] for each job that is told why it waits, and never passes the present.
    told_until: Timestamp,
    last_admission: Timestamp,
    charges: Charges,
}

impl Queues {
    pub(super) fn bind_timeout(&mut self, context: &Context<'_>) -> Duration {
        self.policy(context).map_or(Policy::default().bind_timeout, |policy| policy.bind_timeout)
    }

    /// Notes what each attempt counts for, before any is given the chance to end.
    pub(super) fn charge(&mut self, context: &Context<'_>, roster: &Roster) {
        if let Ok(policy) = self.policy(context) {
            self.charges.note(&policy, roster);
        }
    }

    fn policy(&mut self, context: &Context<'_>) -> Parsed {
        let (namespace, name) = (&context.options.namespace, names::QUEUES_CONFIG_MAP);
        let stored = context.world.config_maps.get(namespace, name);
        let text = stored
            .as_ref()
            .and_then(|map| lattice_common::source::document_in(map, &[names::QUEUES_KEY]).ok());
        let parse = || match text {
            Some(text) => Policy::parse(text).map(Rc::new).map_err(|error| {
                format!("the queue policy in ConfigMap {namespace}/{name} is invalid: {error}")
            }),
            None => Err(format!(
                "there is no queue policy; create ConfigMap {namespace}/{name} with the key {}",
                names::QUEUES_KEY
            )),
        };
        let known = self.policy.take().filter(|(known, _)| known.as_deref() == text);
        self.policy.insert(known.unwrap_or_else(|| (text.map(<[u8]>::to_vec), parse()))).1.clone()
    }

    pub(super) async fn pass<'a>(
        &mut self,
        pass: &'a Pass<'a>,
        roster: &'a Roster,
        candidates: &'a [Candidate<'a>],
    ) -> Result<(), ClusterError> {
        let (context, now) = (pass.context, pass.context.now);
        // The summary of a long queue is a large write.
        let period =
            SUMMARY_PERIOD * u32::try_from(1 + candidates.len() / 2500).unwrap_or(1).min(5);
        let summary_is_due = self.summarised.is_none_or(|last| between(last, now) >= period);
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
                    Update::of(&candidate.listed.entry, |status| {
                        lifecycle::queue(status, "InvalidPolicy", &problem, now);
                    })
                };
                store_all(context, candidates.iter().filter_map(hold)).await?;
                publish(context, &Summary::of_problem(problem)).await;
                return Ok(());
            }
        };

        let (waiting, entries, misplaced) = sort_into_queues(pass, roster, &policy, candidates);
        let (admitted_entries, mut admitted): (Vec<_>, Vec<_>) =
            self.admitted(roster, &policy, now).into_iter().unzip();
        self.charges.note(&policy, roster);
        self.charges.add_stragglers(pass, &policy, &mut admitted);
        let accounts = Accounts::read(context);
        let ledger =
            if waiting.is_empty() { Ledger::default() } else { accounts.ledger(pass, roster) };
        let input =
            Input { ledger: &ledger, policy: &policy, waiting: &waiting, admitted: &admitted, now };
        let plan = admission::plan(&input, &mut self.memory);
        let round = Round {
            states: queue_states(&input, &plan),
            input,
            waiting: entries,
            admitted: admitted_entries,
            plan,
        };
        if round.plan.decisions.iter().any(|(_, decision)| matches!(decision, Decision::Admit(_))) {
            self.last_admission = now;
        }
        let is_busy = between(self.last_admission, now) < STARTING;

        store_all(context, round.admissions(pass)).await?;
        store_all(context, round.evictions()).await?;
        let waits = misplaced.into_iter().chain(round.waits(summary_is_due));
        store_all(context, self.ration(waits, is_busy, now)).await?;
        if summary_is_due {
            round.export(context);
            publish(context, &round.summary()).await;
        }
        Ok(())
    }

    fn ration<T>(
        &mut self,
        waits: impl Iterator<Item = T>,
        is_busy: bool,
        now: Timestamp,
    ) -> Vec<T> {
        let burst = TELLING * u32::try_from(MOST_WRITES).unwrap_or(0);
        let mut saved = if is_busy { between(self.told_until, now).min(burst) } else { burst };
        let allowed = saved.as_millis() / TELLING.as_millis();
        let told: Vec<_> =
            waits.take(allowed.try_into().unwrap_or(0)).inspect(|_| saved -= TELLING).collect();
        self.told_until = now - saved;
        told
    }

    fn admitted<'a>(
        &mut self,
        roster: &'a Roster,
        policy: &Policy,
        now: Timestamp,
    ) -> Vec<(&'a JobEntry, Admitted<'a>)> {
        let (mut earlier, mut all) = (std::mem::take(&mut self.checkpointing), Vec::new());
        for listed in roster.started() {
            let (entry, Some(admission)) = (&*listed.entry, listed.entry.job.admission()) else {
                continue;
            };
            let job = &entry.job;
            // The bound runs from when the annotation came into force, so that renewing it does not help.
            let since = policy
                .defers_preemption(job, now, now)
                .then(|| earlier.remove(entry.uid()).unwrap_or(now));
            self.checkpointing.extend(since.map(|since| (entry.uid().to_owned(), since)));

            all.extend((admission.milli_gpu > 0).then(|| {
                (
                    entry,
                    Admitted {
                        attempt: attempt_key(entry),
                        queue: charged_queue(policy, job),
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
    roster: &Roster,
    policy: &Rc<Policy>,
    candidates: &'a [Candidate<'a>],
) -> (Vec<Waiting<'a>>, Vec<&'a JobEntry>, Vec<Update<'a>>) {
    let claims: HashSet<_> = roster.claims().collect();
    let claimants: HashSet<_> = claims.iter().filter_map(|claim| claim.split('/').next()).collect();
    let (mut waiting, mut entries, mut misplaced) =
        (Vec::with_capacity(candidates.len()), Vec::with_capacity(candidates.len()), Vec::new());
    for Candidate { listed, shape } in candidates {
        let entry = &*listed.entry;
        let (job, uid) = (&entry.job, entry.uid());
        let created = job.creation_timestamp().map_or(pass.context.now, |time| time.0);
        match listed.queue(policy) {
            Ok(queue) => {
                entries.push(entry);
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

async fn publish(context: &Context<'_>, summary: &Summary) {
    context
        .publish(
            named(names::SUMMARY_CONFIG_MAP),
            names::SUMMARY_KEY,
            serde_json::to_string(summary).unwrap_or_default(),
        )
        .await;
}
