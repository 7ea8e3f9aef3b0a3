//! Showing each admitted job what has become of its attempt, and acting on what it decides.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::DeleteParams};
use lattice_common::{
    api::LatticeJob,
    cluster::{ClusterError, call},
    duration::between,
    verdict::Check,
};
use lattice_controller::{
    admission::Site,
    compile::{Workload, job},
    fleet::{Trust, pods::PodFacts},
    lifecycle::{self, Action, NodeState, Observed},
};

use super::{Pass, Update, accounts::Accounts, launch::Launcher, store_all};
use crate::{
    children,
    context::{Context, MOST_WRITES, concurrently},
    roster::Roster,
    world::{
        Kind,
        facts::{Child, JobEntry},
    },
};

/// Time for other nodes' reports to show that a fault is fleet-wide, before jobs are stopped for it.
const FAULT_SETTLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Attempts {
    /// Deleted pods by the UID of their Job, while it is a job's current attempt.
    gone: HashMap<String, Vec<PodFacts>>,
}

pub(crate) fn runner_kind(job: &LatticeJob) -> &'static Kind {
    let scheduler = job
        .status
        .as_ref()
        .and_then(|status| status.backends.as_ref())
        .map(|backends| backends.scheduler);
    if scheduler == Some(lattice_common::api::Scheduler::Volcano) {
        &Kind::VOLCANO_JOB
    } else {
        &Kind::BATCH_JOB
    }
}

impl Attempts {
    /// Returns the jobs whose attempts go on unchanged.
    pub(super) async fn pass(
        &mut self,
        pass: &Pass<'_>,
        roster: &Roster,
        launcher: &mut Launcher,
        bind_timeout: Duration,
    ) -> Result<Vec<Rc<JobEntry>>, ClusterError> {
        let (context, world) = (pass.context, pass.context.world);
        let accounts = Accounts::read(context);
        let ledger = LazyCell::new(|| accounts.ledger(pass, roster));
        let mut earlier = std::mem::take(&mut self.gone);
        for pod in world.pods.take_deleted() {
            earlier.entry(pod.attempt.clone().unwrap_or_default()).or_default().push(pod.facts);
        }
        let warnings = world.warnings.all();
        let warnings: HashMap<&str, &str> = warnings
            .iter()
            .filter_map(|found| (**found).as_ref())
            .map(|(uid, text)| (uid.as_str(), text.as_str()))
            .collect();
        let (mut updates, mut actions, mut launches, mut standing) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for entry in followed(pass, roster) {
            let stored =
                world.children(runner_kind(&entry.job)).get(entry.namespace(), entry.name());
            let stored = stored.filter(|child| child.owner.as_deref() == Some(entry.uid()));
            let child = stored.as_ref().and_then(|child| child.job.as_deref());
            let recorded = entry.job.admission().and_then(|admission| admission.child.as_deref());
            let uid = recorded.or(child.map(|child| child.uid.as_str()));
            let (pods, gone) = (pass.pods_of(uid), uid.and_then(|uid| earlier.remove_entry(uid)));
            let claims: Vec<_> = job::claim_names(&entry.job)
                .filter_map(|(name, _)| world.claims.get(entry.namespace(), &name))
                .collect();
            let mut subjects = uid
                .into_iter()
                .chain(pods.iter().map(|pod| pod.uid.as_str()))
                .chain(claims.iter().map(|claim| claim.uid.as_str()));
            let seen = Observed {
                child,
                pods,
                gone: &gone.iter().flat_map(|(_, pods)| pods).collect::<Vec<_>>(),
                node: &|name, pod| node_state(pass, &entry.job, name, pod),
                heard: &|name| Some(pass.fleet.get(name)?.member().heartbeat?.renewed),
                warning: subjects.find_map(|uid| warnings.get(uid).copied()),
                overdrawn: &|node| ledger.site(node).is_some_and(Site::is_overdrawn),
                out_of_reach: &|node| out_of_reach(pass, &entry.job, node),
                bind_timeout,
                now: context.now,
            };
            let mut action = None;
            let update = Update::of(entry, |status| {
                action = lifecycle::follow(&entry.job, status, &seen);
                pass.breaches.judge(entry, status, &pass.scene.platform, context.now);
                super::kueue::judge(pass, entry, stored.as_deref(), status);
            });
            let is_vanished = recorded.is_some()
                && child.is_none()
                && entry.job.admission().is_some_and(|admission| admission.ending.is_none());
            self.gone.extend(gone);
            match (update, action) {
                // It may only have lost the label that we watch by.
                (Some(_), _) if is_vanished && launcher.finds_again(pass, entry).await => {}
                (Some(update), _) => updates.push(update),
                (None, Some(Action::Launch)) => launches.push(&**entry),
                (None, Some(action)) => actions.push(act(context, entry, stored, action)),
                (None, None) => standing.extend(uid.map(|_| entry.clone())),
            }
        }
        store_all(context, updates).await?;
        concurrently(actions.into_iter().take(MOST_WRITES)).await;
        launcher.launch(pass, launches).await?;
        Ok(standing)
    }
}

