//! Creating an attempt's objects, keeping them as compiled, and holding a job whose objects are refused.

use std::{borrow::Cow, collections::HashMap};

use kube::ResourceExt;
use lattice_common::api::LatticeJob;
use serde_json::Value;

use crate::{
    cache::JobInfo,
    compile::{Placement, WorkloadKind, job},
    fleet::Fleet,
    kueue, lifecycle,
    reconcile::{
        Context,
        candidate::job_store,
        children::{self, Desired, LAUNCH},
        compiler::Compiler,
        job_status,
    },
    writer::{Change, Object, Priority, Step, Verb, Write, WriteError, encoded},
};

/// After so many failures in a row, of whatever kind, a job gives its GPUs back.
const MOST_FAILURES: u32 = 3;
/// Each is a term in every pod's affinity.
const MOST_AVOIDED_SUSPECTS: usize = 32;

fn basis(compiler: &Compiler, info: &JobInfo) -> u64 {
    compiler.basis(WorkloadKind::Job, &info.job.metadata, !info.job.spec.resources.is_empty())
}

fn launching(info: &JobInfo, priority: Priority) -> Write {
    let basis = crate::cache::digest(&(info.uid(), info.job.metadata.generation));
    children::of_job(&info.key)
        .write(LAUNCH, priority)
        .based_on(basis)
        .holding_gpus(priority == Priority::Work)
}

/// By the UID of each admitted job: its objects other than the Job.
#[derive(Default)]
pub(super) struct Launcher(pub(super) HashMap<String, Desired>);

impl Launcher {
    /// For a job whose admission is stored, and that has no Job.
    pub(super) fn launch(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        compiler: &Compiler,
        info: &JobInfo,
    ) {
        let write = launching(info, Priority::Work);
        let is_due = !context.writes.queue.is_backing_off(&write, context.writes.now);
        let outcome = context.writes.queue.outcome_of(&write);
        let failure = outcome.and_then(|outcome| Some((outcome, outcome.error.as_ref()?)));
        let obstacle = match failure {
            _ if info.refusal.is_some() => info.refusal.clone(),
            _ if info.was_admitted_late() => {
                Some("its admission was stored after it had been given up on".to_owned())
            }
            Some((_, error)) if error.is_lasting() => Some(error.to_string()),
            // By the end of its backoff, the watch has shown a Job that was created all the same.
            Some((outcome, error))
                if is_due
                    && (outcome.failures >= MOST_FAILURES || outcome.hanging_since.is_some())
                    && !matches!(error, WriteError::Leaving(_)) =>
            {
                Some(error.to_string())
            }
            _ => None,
        };
        if let Some(why) = obstacle {
            job_status::update(context, info, Priority::Work, |status| {
                lifecycle::undo_admission(status, &why, context.now);
            });
            return;
        }
        if let Some((_, error)) = failure {
            job_status::update(context, info, Priority::Report, |status| {
                status.message = lattice_common::text::shortened(&error.to_string(), 1500);
            });
        }
        context.writes.submit(write, || {
            let supporting = supporting(compiler, info);
            self.0.insert(
                info.uid().to_owned(),
                Desired::new(context, basis(compiler, info), &supporting),
            );
            let attempt =
                attempt(compiler, info, &avoiding_suspects(fleet, info), &placement(fleet, info));
            Change::of(steps(context, compiler, info, [supporting, attempt].concat(), false))
        });
    }

    /// Restores what was edited or removed by hand, and follows changes of dependencies.
    pub(super) fn restore(&mut self, context: &Context<'_>, compiler: &Compiler, info: &JobInfo) {
        let basis = basis(compiler, info);
        let known = self.0.get(info.uid()).filter(|desired| desired.basis == basis);
        let kind = context.cache.budgets.kind;
        let budget = context.index.children.one(info.uid(), kind);
        if let Some(budget) = budget.filter(|_| known.is_some_and(|desired| !desired.has(kind))) {
            let write = children::of_job(&info.key).write("unprotect", Priority::Work);
            context.writes.submit(write, || Change::of([children::delete(kind, budget)]));
        }
        if known.is_some_and(|desired| desired.is_in_place(context, info.uid())) {
            return;
        }
        context.writes.submit(
            children::of_job(&info.key).write("restore", Priority::Report).based_on(basis),
            || {
                let supporting = supporting(compiler, info);
                self.0.insert(info.uid().to_owned(), Desired::new(context, basis, &supporting));
                Change::of(children::steps(context, info.uid(), supporting))
            },
        );
    }
}

