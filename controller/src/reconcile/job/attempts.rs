//! Showing each admitted job what has become of its attempt, and acting on what it decides.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use kube::ResourceExt;
use lattice_common::api::{Admission, JobPhase, LatticeJob, LatticeJobStatus, names};
use serde_json::json;

use super::launch::Launcher;
use crate::{
    admission::NodeInfo,
    cache::{Child, JobIndex, JobInfo},
    compile::{Workload, job},
    config::AdmissionMode,
    fleet::{Fleet, FleetNode, PodInfo, fence, pods::PodFacts, suspicion},
    kueue,
    lifecycle::{self, Action, Details, FaultHold, NodeState, Observed, mesh::Breaches},
    reconcile::{
        Context,
        candidate::{QueuePolicy, job_store, snapshot},
        children::{self, LAUNCH},
        compiler::Compiler,
        job_status,
    },
    scheduler::Repairs,
    writer::{Change, Object, Priority, WriteError},
};

#[derive(Default)]
pub(super) struct Attempts {
    /// Deleted pods by the UID of their Job, while it is a job's current attempt.
    gone: HashMap<String, Vec<PodInfo>>,
    launcher: Launcher,
}

#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) fleet: &'a Fleet,
    pub(crate) compiler: &'a Compiler,
    pub(crate) breaches: &'a Breaches,
    pub(crate) hold: &'a FaultHold,
    pub(crate) policy: &'a QueuePolicy,
    pub(crate) repairs: &'a Repairs,
}

struct Attempt<'a> {
    info: &'a JobInfo,
    admission: &'a Admission,
    child: Option<&'a Child>,
    /// Of its Job, which may be gone.
    uid: Option<&'a str>,
}

impl Attempts {
    pub(super) fn follow(&mut self, around: &Surroundings<'_>, jobs: &JobIndex) {
        let context = around.context;
        for pod in context.cache.pods.take_tombstones() {
            self.gone.entry(pod.attempt.clone().unwrap_or_default()).or_default().push(pod);
        }
        let snapshot = LazyCell::new(|| snapshot(context, around.fleet, jobs, around.repairs).0);
        let ledger = LazyCell::new(|| snapshot.ledger());
        let is_overdrawn = |node: &str| ledger.site(node).is_some_and(NodeInfo::is_overdrawn);
        // Until Volcano's Jobs are listed, one that is missing may well be there.
        let knows_volcano = context.cache.knows(&context.cache.volcano_jobs);
        let mut current = HashSet::new();
        for info in jobs.iter() {
            super::finished::stop_if_kept(context, info);
            let Some(admission) = info.job.admission() else { continue };
            let child = context
                .index
                .children
                .one(info.uid(), job_store(context, info.uses_volcano()).kind);
            let uid = admission.child.as_deref().or(child.map(|child| child.uid.as_str()));
            current.insert(info.uid());
            current.extend(uid);
            let is_launching =
                || context.writes.queue.current(&children::of_job(&info.key)) == Some(LAUNCH);
            let is_unknown =
                (info.uses_volcano() && !knows_volcano) || (uid.is_none() && is_launching());
            if !is_unknown && !info.is_deleting() && info.assumed.is_none() {
                self.follow_one(around, &Attempt { info, admission, child, uid }, &is_overdrawn);
            }
        }
        self.gone.retain(|uid, _| current.contains(uid.as_str()));
        self.launcher.0.retain(|uid, _| current.contains(uid.as_str()));
    }

