//! Our side of Kueue's protocol. Each GPU job has a `workload`, whose state decides the next `step`,
//! and whose admission says what its `pods` must carry.

mod pods;
mod step;
mod workload;

use kube::ResourceExt;
use lattice_common::api::{LatticeJob, names};
pub(crate) use pods::{Flavor, assign};
pub(crate) use step::{Step, Wish, finish, next};
pub(crate) use workload::{KueueWorkload, workload_objects};

/// Kueue takes a pod for part of a job that it has charged only if an owner has this label.
pub(crate) const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub(crate) const DEFAULT_QUEUE: &str = "default";
pub(crate) const CHARGED_TWICE: &str = "ChargedTwice";

fn local_queue(job: &LatticeJob) -> &str {
    let given = [
        job.annotations().get(names::QUEUE_ANNOTATION),
        job.spec.queue_name.as_ref(),
        job.labels().get(QUEUE_LABEL),
    ];
    given.into_iter().flatten().next().map_or(DEFAULT_QUEUE, String::as_str)
}

/// Why a job that compiles to a batch Job cannot start beside a LocalQueue named `default`.
pub(crate) fn missing_label(job: &LatticeJob) -> Option<String> {
    let is_labelled = job.labels().get(QUEUE_LABEL).is_some_and(|queue| !queue.is_empty());
    (!is_labelled).then(|| {
        format!(
            "Kueue would charge its pods again, to this namespace's LocalQueue default; add the label that prevents it: \
             kubectl label latticejob {} {QUEUE_LABEL}={}",
            job.name_any(),
            local_queue(job)
        )
    })
}

/// For an attempt whose Job Kueue has suspended, or whose pods it has gated.
pub(crate) fn charged_twice(uses_volcano: bool) -> String {
    let kind = if uses_volcano {
        "Job.v1alpha1.batch.volcano.sh"
    } else {
        "LatticeJob.v1alpha1.lattice.dev"
    };
    format!(
        "Kueue holds its pods back to charge them a second time; list {kind} in Kueue's integrations.externalFrameworks"
    )
}

#[cfg(test)]
mod tests;
