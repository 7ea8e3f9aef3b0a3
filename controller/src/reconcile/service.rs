//! LatticeServices: keeping their objects as compiled, and their status true.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{LatticeService, names},
    duration::between,
};
use serde_json::Value;

use super::{
    Context,
    candidate::QueuePolicy,
    children::{self, Desired},
    compiler::{Compiler, check_claims, too_large},
    context::event,
};
use crate::{
    cache::{Cached, Child, Watched, digest},
    compile::{Workload, WorkloadKind, closed_dependencies, service},
    fleet::{
        Fleet, PodInfo,
        pods::{PodFacts, PodPhase},
    },
    lifecycle::{
        self, FaultHold, NodeState,
        mesh::{self, Breaches},
        service::Observed,
    },
    writer::{Change, Priority},
};

const APPLY: &str = "apply";
/// Long enough to cover the start of a stopped replica's successor.
const ALARM_SHOWN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct ServiceReconciler {
    /// By UID.
    services: HashMap<String, Tracked>,
}

#[derive(Default)]
struct Tracked {
    desired: Option<Desired>,
    /// Why it cannot be compiled.
    refusal: Option<String>,
    /// What was last wrong with a running replica, and when.
    alarm: Option<(String, Timestamp)>,
    /// Why a replica stays on a faulted GPU.
    held: Option<String>,
    /// Why a replica is to give its GPUs back. In a managed namespace its admission sees to that.
    false_start: Option<String>,
    generation: Option<i64>,
    edited: Timestamp,
    /// The latest eviction of a replica, and when it was.
    eviction: Option<(String, Timestamp)>,
}

impl ServiceReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        compiler: &Compiler,
        breaches: &Breaches,
        hold: &FaultHold,
        policy: &QueuePolicy,
    ) {
        let mut earlier = std::mem::take(&mut self.services);
        if context.cache.services.is_empty() {
            return;
        }
        let waiting = context.index.pods.live().filter(|pod| pod.deleting.is_none());
        let troubles: HashMap<_, _> = waiting
            .filter_map(|pod| {
                let service = pod.service.as_deref()?;
                let waiting =
                    pod.gate().and_then(|_| context.cache.gangs.get(&pod.namespace, &pod.uid));
                let why = waiting.and_then(|gang| {
                    Some(format!("it waits for admission: {}", gang.status.as_ref()?.message))
                });
                Some(((pod.namespace.as_str(), service), why.or(pod.trouble.clone())?))
            })
            .collect();
        let faulted = faulted_replicas(context, fleet, hold);
        let starting = starting_replicas(context);
        for service in context.cache.services.all() {
            if service.metadata.deletion_timestamp.is_some() {
                continue;
            }
            let uid = service.uid().unwrap_or_default();
            let mut tracked = earlier.remove(&uid).unwrap_or_default();
            tracked.keep_encrypted(context, compiler, breaches, &service);
            tracked.held = None;
            let starting = starting.get(uid.as_str()).map_or(&[][..], Vec::as_slice);
            tracked.find_false_start(context, policy, &service, starting);
            for (pod, state) in faulted.get(uid.as_str()).into_iter().flatten() {
                tracked.leave_faulted_gpu(context, hold, &service, pod, state);
            }
            if let Some(applied) = tracked.apply(context, compiler, &service, &uid) {
                let (namespace, name) =
                    (service.namespace().unwrap_or_default(), service.name_any());
                let trouble =
                    troubles.get(&(namespace.as_str(), name.as_str())).map(String::as_str);
                tracked.report(
                    context,
                    compiler,
                    &service,
                    applied.as_ref().map_err(String::as_str).copied(),
                    trouble,
                );
            }
            self.services.insert(uid, tracked);
        }
    }
}

fn is_gated(context: &Context<'_>, service: &LatticeService) -> bool {
    service.spec.gpu.is_some()
        && context.cache.is_managed(service.metadata.namespace.as_deref().unwrap_or_default())
}

/// By their service's UID.
fn starting_replicas<'a>(context: &Context<'a>) -> HashMap<&'a str, Vec<&'a PodInfo>> {
    let mut starting: HashMap<_, Vec<_>> = HashMap::new();
    let replicas = context.index.pods.live().filter(|pod| pod.service.is_some());
    for pod in replicas.filter(|pod| pod.phase == PodPhase::Pending) {
        starting.entry(pod.workload.as_deref().unwrap_or_default()).or_default().push(&**pod);
    }
    starting
}

