//! `lattice logs --previous`: what the controller kept of an attempt whose pods are gone.

use anyhow::{Context, ensure};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, ResourceExt, api::PostParams};
use lattice_common::{
    api::{AttemptLog, AttemptLogSpec, LatticeJob},
    cluster::call,
    output,
};
use lattice_controller::compile::Workload;

use super::{Logs, print_line};

pub(super) async fn run(logs: &Logs<'_>, job: &LatticeJob) -> anyhow::Result<()> {
    let name = job.name_any();
    ensure!(
        logs.container == Workload::from(job).main_container(),
        "only the main container's last lines are kept"
    );
    let kept = read(logs, job)
        .await?
        .with_context(|| format!("job {name} has no earlier attempt that printed anything"))?;
    let has_worker = kept.workers.iter().any(|worker| worker.rank == logs.options.worker);
    ensure!(
        logs.options.worker.is_none() || has_worker,
        "nothing is kept of that worker; of eight at most, those that failed come first"
    );
    print(logs, job, &kept)
}

async fn may_read_logs(logs: &Logs<'_>) -> anyhow::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(ResourceAttributes {
        namespace: Some(logs.namespace.clone()),
        resource: Some("pods".to_owned()),
        subresource: Some("log".to_owned()),
        verb: Some("get".to_owned()),
        ..ResourceAttributes::default()
    });
    let answer =
        call(Api::all(logs.client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

pub(super) async fn read(
    logs: &Logs<'_>,
    job: &LatticeJob,
) -> anyhow::Result<Option<AttemptLogSpec>> {
    ensure!(may_read_logs(logs).await?, "you may not get pods/log in namespace {}", logs.namespace);
    let api = Api::<AttemptLog>::namespaced(logs.client.clone(), &logs.namespace);
    let kept = call(api.get_opt(&job.name_any()))
        .await
        .context("cannot read its AttemptLog, which the role lattice-logs allows")?;
    let is_its_own = |kept: &AttemptLog| {
        kept.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref())
    };
    Ok(kept.filter(is_its_own).map(|kept| kept.spec))
}

pub(super) fn print(
    logs: &Logs<'_>,
    job: &LatticeJob,
    kept: &AttemptLogSpec,
) -> anyhow::Result<()> {
    let options = logs.options;
    output::tell(&format!("the last lines of attempt {}:", kept.attempt));
    let is_marked = job.spec.workers > 1 && options.worker.is_none();
    for worker in kept
        .workers
        .iter()
        .filter(|worker| options.worker.is_none() || worker.rank == options.worker)
    {
        let lines: Vec<_> = worker.text.lines().collect();
        let skipped = options.tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize));
        for line in &lines[skipped..] {
            print_line(is_marked.then_some(&worker.pod), line.as_bytes())?;
        }
    }
    Ok(())
}
