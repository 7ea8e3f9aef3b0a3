//! Gangs of other kinds, in managed namespaces. Each has a record, a LatticeGang, which is stored before
//! any of its gates is lifted. Those that are admitted are followed, and the rest offered to the scheduler.

mod writes;

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use lattice_common::{
    api::{Backends, Backfill, GangSlot, LatticeGang, LatticeJob, LatticeJobStatus},
    duration::between,
};

use super::{
    Context,
    candidate::{AdmittedGang, GangDecision, Gangs, QueuePolicy, WaitingGang},
};
use crate::{
    admission::{Shape, VolumeAffinity},
    cache::{Cache, Watched, digest},
    config::AdmissionMode,
    fleet::{Fleet, pods::PodFacts},
    lifecycle::{self, AdmissionTerms, Backoff, FaultHold, gang::Observed},
    scheduler::Repairs,
    workload::{
        Gang, PodSet,
        foreign::{self, ForeignGang, Owners, slots},
    },
    writer::Priority,
};

/// The watch of namespaces may be behind that of pods.
const LABEL_LAG: Duration = Duration::from_secs(3);

/// A namespace, and a gang's id.
type Key = (String, String);

#[derive(Default)]
pub(crate) struct GangReconciler {
    tracked: HashMap<Key, Tracked>,
    arrivals: u64,
    /// The labels of the topology, widest first.
    levels: Vec<String>,
}

#[derive(Default)]
struct Tracked {
    /// Its record, while that is being written.
    assumed: Option<Rc<LatticeGang>>,
    /// Its record as this pass sees it.
    record: Option<Rc<LatticeGang>>,
    about: Option<ObjectReference>,
    empty_since: Option<Timestamp>,
    deleted_since: Option<Timestamp>,
    /// With a digest of what they were worked out from.
    planned: Option<(u64, Vec<GangSlot>, Rc<Shape>)>,
    /// When a write of its record last showed.
    written: Option<Instant>,
    /// An admission whose write got no answer, and whose GPUs may have gone to others since.
    abandoned: Option<String>,
    size: u32,
    arrival: u64,
}

struct Surroundings<'a> {
    context: &'a Context<'a>,
    fleet: &'a Fleet,
    hold: &'a FaultHold,
    policy: &'a QueuePolicy,
    repairs: &'a Repairs,
    /// The namespaces in which a record's write hangs.
    hangs: HashMap<&'a str, Instant>,
}

fn is_queued(context: &Context<'_>, namespace: &str) -> bool {
    context.options.admission == AdmissionMode::Native && context.cache.is_managed(namespace)
}

/// Those that have pods, and those of which only a record is left.
fn all_gangs<'a>(context: &Context<'a>) -> BTreeMap<Key, ForeignGang<'a>> {
    let cache = context.cache;
    let pods = context
        .index
        .pods
        .gang_members()
        .filter(|pod| pod.admission().is_some() || is_queued(context, &pod.namespace))
        .filter(|pod| !foreign::claims_no_gpu(pod, cache));
    let mut gangs = foreign::group(pods, cache, Some(cache), context.now);
    let mut extra = Vec::new();
    for record in cache.gangs.all() {
        let (namespace, id, spec) =
            (record.namespace().unwrap_or_default(), record.name_any(), &record.spec);
        let gang = gangs.entry((namespace.clone(), id.clone())).or_insert_with(|| {
            let top = cache
                .owner(&spec.kind, &namespace, &spec.name)
                .ok()
                .flatten()
                .filter(|top| top.uid == id);
            ForeignGang {
                namespace,
                id,
                kind: spec.kind.clone(),
                name: spec.name.clone(),
                owner: top.clone(),
                top,
                ..ForeignGang::default()
            }
        });
        let admission = record.status.as_ref().and_then(|status| status.admission.as_ref());
        if let Some(attempt) =
            admission.filter(|found| found.ending.is_none()).and_then(|found| found.child.as_ref())
        {
            let pods = slots::fill(gang, &spec.slots, attempt).extra;
            gang.pods.retain(|(_, pod)| !pods.iter().any(|other| other.uid == pod.uid));
            extra.extend(pods.into_iter().map(|pod| gang.split_off(pod)));
        }
    }
    gangs.extend(extra.into_iter().map(|gang| ((gang.namespace.clone(), gang.id.clone()), gang)));
    gangs
}

