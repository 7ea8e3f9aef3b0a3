//! `lattice get trace`: the GPU jobs that have ended, as `lattice simulate` reads them.

use anyhow::Context;
use kube::{Api, Client, ResourceExt, api::ListParams};
use lattice_common::{
    api::LatticeJob,
    cluster::for_each_match,
    duration,
    output::{self, Format},
};
use lattice_controller::simulation::{Trace, TraceJob};

use super::workloads::Scope;

/// Absent for a job that has not run to an end on GPUs.
fn row(job: &LatticeJob) -> Option<TraceJob> {
    let status = job.status.as_ref().filter(|status| status.phase.is_finished())?;
    status.start_time.as_ref()?;
    let timeout = job.spec.timeout.as_deref().and_then(|text| duration::parse(text).ok());
    Some(TraceJob {
        name: format!("{}/{}", job.namespace()?, job.name_any()),
        submit: job.creation_timestamp()?.0.as_second(),
        duration: status.run_seconds.cast_signed(),
        workers: job.spec.workers,
        gpus: job.spec.gpu.as_ref()?.count,
        timeout: timeout.map(|timeout| timeout.as_secs().cast_signed()),
        queue: status.queue.clone(),
        priority: job.spec.priority,
        preemptible: job.spec.preemptible,
    })
}

pub(super) async fn run(client: &Client, scope: &Scope<'_>, format: Format) -> anyhow::Result<()> {
    let api: Api<LatticeJob> = match scope.namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let mut jobs = Vec::new();
    for_each_match(&api, ListParams::default().labels(scope.labels), |job| jobs.extend(row(&job)))
        .await
        .context("cannot list LatticeJobs")?;
    jobs.sort_by_key(|job| job.submit);
    let first = jobs.first().map_or(0, |job| job.submit);
    for job in &mut jobs {
        job.submit -= first;
    }
    if jobs.is_empty() {
        output::tell("note: no GPU job has ended here; -A looks in every namespace");
    }
    let text = Trace::csv(&jobs)?;
    Ok(format.print_with(&jobs, || text)?)
}