/// Why a job that gave its admission back must go on waiting. It does until a dry run succeeds.
pub(super) fn still_blocked(
    context: &Context<'_>,
    compiler: &Compiler,
    info: &JobInfo,
) -> Option<String> {
    let awaits_dry_run = info.awaits_dry_run.take();
    let status = info.job.status.as_ref();
    let (queue, write) = (context.writes.queue, || launching(info, Priority::Report));
    let outcome = queue.outcome(&children::of_job(&info.key), LAUNCH);
    let outcome = outcome.and_then(|_| queue.outcome_of(&write()));
    let error = outcome.map(|outcome| outcome.error.as_ref());
    let is_blocked = error
        .map_or(status.is_some_and(|status| status.reason == lifecycle::BLOCKED), |error| {
            error.is_some()
        });
    if !(is_blocked || awaits_dry_run) {
        return None;
    }
    context.writes.submit(write(), || {
        let attempt = attempt(compiler, info, &info.job, &Placement::Compliant);
        let objects = [supporting(compiler, info), attempt].concat();
        Change::of(steps(context, compiler, info, objects, true))
    });
    let stored = || status.map(|status| status.message.clone());
    error.flatten().map(WriteError::to_string).or_else(stored).filter(|_| is_blocked)
}

/// Whether a dry run of its objects has succeeded after this.
pub(super) fn has_passed_since(
    context: &Context<'_>,
    info: &JobInfo,
    since: std::time::Instant,
) -> bool {
    let outcome = context.writes.queue.outcome_of(&launching(info, Priority::Report));
    outcome.is_some_and(|outcome| outcome.error.is_none() && outcome.at > since)
}

fn supporting(compiler: &Compiler, info: &JobInfo) -> Vec<Value> {
    job::supporting(&info.job, &compiler.platform.for_job(&info.job), &compiler.peers)
}

fn placement(fleet: &Fleet, info: &JobInfo) -> Placement {
    let Some(admission) = info.job.admission().filter(|admission| !admission.nodes.is_empty())
    else {
        return Placement::Compliant;
    };
    let host_name =
        |name: &str| fleet.get(name)?.node.labels().get("kubernetes.io/hostname").cloned();
    Placement::Planned(admission.nodes.keys().map(|name| (name.clone(), host_name(name))).collect())
}

/// Where the scheduler chooses the nodes, it can only be told which to use last.
fn avoiding_suspects<'a>(fleet: &Fleet, info: &'a JobInfo) -> Cow<'a, LatticeJob> {
    let mut job = Cow::Borrowed(&**info.job);
    for node in fleet.suspects().take(MOST_AVOIDED_SUSPECTS) {
        let avoided = &mut job.to_mut().status.get_or_insert_default().avoided_nodes;
        if !avoided.iter().any(|name| name == node.name()) {
            avoided.push(node.name().to_owned());
        }
    }
    job
}

fn attempt(
    compiler: &Compiler,
    info: &JobInfo,
    job: &LatticeJob,
    placement: &Placement,
) -> Vec<Value> {
    let number = job.status.as_ref().map_or(0, |status| status.attempts);
    let gpu = info.shape.as_ref().map(|shape| &shape.gpu);
    job::attempt(job, &compiler.platform.for_job(job), gpu, placement, number)
}

/// The last of `objects` is the Job. A dry run creates everything but the Job, and only asks whether that would be accepted.
fn steps(
    context: &Context<'_>,
    compiler: &Compiler,
    info: &JobInfo,
    mut objects: Vec<Value>,
    is_dry_run: bool,
) -> Vec<Step> {
    let cache = context.cache;
    let platform = compiler.platform.for_job(&info.job);
    let mut last = objects.pop().unwrap_or_default();
    if let Some(workload) = context
        .index
        .children
        .one(info.uid(), cache.workloads.kind)
        .and_then(|child| child.workload())
    {
        let flavors: Result<Vec<_>, _> = workload
            .flavors()
            .into_iter()
            .map(|name| cache.flavors.get("", name).map(|flavor| (*flavor).clone()).ok_or(name))
            .collect();
        match flavors {
            Ok(flavors) => kueue::assign(&mut last, workload, &flavors),
            Err(name) => {
                return vec![Step::Refuse(WriteError::Missing(format!("ResourceFlavor {name}")))];
            }
        }
    }

    let mut steps = Vec::new();
    if platform.uses_volcano() {
        let service = Object::new(cache.kubernetes_services.kind, info.namespace(), info.name());
        steps.push(Step::Require(service, name_is_free_for_volcano));
    }
    steps.extend(children::steps(context, info.uid(), objects));
    if is_dry_run {
        let object = children::object_of(job_store(context, platform.uses_volcano()).kind, &last);
        steps.push(Step::Send(object, Verb::Create { body: encoded(&last), is_dry_run }));
    } else {
        steps.extend(children::steps(context, info.uid(), vec![last]));
    }
    steps
}

/// Volcano would use a Service of the job's name, whoever's it is, and later delete it.
fn name_is_free_for_volcano(service: Option<&Value>) -> Result<(), WriteError> {
    let Some(metadata) = service.map(|service| &service["metadata"]) else { return Ok(()) };
    let what = format!("Service {}", metadata["name"].as_str().unwrap_or_default());
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let was_volcanos =
        owners.any(|owner| owner["kind"] == "Job" && owner["name"] == metadata["name"]);
    Err(if was_volcanos { WriteError::Leaving(what) } else { WriteError::Clash(what) })
}
