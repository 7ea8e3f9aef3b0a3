//! LatticeJobs. `attempts` follows those that are admitted, `launch` creates their objects and
//! `upkeep` restores them. Those that wait are `prepared`, and then admitted by our `queues`, by
//! `kueue`, or at once.

mod accounts;
mod attempts;
mod charges;
pub(crate) mod kueue;
mod launch;
mod prepared;
mod queues;
mod round;
mod upkeep;

use std::{collections::HashMap, rc::Rc};

pub(crate) use attempts::runner_kind;
use lattice_common::{
    api::{JobPhase, LatticeJob, LatticeJobSpec, LatticeJobStatus},
    cluster::ClusterError,
};
use lattice_controller::{
    admission::Shape,
    fleet::pods::PodFacts,
    lifecycle::{self, Grant},
};
pub(crate) use prepared::Prepared;

use crate::{
    AdmissionMode,
    children::Children,
    context::{Context, MOST_WRITES, concurrently},
    mesh::Breaches,
    nodes::Fleet,
    platform::Scene,
    roster::{Listed, Roster},
    world::{PodEntry, facts::JobEntry},
};

#[derive(Default)]
pub(crate) struct Jobs {
    shapes: prepared::Shapes,
    launcher: launch::Launcher,
    queues: queues::Queues,
    attempts: attempts::Attempts,
}

/// What the parts of one pass share.
struct Pass<'a> {
    context: &'a Context<'a>,
    fleet: &'a Fleet,
    scene: &'a Scene,
    children: &'a Children,
    breaches: &'a Breaches,
    shapes: &'a prepared::Shapes,
    pods: &'a [Rc<PodEntry>],
    /// By the UID of their Job.
    pods_of: HashMap<&'a str, Vec<&'a PodFacts>>,
}

impl<'a> Pass<'a> {
    fn pods_of(&self, child: Option<&str>) -> &[&'a PodFacts] {
        child.and_then(|uid| self.pods_of.get(uid)).map_or(&[], Vec::as_slice)
    }
}

/// A job's next status.
struct Update<'a> {
    entry: &'a JobEntry,
    status: LatticeJobStatus,
}

impl<'a> Update<'a> {
    /// `None` if `change` changes nothing.
    fn of(entry: &'a JobEntry, change: impl FnOnce(&mut LatticeJobStatus)) -> Option<Self> {
        let mut status = entry.job.status.clone().unwrap_or_default();
        change(&mut status);
        status.observed_generation = entry.job.metadata.generation;
        (entry.job.status.as_ref() != Some(&status)).then_some(Self { entry, status })
    }

    /// An error means that we do not know whether an admission was stored.
    async fn store(self, context: &Context<'_>) -> Result<(), ClusterError> {
        let (job, status) = (&self.entry.job, self.status);
        let none = LatticeJobStatus::default();
        let before = job.status.as_ref().unwrap_or(&none);
        // The API server takes nothing but the status from this write, so the spec is not sent.
        let updated = LatticeJob {
            metadata: job.metadata.clone(),
            spec: LatticeJobSpec::default(),
            status: Some(status.clone()),
        };
        match context.write_status(&context.world.jobs, &updated).await {
            Err(error)
                if status.attempts > before.attempts
                    && error.code().is_none_or(|code| code >= 500) =>
            {
                return Err(error);
            }
            // A job that is requeued is announced once the planner has said why it waits.
            Ok(()) if status.reason != before.reason && status.reason != "Requeued" => {}
            other => {
                context.note("a LatticeJob", self.entry.name(), other);
                return Ok(());
            }
        }
        let is_waiting = status.admission.is_none()
            && matches!(status.phase, JobPhase::Queued | JobPhase::Preempted);
        let reason = if is_waiting { lifecycle::QUEUED } else { &status.reason };
        context.metrics.job_events.with_label_values(&[reason]).inc();
        // A success needs nobody's attention, and its condition outlasts an Event.
        if status.phase != JobPhase::Succeeded {
            let routine = [lifecycle::QUEUED, lifecycle::ADMITTED, "Starting", "Running"];
            context.event(job, !routine.contains(&reason), reason, &status.message).await;
        }
        Ok(())
    }
}

async fn store_all(
    context: &Context<'_>,
    updates: impl IntoIterator<Item = Update<'_>>,
) -> Result<(), ClusterError> {
    concurrently(updates.into_iter().take(MOST_WRITES).map(|update| update.store(context)))
        .await
        .into_iter()
        .collect()
}