/// By their service's UID.
fn faulted_replicas<'a>(
    context: &Context<'a>,
    fleet: &Fleet,
    hold: &FaultHold,
) -> HashMap<&'a str, Vec<(&'a PodFacts, NodeState)>> {
    let mut faulted: HashMap<_, Vec<_>> = HashMap::new();
    for pod in context.index.pods.live() {
        let (Some(name), Some(node)) = (&pod.service, &pod.node) else { continue };
        let state = lifecycle::node_state(fleet, node, Some(pod), false, context.now);
        if !matches!(state, NodeState::Faulted { .. }) {
            continue;
        }
        let service = context.cache.services.get(&pod.namespace, name);
        let has_gpus = service.is_some_and(|service| service.spec.gpu.is_some());
        if let Some(uid) = pod.workload.as_deref().filter(|_| has_gpus && pod.deleting.is_none()) {
            faulted
                .entry(uid)
                .or_default()
                .push((&pod.facts, hold.judge(state, node, &pod.uid, context.now)));
        }
    }
    faulted
}

impl Tracked {
    fn find_false_start(
        &mut self,
        context: &Context<'_>,
        policy: &QueuePolicy,
        service: &LatticeService,
        starting: &[&PodInfo],
    ) {
        let generation = service.metadata.generation;
        let observed = service.status.as_ref().and_then(|status| status.observed_generation);
        if std::mem::replace(&mut self.generation, generation) != generation
            && observed != generation
        {
            self.edited = context.now;
        }
        let timeout = policy.or_default().start_timeout;
        let of_replica = |pod: &&PodInfo| {
            let warning = || Some(context.index.warning(&pod.uid)?.text.as_str());
            let cause = pod.trouble.as_deref().or_else(warning);
            lifecycle::service::false_start(pod, cause, self.edited, timeout, context.now)
        };
        let applies = service.spec.gpu.is_some() && !is_gated(context, service);
        self.false_start = starting.iter().filter(|_| applies).find_map(of_replica);
    }

    fn leave_faulted_gpu(
        &mut self,
        context: &Context<'_>,
        hold: &FaultHold,
        service: &LatticeService,
        pod: &PodFacts,
        state: &NodeState,
    ) {
        let node = pod.node.as_deref().unwrap_or_default();
        let NodeState::Faulted { why, confirmed: true } = state else {
            self.held = hold.explain(state, node).or(self.held.take());
            return;
        };
        let message =
            format!("replica {} was evicted, as node {node} has a fatal fault: {why}", pod.name);
        let news = event(service, true, "NodeFault", &message);
        if context.stop_pod(pod, &message, Some(news)) {
            self.eviction = Some((message, context.now));
        }
    }

    /// Whether its objects are as compiled, or why not. `None` while they are being written.
    fn apply(
        &mut self,
        context: &Context<'_>,
        compiler: &Compiler,
        service: &Cached<LatticeService>,
        uid: &str,
    ) -> Option<Result<(), String>> {
        let basis = compiler.basis(
            WorkloadKind::Service,
            &service.metadata,
            !service.spec.resources.is_empty(),
        );
        let of_claims = (!service.spec.resource_claims.is_empty())
            .then(|| context.cache.device_classes.version());
        let is_held_back = lifecycle::service::held_back(service).is_some();
        let basis = digest(&(basis, of_claims, is_gated(context, service), is_held_back));
        let mut compiled = None;
        if self.desired.as_ref().is_none_or(|desired| desired.basis != basis) {
            let objects = self.compile(context, compiler, service, uid);
            self.desired = Some(Desired::new(context, basis, &objects));
            compiled = Some(objects);
        }
        let desired = self.desired.as_ref()?;
        let pruning =
            if self.refusal.is_some() { Vec::new() } else { desired.pruning(context, uid) };
        let is_in_place = desired.is_in_place(context, uid);
        let target =
            children::of_service(&service.namespace().unwrap_or_default(), &service.name_any());
        let error = context.writes.error(&target, APPLY);
        if !is_in_place || !pruning.is_empty() {
            context.writes.submit(target.write(APPLY, Priority::Work).based_on(basis), || {
                let objects =
                    compiled.unwrap_or_else(|| self.compile(context, compiler, service, uid));
                let notice = (!pruning.is_empty())
                    .then(|| "deleted objects that it no longer compiles to".to_owned());
                Change {
                    notice,
                    ..Change::of(children::steps(context, uid, objects).into_iter().chain(pruning))
                }
            });
        }
        match (&self.refusal, error) {
            (Some(why), _) => Some(Err(why.clone())),
            _ if is_in_place => Some(Ok(())),
            (None, error) => error.map(|error| Err(error.to_string())),
        }
    }