async fn act(context: &Context<'_>, entry: &JobEntry, child: Option<Rc<Child>>, action: Action) {
    match (action, child) {
        (Action::DeleteChild, Some(child)) => {
            let deleted = children::delete(context, runner_kind(&entry.job), &child).await;
            context.note("a Job", entry.name(), deleted);
        }
        (Action::Abandon(pods), _) => {
            let api = Api::<Pod>::namespaced(context.client.clone(), entry.namespace());
            for name in pods {
                let deleted =
                    call(api.delete(&name, &DeleteParams::default().grace_period(0))).await;
                context.note("a Pod", &name, deleted);
            }
        }
        _ => {}
    }
}

fn followed<'a>(pass: &Pass<'_>, roster: &'a Roster) -> impl Iterator<Item = &'a Rc<JobEntry>> {
    let world = pass.context.world;
    roster.started().map(|listed| &listed.entry).filter(|entry| {
        let kind = runner_kind(&entry.job);
        // Until Volcano's Jobs are listed, one that is missing may well be there.
        let is_listed = world.children(kind).is_synced() || !world.has_crd(kind);
        is_listed && entry.job.metadata.deletion_timestamp.is_none()
    })
}

/// Jobs that are not among those started `earlier`, and that have no Job in the way.
pub(super) fn just_admitted<'a>(
    pass: &Pass<'_>,
    roster: &'a Roster,
    earlier: &[Rc<JobEntry>],
) -> Vec<&'a JobEntry> {
    let earlier: HashSet<_> = earlier.iter().map(|entry| entry.uid()).collect();
    let has_child = |entry: &JobEntry| {
        let jobs = pass.context.world.children(runner_kind(&entry.job));
        jobs.get(entry.namespace(), entry.name()).is_some()
    };
    followed(pass, roster)
        .map(|entry| &**entry)
        .filter(|entry| !earlier.contains(entry.uid()) && !has_child(entry))
        .collect()
}

fn out_of_reach(pass: &Pass<'_>, job: &LatticeJob, node: &str) -> Option<String> {
    let labels = pass.fleet.get(node)?.member().node.labels();
    let mut attached = pass.scene.platform.attached(&Workload::from(job)).ok()?.into_iter();
    attached.find(|found| !found.can_be_mounted_on(node, labels)).map(|found| found.storage)
}

fn node_state(pass: &Pass<'_>, job: &LatticeJob, name: &str, pod: Option<&PodFacts>) -> NodeState {
    let (Some(known), now) = (pass.fleet.get(name), pass.context.now) else {
        return NodeState::Lost;
    };
    let member = known.member();
    // A mass failure ends no attempt, but must not strand one that is ending anyway.
    let is_ending = job.admission().is_some_and(|admission| admission.ending.is_some());
    if member.is_lost(now) && (is_ending || !known.spared) {
        return NodeState::Lost;
    }
    if member.not_ready_since().is_some() || known.standing.trust == Trust::EarlierBoot {
        return NodeState::Down;
    }
    let holds_it =
        |fault: &&Check| match (pod, fault.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref())) {
            (Some(pod), Some(uuid)) if !pod.cards.is_empty() => {
                pod.cards.iter().any(|card| card.uuid == *uuid)
            }
            (Some(pod), _) => {
                fault.held_by.as_ref().is_none_or(|holders| holders.contains(&pod.uid))
            }
            (None, _) => false,
        };
    if let Some(fault) =
        member.fatal_faults(&known.standing).find(holds_it).filter(|_| job.spec.gpu.is_some())
    {
        let since = member.report.and_then(|report| report.fault_since.as_ref());
        let has_settled = pass.fleet.nodes.len() < 5
            || since.is_none_or(|since| between(since.0, now) >= FAULT_SETTLING);
        return NodeState::Faulted {
            why: fault.explanation(),
            confirmed: has_settled && !known.spared,
        };
    }
    // An agent that is about to judge an edited recipe has not said no.
    let is_judging = known.standing.trust == Trust::AwaitingRecipe;
    member.unfit(&known.standing).filter(|_| !is_judging).map_or(NodeState::Fine, NodeState::Unfit)
}