    fn follow_one(
        &mut self,
        around: &Surroundings<'_>,
        attempt: &Attempt<'_>,
        is_overdrawn: &dyn Fn(&str) -> bool,
    ) {
        let Surroundings { context, fleet, compiler, breaches, hold, policy, repairs } = *around;
        let (info, job) = (attempt.info, &**attempt.info.job);
        let pods = context.index.pods.of_attempt(info.namespace(), info.name(), attempt.uid);
        let gone_infos = attempt.uid.and_then(|uid| self.gone.get(uid)).into_iter().flatten();
        let gone: Vec<_> = gone_infos.clone().map(|pod| &pod.facts).collect();
        let of_job = context.index.pods.of_job(info.namespace(), info.name()).iter();
        let infos: Vec<_> = of_job
            .map(|pod| &**pod)
            .filter(|pod| pod.attempt.as_deref() == attempt.uid)
            .chain(gone_infos)
            .collect();
        let policy = policy.or_default();
        let warning = attempt.uid.and_then(|uid| context.index.warning(uid));
        let ending = attempt.admission.ending.as_ref();
        let node_state = |name: &str, pod: Option<&PodFacts>| {
            let gpu_pod = pod.filter(|_| job.spec.gpu.is_some());
            let state = lifecycle::node_state(fleet, name, gpu_pod, ending.is_some(), context.now);
            match state {
                NodeState::Unfit(_) if fills_drain(around, job, name) => NodeState::Fine,
                _ if ending.is_some() => state,
                _ => hold.judge(state, name, info.uid(), context.now),
            }
        };
        let held = pods.iter().filter(|pod| !pod.has_ended()).find_map(|pod| {
            let node = pod.node.as_deref()?;
            let of_fault = hold.explain(&node_state(node, Some(pod)), node);
            of_fault.or_else(|| lifecycle::silence_note(fleet, node))
        });
        let details = Details {
            pods: &infos,
            refusal: warning
                .filter(|warning| warning.reason == "FailedCreate")
                .map(|warning| warning.text.as_str()),
            start_timeout: Some(policy.start_timeout),
            is_kueues: context.options.admission == AdmissionMode::Kueue && job.spec.gpu.is_some(),
            note: held
                .or_else(|| fence_note(fleet, &pods))
                .or_else(|| suspect_note(fleet, job, &pods)),
            drained: pods.iter().find_map(|pod| repairs.drained.get(&pod.uid)).map(String::as_str),
        };
        let seen = Observed {
            child: attempt.child.and_then(Child::job),
            pods: &pods,
            gone: &gone,
            node: &node_state,
            heard: &|name| Some(fleet.get(name)?.member().heartbeat?.renewed),
            warning: attempt.warning(context, &pods),
            overdrawn: is_overdrawn,
            out_of_reach: &|node| out_of_reach(around, job, node),
            bind_timeout: policy.bind_timeout,
            now: context.now,
        };
        let mut action = None;
        let changed = job_status::changed(info, |status| {
            action = lifecycle::follow_in_detail(job, status, &seen, &details);
            breaches.judge(job, status, &compiler.platform, context.now);
            attempt.stop_if_charged_twice(context, status);
        });
        if ending.is_some_and(|ending| lifecycle::is_overdue(ending.time.0, context.now)) {
            super::finished::delete_pods(context, &pods);
        }
        match (changed, action) {
            (Some(_), _) if attempt.may_have_lost_its_label(context) => {}
            (Some(status), _) => drop(job_status::write(context, info, Priority::Work, &status)),
            (None, Some(Action::Launch)) => self.launcher.launch(context, fleet, compiler, info),
            (None, Some(Action::DeleteChild)) => attempt.delete_child(context),
            (None, None) if attempt.uid.is_some() => self.launcher.restore(context, compiler, info),
            // Stranded workers are abandoned whatever has become of their job.
            (None, None | Some(Action::Abandon(_))) => {}
        }
    }
}

