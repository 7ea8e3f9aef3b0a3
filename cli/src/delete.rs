//! `lattice delete`.

use kube::{Api, ResourceExt, api::DeleteParams};
use lattice_common::{
    api::{LatticeJob, LatticeService},
    cluster::call,
    output,
};
use lattice_controller::compile::job::claim_names;

use crate::target::{Found, Named, Target};

pub(crate) async fn run(named: &Named, target: &Target) -> anyhow::Result<()> {
    let (client, params) = (target.client().await?, DeleteParams::background());
    let namespace = target.namespace(&client);
    let said = match named.find(&client, namespace).await? {
        Found::Job(job) => {
            call(
                Api::<LatticeJob>::namespaced(client.clone(), namespace)
                    .delete(&job.name_any(), &params),
            )
            .await?;
            let kept = claim_names(&job).map(|(claim, _)| format!("\nits volume {claim} is kept"));
            format!("latticejob/{} deleted{}", job.name_any(), kept.collect::<Vec<_>>().concat())
        }
        Found::Service(service) => {
            call(
                Api::<LatticeService>::namespaced(client.clone(), namespace)
                    .delete(&service.name_any(), &params),
            )
            .await?;
            format!("latticeservice/{} deleted", service.name_any())
        }
    };
    Ok(output::print(&said)?)
}
