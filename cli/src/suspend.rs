//! `lattice suspend` and `lattice resume`.

use anyhow::{bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use lattice_common::{api::LatticeJob, cluster::call, output};
use serde_json::json;

use crate::target::{Found, Named, Target};

pub(crate) async fn run(named: &Named, suspends: bool, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let namespace = target.namespace(&client);
    let Found::Job(job) = named.find(&client, namespace).await? else {
        bail!("only a job can be suspended; give a service `--min-replicas 0`")
    };
    let name = job.name_any();
    ensure!(!job.phase().is_finished(), "job {name} has already ended: it is {}", job.phase());
    let patch = json!({"metadata": {"uid": job.uid()}, "spec": {"suspend": suspends}});
    call(Api::<LatticeJob>::namespaced(client.clone(), namespace).patch(
        &name,
        &PatchParams::default(),
        &Patch::Merge(patch),
    ))
    .await?;
    Ok(output::print(&format!(
        "latticejob/{name} {}",
        if suspends { "suspended" } else { "resumed" }
    ))?)
}