fn key_of(job: &LatticeJob) -> Key {
    (job.namespace().unwrap_or_default(), job.uid().unwrap_or_default())
}

impl GangReconciler {
    /// Returns what the scheduler is to count, and to decide on.
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        hold: &FaultHold,
        policy: &QueuePolicy,
        repairs: &Repairs,
    ) -> Gangs {
        policy.or_default().levels().clone_into(&mut self.levels);
        let gated = context.index.pods.gang_members().filter(|pod| pod.gate().is_some());
        for pod in gated {
            if !is_queued(context, &pod.namespace) && between(pod.created, context.now) > LABEL_LAG
            {
                writes::lift_gate(context, pod, "no queue of ours is in charge of its namespace");
            } else if foreign::claims_no_gpu(pod, context.cache) {
                writes::lift_gate(context, pod, "its claims ask for no GPU");
            }
        }
        let mut offered =
            Gangs { waiting: Vec::with_capacity(self.tracked.len()), ..Gangs::default() };
        let hangs = context.writes.queue.hangs(writes::KIND, context.writes.now);
        let around = Surroundings { context, fleet, hold, policy, repairs, hangs };
        let mut earlier = std::mem::take(&mut self.tracked);
        for (key, gang) in all_gangs(context) {
            let stored = context.cache.gangs.get(&key.0, &key.1);
            let known = earlier.remove(&key);
            if stored.is_none() && gang.gated().next().is_none() {
                continue;
            }
            let mut tracked = known.unwrap_or_else(|| {
                self.arrivals += 1;
                Tracked { arrival: self.arrivals, ..Tracked::default() }
            });
            tracked.refresh(context, &gang, stored);
            tracked.follow(&around, &gang);
            tracked.offer(&around, &gang, &mut offered);
            self.tracked.insert(key, tracked);
        }
        offered
    }

    pub(crate) fn carry_out(
        &mut self,
        context: &Context<'_>,
        gangs: &Gangs,
        decisions: Vec<GangDecision>,
    ) {
        let now = context.now;
        for decision in decisions {
            let job = match &decision {
                GangDecision::Admit { waiting, .. } | GangDecision::Wait { waiting, .. } => {
                    &gangs.waiting[*waiting].job
                }
                GangDecision::Preempt { admitted, .. } => &gangs.admitted[*admitted].job,
            };
            let Some(tracked) = self.tracked.get_mut(&key_of(job)) else { continue };
            match decision {
                GangDecision::Admit { queue, nodes, backfill, .. } => {
                    tracked.admit(context, queue, nodes, backfill, &self.levels);
                }
                GangDecision::Wait { queue, reason, message, .. } => {
                    tracked.update(context, Priority::Report, |_, status| {
                        lifecycle::queue(status, reason, &message, now);
                        status.queue = Some(queue);
                    });
                }
                GangDecision::Preempt { message, nomination, .. } => {
                    tracked.update(context, Priority::Work, |_, status| {
                        lifecycle::preempt(status, &message, Some(nomination), now);
                    });
                }
            }
        }
    }
}

impl Tracked {
    fn refresh(
        &mut self,
        context: &Context<'_>,
        gang: &ForeignGang<'_>,
        stored: Option<Rc<LatticeGang>>,
    ) {
        let target = writes::storing(&gang.namespace, &gang.id, Priority::Work).target;
        let ended = self.assumed.take_if(|_| context.writes.queue.current(&target).is_none());
        let attempt =
            |record: &LatticeGang| record.status.as_ref()?.admission.as_ref()?.child.clone();
        if let Some(lost) = ended
            .as_deref()
            .and_then(attempt)
            .filter(|own| stored.as_deref().and_then(attempt).as_ref() != Some(own))
        {
            self.abandoned = Some(lost);
        }
        let version = |record: &Rc<LatticeGang>| record.metadata.resource_version.clone();
        if stored.as_ref().and_then(version) != self.record.as_ref().and_then(version) {
            self.written = Some(context.writes.now);
        }
        self.record = Some(stored.unwrap_or_else(|| Rc::new(writes::new_record(gang))));
        self.about = self.about.take().or_else(|| writes::subject(gang));
        self.empty_since =
            gang.live().next().is_none().then(|| self.empty_since.unwrap_or(context.now));
        let is_deleted = gang.pods.iter().all(|(_, pod)| pod.has_ended() && pod.deleting.is_none());
        self.deleted_since = is_deleted.then(|| self.deleted_since.unwrap_or(context.now));
        self.size = gang.size().filter(|_| self.empty_since.is_none()).unwrap_or(self.size);
    }