    fn compile(
        &mut self,
        context: &Context<'_>,
        compiler: &Compiler,
        service: &Cached<LatticeService>,
        uid: &str,
    ) -> Vec<Value> {
        let platform = compiler.platform.for_service(service);
        let mut rendered = match service.oversize {
            Some(bytes) => Err(too_large(bytes)),
            None => {
                check_claims(context.cache, &platform, &Workload::from(&**service)).and_then(|()| {
                    service::render(service, &platform, &compiler.peers)
                        .map_err(|error| error.to_string())
                })
            }
        };
        for object in rendered.iter_mut().flatten().filter(|object| object["kind"] == "Deployment")
        {
            if is_gated(context, service) {
                service::add_gate(object, names::ADMISSION_GATE);
            } else if let Some(unready) = lifecycle::service::held_back(service) {
                service::hold_back(object, unready);
            }
        }
        self.refusal = rendered.as_ref().err().cloned();
        // What runs goes on running, but a dependency that was withdrawn must still close.
        let has_objects = !context.index.children.of(uid).is_empty();
        rendered.unwrap_or_else(|_| {
            if has_objects {
                service::policies(service, &platform, &compiler.peers)
            } else {
                Vec::new()
            }
        })
    }

    /// Stops the replicas that must not run outside the mesh.
    fn keep_encrypted(
        &mut self,
        context: &Context<'_>,
        compiler: &Compiler,
        breaches: &Breaches,
        service: &LatticeService,
    ) {
        self.alarm.take_if(|(_, at)| between(*at, context.now) >= ALARM_SHOWN);
        let [namespace, uid] = [&service.metadata.namespace, &service.metadata.uid]
            .map(|field| field.as_deref().unwrap_or_default());
        for pod in breaches.of(namespace, uid) {
            let why = mesh::explain(pod);
            if mesh::must_stop(pod, service.spec.mesh, &compiler.platform) {
                context.stop_pod(pod, &format!("deleted: {why}"), None);
            }
            self.alarm = Some((why, context.now));
        }
    }

    fn report(
        &self,
        context: &Context<'_>,
        compiler: &Compiler,
        service: &LatticeService,
        applied: Result<(), &str>,
        trouble: Option<&str>,
    ) {
        let (cache, workload) = (context.cache, Workload::from(service));
        let child = |kind| context.index.children.one(workload.uid?, kind);
        let platform = compiler.platform.for_service(service);
        let seen = Observed {
            applied,
            deployment: child(cache.deployments.kind).and_then(Child::deployment),
            autoscaler: child(cache.autoscalers.kind).and_then(Child::autoscaler),
            trouble,
            alarm: self.alarm.as_ref().map(|(why, _)| why.as_str()),
            held: self.held.as_deref(),
            eviction: self.eviction.as_ref(),
            false_start: self.false_start.as_deref(),
            closed_dependencies: &closed_dependencies(&workload, &platform, &compiler.peers),
        };
        let status = lifecycle::service::status(service, &platform, &seen, context.now);
        if service.status.as_ref() != Some(&status) {
            let is_news = service.status.as_ref().is_none_or(|old| old.message != status.message);
            let is_held_back =
                status.conditions.iter().any(|found| found.reason == lifecycle::START_TIMEOUT);
            let reason = match applied {
                Err(_) => Some(lifecycle::BLOCKED),
                Ok(()) => is_held_back.then_some(lifecycle::START_TIMEOUT),
            };
            let news = reason
                .filter(|_| is_news)
                .map(|reason| event(service, true, reason, &status.message));
            context.write_status(cache.services.kind, service, &status, news);
        }
    }
}
