//! `lattice delete`.

use anyhow::Context;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use lattice_common::{
    api::{LatticeJob, LatticeService},
    cluster::{call, for_each_match},
    output,
};
use lattice_controller::compile::job::claim_names;

use crate::target::{Found, Named, Target, kinds};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Each NAME or KIND/NAME, or one kind and its NAMEs: job a b c
    #[arg(value_name = "NAME", required_unless_present = "selector")]
    words: Vec<String>,
    /// All that have these labels, such as lattice.dev/sweep=NAME; of one kind, if that is named
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

/// Deletes none unless it finds all: a mistyped kind must not be taken for one more name.
pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let namespace = target.namespace(&client);
    let mut all = Vec::new();
    if let Some(selector) = &options.selector {
        all = selected(&client, namespace, &options.words, selector).await?;
    } else {
        for named in Named::each_of(&options.words) {
            all.push(named.find(&client, namespace).await?);
        }
    }
    for found in all {
        delete(&client, namespace, found).await?;
    }
    Ok(())
}

async fn selected(
    client: &kube::Client,
    namespace: &str,
    words: &[String],
    selector: &str,
) -> anyhow::Result<Vec<Found>> {
    let (takes_jobs, takes_services) = match words {
        [] => Some((true, true)),
        [kind] => kinds(kind),
        _ => None,
    }
    .context("give names or a selector, not both")?;
    let (params, mut all) = (ListParams::default().labels(selector), Vec::new());
    if takes_jobs {
        for_each_match(&Api::namespaced(client.clone(), namespace), params.clone(), |job| {
            all.push(Found::Job(Box::new(job)));
        })
        .await?;
    }
    if takes_services {
        for_each_match(&Api::namespaced(client.clone(), namespace), params, |service| {
            all.push(Found::Service(Box::new(service)));
        })
        .await?;
    }
    if all.is_empty() {
        output::tell(&format!("nothing in namespace {namespace} matches {selector}"));
    }
    Ok(all)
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