impl Attempt<'_> {
    /// About its Job, its pods or its claims.
    fn warning<'a>(&self, context: &Context<'a>, pods: &[&PodFacts]) -> Option<&'a str> {
        let index = context.index;
        let mut subjects = self.uid.into_iter().chain(pods.iter().map(|pod| pod.uid.as_str()));
        let of_claims = || {
            let mut claims = job::claim_names(&self.info.job)
                .filter_map(|(name, _)| context.cache.claims.get(self.info.namespace(), &name));
            claims.find_map(|claim| index.warning(&claim.uid))
        };
        Some(&subjects.find_map(|uid| index.warning(uid)).or_else(of_claims)?.text)
    }

    fn delete_child(&self, context: &Context<'_>) {
        let Some(child) = self.child else { return };
        let kind = job_store(context, self.info.uses_volcano()).kind;
        let why = self
            .admission
            .ending
            .as_ref()
            .map_or("it is of an earlier attempt", |ending| &ending.reason);
        let write = children::of_job(&self.info.key)
            .write("stop", Priority::Work)
            .based_on(crate::cache::digest(&child.uid));
        context.writes.submit(write, || {
            Change::of(
                super::last_lines::keep(context, child)
                    .into_iter()
                    .chain([children::delete(kind, child)]),
            )
            .noting(format!("deleted its Job, which stops its pods: {why}"))
        });
    }

    /// A Job that the watch has lost is relabelled. Only the answer to that shows that it is gone.
    fn may_have_lost_its_label(&self, context: &Context<'_>) -> bool {
        const RELABEL: &str = "relabel";
        let is_missing = self.child.is_none() && self.admission.ending.is_none();
        let Some(uid) = self.admission.child.as_ref().filter(|_| is_missing) else { return false };
        let write = children::of_job(&self.info.key).write(RELABEL, Priority::Work);
        let outcome = context.writes.queue.outcome(&write.target, RELABEL);
        // A Job of another UID makes the patch invalid.
        if matches!(
            outcome.and_then(|outcome| outcome.error.as_ref()).and_then(WriteError::code),
            Some(404 | 422)
        ) {
            return false;
        }
        let object = Object::new(
            job_store(context, self.info.uses_volcano()).kind,
            self.info.namespace(),
            self.info.name(),
        );
        let (label, us) = names::MANAGED_BY_LABEL;
        context.writes.submit(write, || {
            Change::of([object.patch(json!({"metadata": {"uid": uid, "labels": {label: us}}}))])
        });
        true
    }

    /// Ends an attempt that Kueue has admitted, and whose Job or pods it holds back all the same.
    fn stop_if_charged_twice(&self, context: &Context<'_>, status: &mut LatticeJobStatus) {
        let (info, index) = (self.info, context.index);
        let is_starting = status.phase == JobPhase::Pending;
        let open =
            status.admission.as_mut().filter(|admission| is_starting && admission.ending.is_none());
        let Some((admission, child)) = open.zip(self.child) else { return };
        let mut pods = index.pods.of_job(info.namespace(), info.name()).iter();
        let is_held = child.is_suspended()
            || pods.any(|pod| pod.awaits_kueue && pod.attempt.as_ref() == Some(&child.uid));
        if is_held && index.children.one(info.uid(), context.cache.workloads.kind).is_some() {
            admission.child = Some(child.uid.clone());
            lifecycle::back_off(
                status,
                kueue::CHARGED_TWICE,
                &kueue::charged_twice(info.uses_volcano()),
                &[],
                context.now,
            );
        }
    }
}

fn fills_drain(around: &Surroundings<'_>, job: &LatticeJob, node: &str) -> bool {
    around.fleet.get(node).is_some_and(|node| fence::takes_short_jobs(&node.node))
        && job::fills_drains(job, &around.compiler.platform)
}

/// Of a fenced node that the job is on.
fn fence_note(fleet: &Fleet, pods: &[&PodFacts]) -> Option<String> {
    pods.iter().filter(|pod| !pod.has_ended()).find_map(|pod| {
        let node = fleet.get(pod.node.as_deref()?)?;
        Some(format!("node {} {}", node.name(), fence::explanation(&node.node)?))
    })
}

/// Of a suspect node that the job is on, or has failed on.
fn suspect_note(fleet: &Fleet, job: &LatticeJob, pods: &[&PodFacts]) -> Option<String> {
    let avoided = &job.status.as_ref()?.avoided_nodes;
    let concerns = |name: &&str| {
        avoided.iter().any(|node| node == name)
            || pods.iter().any(|pod| pod.node.as_deref() == Some(name))
    };
    fleet.suspects().map(FleetNode::name).find(concerns).map(suspicion::note)
}

fn out_of_reach(around: &Surroundings<'_>, job: &LatticeJob, node: &str) -> Option<String> {
    let labels = around.fleet.get(node)?.node.labels();
    let mut attached = around.compiler.platform.attached(&Workload::from(job)).ok()?.into_iter();
    attached.find(|found| !found.can_be_mounted_on(node, labels)).map(|found| found.storage)
}
