//! LatticeJobs. `attempts` follows those that are admitted, and `launch` creates their objects.
//! Those that wait are `prepared`, and then admitted by our `queues`, by `kueue`, or at once.

mod accounts;
mod attempts;
mod kueue;
mod launch;
mod prepared;
mod queues;
mod round;

use std::{collections::HashMap, rc::Rc};

use lattice_common::{
    api::{JobPhase, LatticeJob, LatticeJobStatus},
    cluster::ClusterError,
    metrics::sample,
};
use lattice_controller::{
    admission::Shape,
    fleet::pods::PodFacts,
    lifecycle::{self, Grant},
};

use crate::{
    AdmissionMode,
    children::Children,
    context::{Context, MOST_WRITES, concurrently},
    nodes::Fleet,
    platform::Scene,
    world::facts::JobEntry,
};

#[derive(Default)]
pub(crate) struct Jobs {
    prepared: prepared::Cache,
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
    jobs: &'a [Rc<JobEntry>],
    pods: &'a [Rc<PodFacts>],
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
        let before = job.status.clone().unwrap_or_default();
        let updated = LatticeJob { status: Some(status.clone()), ..job.clone() };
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
        let is_routine =
            [lifecycle::QUEUED, lifecycle::ADMITTED, "Starting", "Running", "Completed"]
                .contains(&reason);
        context.metrics.job_events.with_label_values(&[reason]).inc();
        context.event(job, !is_routine, reason, &status.message).await;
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
    entry: &'a JobEntry,
    shape: Rc<Shape>,
}

impl Jobs {
    pub(crate) async fn pass(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        scene: &Scene,
        children: &Children,
    ) -> Result<(), ClusterError> {
        let (jobs, pods) = (context.world.jobs.all(), context.world.pods.all());
        let mut pods_of: HashMap<_, Vec<_>> = HashMap::new();
        for (child, pod) in pods.iter().filter_map(|pod| Some((pod.attempt.as_deref()?, &**pod))) {
            pods_of.entry(child).or_default().push(pod);
        }
        let pass = &Pass { context, fleet, scene, children, jobs: &jobs, pods: &pods, pods_of };
        let is_resting = self.queues.is_resting();
        if !is_resting {
            self.prepared.refresh(pass);
        }
        self.launcher.retry_blocked(pass).await;

        let (mut at_once, mut candidates, mut held) = (Vec::new(), Vec::new(), Vec::new());
        let is_waiting = |job: &LatticeJob| {
            job.admission().is_none()
                && !job.phase().is_finished()
                && job.metadata.deletion_timestamp.is_none()
        };
        for entry in
            jobs.iter().map(|entry| &**entry).filter(|entry| !is_resting && is_waiting(&entry.job))
        {
            let pause = entry
                .job
                .status
                .as_ref()
                .and_then(|status| status.last_ending.as_ref()?.not_before.as_ref());
            match (self.prepared.shape(entry), self.launcher.blocked(entry)) {
                (Err(why), _) => {
                    held.extend(Update::of(entry, |status| {
                        lifecycle::hold(status, "Refused", why);
                    }));
                }
                (_, Some(why)) => {
                    held.extend(Update::of(entry, |status| {
                        lifecycle::hold(status, "Blocked", why);
                    }));
                }
                _ if pause.is_some_and(|until| until.0 > context.now) => {}
                (Ok(Some(shape)), None) if context.options.admission != AdmissionMode::Off => {
                    candidates.push(Candidate { entry, shape });
                }
                (Ok(shape), None) => at_once.extend(start(pass, entry, shape.as_deref())),
            }
        }

        let accounts = accounts::Accounts::read(context);
        let ledger = std::cell::LazyCell::new(|| accounts.ledger(pass, &self.prepared));
        match context.options.admission {
            AdmissionMode::Native if !is_resting => {
                self.queues.pass(pass, &candidates, &ledger).await?;
            }
            AdmissionMode::Kueue => kueue::pass(pass, &candidates).await?,
            AdmissionMode::Native | AdmissionMode::Off => {}
        }
        store_all(context, at_once).await?;
        let overdrawn = |node: &str| {
            ledger.site(node).is_some_and(lattice_controller::admission::Site::is_overdrawn)
        };
        self.attempts
            .pass(pass, &mut self.launcher, &overdrawn, self.queues.bind_timeout())
            .await?;
        store_all(context, held).await?;
        export(context, &jobs);
        Ok(())
    }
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

fn export(context: &Context<'_>, jobs: &[Rc<JobEntry>]) {
    use JobPhase::{Failed, Pending, Preempted, Queued, Running, Succeeded};
    let mut counts =
        [Pending, Queued, Running, Preempted, Succeeded, Failed].map(|phase| (phase, 0_usize));
    for phase in jobs.iter().map(|entry| entry.job.phase()) {
        counts.iter_mut().filter(|(known, _)| *known == phase).for_each(|(_, count)| *count += 1);
    }
    for (phase, count) in counts {
        context.metrics.jobs.with_label_values(&[phase.to_string()]).set(sample(count));
    }
}