    fn status(&self) -> LatticeJobStatus {
        self.assumed
            .as_ref()
            .or(self.record.as_ref())
            .and_then(|record| record.status.clone())
            .unwrap_or_default()
    }

    /// Stores the change, if it is one and can be written now. Planning counts on a change to its admission at once.
    fn update(
        &mut self,
        context: &Context<'_>,
        priority: Priority,
        change: impl FnOnce(&mut lattice_common::api::LatticeGangSpec, &mut LatticeJobStatus),
    ) {
        let Some(before) = self.record.as_deref().filter(|_| self.assumed.is_none()) else {
            return;
        };
        let (mut spec, mut status) = (before.spec.clone(), self.status());
        let (reason, earlier) = (status.reason.clone(), status.clone());
        change(&mut spec, &mut status);
        if spec == before.spec && status == earlier {
            return;
        }
        spec.pods = spec.pods.max(self.size);
        let record = LatticeGang { metadata: before.metadata.clone(), spec, status: Some(status) };
        if writes::store(context, self.about.clone(), &record, &reason, priority)
            && priority == Priority::Work
        {
            self.assumed = Some(Rc::new(record));
        }
    }

    fn follow(&mut self, around: &Surroundings<'_>, gang: &ForeignGang<'_>) {
        let Surroundings { context, fleet, hold, policy, .. } = *around;
        let Some(record) = self
            .record
            .clone()
            .filter(|record| record.metadata.uid.is_some() && self.assumed.is_none())
        else {
            return;
        };
        if context.cache.owner(&record.spec.kind, &gang.namespace, &record.spec.name).is_err() {
            return;
        }
        let (mut spec, mut status) = (record.spec.clone(), self.status());
        if status.admission.as_ref().is_some_and(|admission| admission.child == self.abandoned) {
            let why = "its admission was stored after it had been given up on";
            return self.update(context, Priority::Work, |_, status| {
                lifecycle::undo_admission(status, why, context.now);
            });
        }
        let is_ending =
            status.admission.as_ref().is_some_and(|admission| admission.ending.is_some());
        let node = |name: &str, pod: Option<&PodFacts>| {
            let state = lifecycle::node_state(fleet, name, pod, is_ending, context.now);
            if is_ending { state } else { hold.judge(state, name, &gang.id, context.now) }
        };
        let policy = policy.or_default();
        let seen = Observed {
            gang,
            node: &node,
            policy,
            drained: &around.repairs.drained,
            empty_since: self.empty_since,
            deleted_since: self.deleted_since,
            now: context.now,
        };
        let action = lifecycle::gang::follow(&mut spec, &mut status, &seen);
        if spec != record.spec || Some(&status) != record.status.as_ref() {
            self.update(context, Priority::Work, |stored_spec, stored| {
                (*stored_spec, *stored) = (spec, status);
            });
        } else if let Some(action) = action {
            writes::act(context, fleet, gang, &record, action);
        }
    }

