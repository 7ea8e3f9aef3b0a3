//! LatticeJobs. Each is `prepared` once, and then waits, as a candidate for admission or held at
//! the `gate`. `attempts` follows those that are admitted, `launch` creates and restores their
//! objects, and `finished` tidies up.

mod attempts;
mod finished;
mod gate;
mod last_lines;
mod launch;
mod prepared;

pub(crate) use attempts::Surroundings;
pub(crate) use gate::candidates;
use lattice_common::{api::JobPhase, metrics::sample};

use super::{Context, candidate::QueuePolicy, compiler::Compiler};
use crate::cache::JobIndex;

#[derive(Default)]
pub(crate) struct JobReconciler {
    shapes: prepared::Shapes,
    attempts: attempts::Attempts,
    /// What the jobs were last checked against.
    inputs: Option<u64>,
}

impl JobReconciler {
    pub(crate) fn prepare(
        &mut self,
        context: &Context<'_>,
        compiler: &Compiler,
        policy: &QueuePolicy,
        jobs: &mut JobIndex,
    ) {
        let inputs = prepared::inputs(context, compiler);
        let are_same = self.inputs.replace(inputs) == Some(inputs);
        for info in jobs.unfinished.values_mut() {
            prepared::settle_assumption(context, info);
            // Merely reading each waiting job's spec would cost a tenth of a pass.
            if !are_same || info.checked.is_none() {
                prepared::check(context, compiler, &mut self.shapes, info);
            }
            prepared::find_queue(policy, info);
        }
    }

    pub(crate) fn reconcile(&mut self, around: &Surroundings<'_>, jobs: &mut JobIndex) {
        use JobPhase::{Failed, Pending, Preempted, Queued, Running, Succeeded};
        let Surroundings { context, fleet, .. } = *around;
        self.attempts.follow(around, jobs);
        jobs.finishing.retain(|key, job| finished::tidy(context, key, job));
        finished::abandon_stranded_workers(context, fleet);
        finished::expire(context, jobs);
        for phase in [Pending, Queued, Running, Preempted, Succeeded, Failed] {
            let count = jobs.counts.get(&phase).copied().unwrap_or(0);
            context.metrics.jobs.with_label_values(&[phase.to_string()]).set(sample(count));
        }
    }
}
