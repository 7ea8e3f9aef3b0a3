//! `lattice delete`.

use kube::{Api, ResourceExt, api::DeleteParams};
use lattice_common::{
    api::{LatticeJob, LatticeService},
    cluster::call,
    output,
};
use lattice_controller::compile::job::claim_names;

use crate::target::{Found, Named, Target};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Each NAME or KIND/NAME, or one kind and its NAMEs: job a b c
    #[arg(value_name = "NAME", required = true)]
    words: Vec<String>,
}

/// Deletes none unless it finds all: a mistyped kind must not be taken for one more name.
pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let namespace = target.namespace(&client);
    let mut all = Vec::new();
    for named in Named::each_of(&options.words) {
        all.push(named.find(&client, namespace).await?);
    }
    for found in all {
        delete(&client, namespace, found).await?;
    }
    Ok(())
}

async fn delete(client: &kube::Client, namespace: &str, found: Found) -> anyhow::Result<()> {
    let params = DeleteParams::background();
    let said = match found {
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