    fn offer(&mut self, around: &Surroundings<'_>, gang: &ForeignGang<'_>, offered: &mut Gangs) {
        let context = around.context;
        let Some(record) = self.assumed.clone().or(self.record.clone()) else { return };
        let job = gang.stand_in(self.status());
        offered
            .nominations
            .extend(lifecycle::nominations(job.status.iter()).into_iter().map(str::to_owned));
        let write = writes::storing(&gang.namespace, &gang.id, Priority::Work);
        let has_failed = context.writes.error(&write.target, write.purpose).is_some();
        if let Some(admission) = job.admission() {
            if admission.ending.is_none() {
                offered.expected.extend(slots::expected(
                    gang,
                    &record.spec.slots,
                    admission.child.as_deref().unwrap_or_default(),
                ));
            }
            offered.admitted.push(AdmittedGang {
                job,
                is_writable: self.assumed.is_none() && !has_failed,
                is_endless: gang.top.as_ref().is_some_and(|top| top.is_endless),
            });
            return;
        }
        let is_pausing = Backoff::of(&job).is_some_and(|backoff| backoff.until > context.now);
        let is_stopped =
            record.spec.has_suspended || gang.suspendable().is_some_and(|owner| owner.is_suspended);
        if is_pausing || is_stopped || job.phase().is_finished() || gang.gated().next().is_none() {
            return;
        }
        let policy =
            around.policy.parsed.as_ref().map_err(|why| ("InvalidPolicy", why.to_string()));
        let queue = policy.and_then(|policy| {
            policy.queue_of(&job).map_err(|why| {
                ("UnknownQueue", why.replace("spec.queueName", "the label lattice.dev/queue"))
            })
        });
        match lifecycle::gang::obstacle(gang, &self.status(), context.now).map_or(queue, Err) {
            Err((reason, why)) => self.update(context, Priority::Report, |_, status| {
                lifecycle::hold(status, reason, &why);
            }),
            // A gang whose record cannot be stored keeps no GPUs from others.
            Ok(_) if has_failed || around.hangs.get(gang.namespace.as_str()).is_some_and(|since| self.written < Some(*since)) => self.update(context, Priority::Report, |_, status| {
                lifecycle::hold(
                    status,
                    lifecycle::BLOCKED,
                    &format!("a write of its record, or of a neighbour's, has failed; it was tried again at {}", context.now),
                );
            }),
            Ok(queue) => {
                let shape = self.shape(context.cache, gang, &job);
                offered.waiting.push(WaitingGang {
                    job,
                    shape,
                    queue,
                    arrival: self.arrival,
                    is_stored: record.metadata.uid.is_some(),
                });
            }
        }
    }

    fn shape(&mut self, cache: &Cache, gang: &ForeignGang<'_>, job: &LatticeJob) -> Rc<Shape> {
        let avoided_nodes =
            job.status.as_ref().map(|status| status.avoided_nodes.clone()).unwrap_or_default();
        let pods: Vec<_> =
            gang.gated().map(|(_, pod)| pod.gate().map(|gate| &gate.version)).collect();
        let basis = digest(&(
            pods,
            gang.size(),
            &avoided_nodes,
            [
                cache.claims.version(),
                cache.claimed_by_templates.version(),
                cache.claimed_by_name.version(),
            ],
        ));
        if let Some((_, _, shape)) = self.planned.as_ref().filter(|(known, ..)| *known == basis) {
            return shape.clone();
        }
        let plan = gang.plan();
        let claims = plan
            .iter()
            .filter_map(|(_, set)| set.template.spec.as_ref()?.volumes.as_ref())
            .flatten();
        let volumes = claims.filter_map(|volume| {
            let claim = cache
                .claims
                .get(&gang.namespace, &volume.persistent_volume_claim.as_ref()?.claim_name)?;
            Some(VolumeAffinity {
                terms: cache.volumes.get("", claim.volume.as_ref()?)?.terms.clone(),
                one_node: false,
            })
        });
        let pod_sets: Vec<PodSet> = plan.iter().map(|(_, set)| set.clone()).collect();
        let shape = Rc::new(Shape::of_gang(
            Gang { pod_sets, avoided_nodes, ..Gang::default() },
            volumes.collect(),
        ));
        self.planned.insert((basis, slots::unplaced(&plan), shape)).2.clone()
    }

    fn admit(
        &mut self,
        context: &Context<'_>,
        queue: String,
        nodes: Vec<(String, u32)>,
        backfill: Option<Backfill>,
        levels: &[String],
    ) {
        let Some(((_, unplaced, shape), record)) = self.planned.as_ref().zip(self.record.as_ref())
        else {
            return;
        };
        let (mut slots, id) = (slots::of(unplaced, nodes), record.name_any());
        slots::order_by_topology(&mut slots, |name| {
            let node = context.cache.nodes.get("", name);
            levels.iter().filter_map(|key| node.as_ref()?.labels().get(key).cloned()).collect()
        });
        let mut terms = AdmissionTerms {
            queue: Some(queue),
            nodes: BTreeMap::new(),
            milli_gpu: shape.milli(),
            backends: Backends::default(),
        };
        for slot in &slots {
            *terms.nodes.entry(slot.node.clone()).or_default() += slot.pods;
        }
        self.update(context, Priority::Work, |spec, status| {
            lifecycle::admit(status, terms, context.now);
            lifecycle::note_backfill(status, backfill);
            status.backends = None;
            // A record can be made anew, so the number of an attempt would not tell two apart.
            if let Some(admission) = &mut status.admission {
                admission.child = Some(format!("{id}/{}", context.now.as_millisecond()));
            }
            spec.slots = slots;
        });
    }
}