/// A job that only admission keeps from starting.
struct Candidate<'a> {
    listed: &'a Listed,
    shape: Rc<Shape>,
}

impl Jobs {
    /// Attempts end before the plan is made and start after it, so one pass hands GPUs on.
    pub(crate) async fn pass(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        scene: &Scene,
        children: &Children,
        breaches: &Breaches,
        roster: &mut Roster,
    ) -> Result<(), ClusterError> {
        let Self { shapes, launcher, queues, attempts } = self;
        let pods = context.world.pods.all();
        let mut pods_of: HashMap<_, Vec<_>> = HashMap::new();
        for (child, pod) in
            pods.iter().filter_map(|pod| Some((pod.attempt.as_deref()?, &pod.facts)))
        {
            pods_of.entry(child).or_default().push(pod);
        }
        let pass =
            &Pass { context, fleet, scene, children, breaches, shapes, pods: &pods, pods_of };
        roster
            .retire(context, |child| pass.pods_of(Some(child)).iter().any(|pod| !pod.has_ended()));
        launcher.retry_blocked(pass, roster).await;
        if context.options.admission == AdmissionMode::Native {
            queues.charge(context, roster);
        }
        let standing = attempts.pass(pass, roster, launcher, queues.bind_timeout(context)).await?;
        roster.catch_up(context);
        let earlier: Vec<_> = roster.started().map(|listed| listed.entry.clone()).collect();
        admit(pass, roster, launcher, queues).await?;
        roster.catch_up(context);
        launcher.launch(pass, attempts::just_admitted(pass, roster, &earlier)).await?;
        launcher.upkeep.pass(pass, roster, &standing).await;
        Ok(())
    }
}

async fn admit(
    pass: &Pass<'_>,
    roster: &Roster,
    launcher: &launch::Launcher,
    queues: &mut queues::Queues,
) -> Result<(), ClusterError> {
    let (context, mut at_once, mut held) = (pass.context, Vec::new(), Vec::new());
    let mut candidates = Vec::with_capacity(roster.waiting().len());
    let by_job: HashMap<_, _> = pass
        .pods_of
        .values()
        .filter_map(|pods| pods.first())
        .filter_map(|pod| Some(((pod.namespace.as_str(), pod.job.as_deref()?), *pod)))
        .collect();
    for listed in roster.waiting() {
        let (entry, (shape, refusal)) = (&*listed.entry, listed.prepare(pass));
        let ending = entry.job.status.as_ref().and_then(|status| status.last_ending.as_ref());
        let pause = ending.and_then(|ending| ending.not_before.as_ref());
        let leftover = by_job
            .get(&(entry.namespace(), entry.name()))
            .filter(|_| pass.scene.platform.for_job(&entry.job).uses_volcano())
            .map(|pod| lifecycle::leftover(pod));
        let obstacle = refusal.as_deref().map(|why| ("Refused", why));
        let unlabelled = kueue::obstacle(pass, entry);
        let obstacle = obstacle.or(unlabelled.as_deref().map(|why| ("NeedsQueueLabel", why)));
        let obstacle = obstacle.or(leftover.as_deref().map(|why| ("EarlierPods", why)));
        match (obstacle.or_else(|| Some(("Blocked", launcher.blocked(entry)?))), shape) {
            (Some((reason, why)), _) => {
                held.extend(Update::of(entry, |status| lifecycle::hold(status, reason, why)));
            }
            _ if pause.is_some_and(|until| until.0 > context.now) => {}
            (None, Some(shape)) if context.options.admission != AdmissionMode::Off => {
                candidates.push(Candidate { listed, shape });
            }
            (None, shape) => at_once.extend(start(pass, entry, shape.as_deref())),
        }
    }
    match context.options.admission {
        AdmissionMode::Native => queues.pass(pass, roster, &candidates).await?,
        AdmissionMode::Kueue => kueue::pass(pass, roster, &candidates).await?,
        AdmissionMode::Off => {}
    }
    store_all(context, at_once).await?;
    store_all(context, held).await
}

/// Admits a job whose nodes the scheduler chooses.
fn start<'a>(pass: &Pass<'_>, entry: &'a JobEntry, shape: Option<&Shape>) -> Option<Update<'a>> {
    let backends = pass.scene.platform.for_job(&entry.job).backends;
    let grant = Grant {
        queue: None,
        nodes: std::collections::BTreeMap::new(),
        milli_gpu: shape.map_or(0, Shape::milli),
        backends,
    };
    Update::of(entry, |status| lifecycle::admit(status, grant, pass.context.now))
}
