//! `lattice exec`. It finds the pod and the container, and leaves the terminal to kubectl.

use std::{io::IsTerminal, os::unix::process::CommandExt, process::Command};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use lattice_common::cluster::for_each_match;
use lattice_controller::compile::Workload;

use crate::{
    logs::rank,
    target::{Found, Named, Target},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    named: Named,
    /// [default: the first that runs]
    #[arg(long, short, value_name = "RANK")]
    worker: Option<u32>,
    /// [default: the one with the GPUs]
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    #[arg(last = true, value_name = "COMMAND", default_value = "sh")]
    command: Vec<String>,
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let found = options.named.find(&client, target.namespace(&client)).await?;
    let workload = match &found {
        Found::Job(job) => Workload::from(&**job),
        Found::Service(service) => Workload::from(&**service),
    };
    let (id, mut pods) = (&workload.id, Vec::new());
    let running = ListParams::default()
        .labels(&format!("{}={}", id.kind.label(), id.name))
        .fields("status.phase=Running");
    for_each_match(&Api::<Pod>::namespaced(client.clone(), &id.namespace), running, |pod| {
        pods.push(pod);
    })
    .await?;
    let wanted = pods.iter().filter(|pod| options.worker.is_none() || rank(pod) == options.worker);
    let pod = wanted.min_by_key(|pod| (pod.metadata.deletion_timestamp.is_some(), rank(pod)));
    let pod = pod.with_context(|| {
        format!("{id} has no such pod running; `lattice why {}` says why", id.name)
    })?;

    let mut kubectl = Command::new("kubectl");
    if let Some(file) = &target.connection.kubeconfig {
        kubectl.arg("--kubeconfig").arg(file);
    }
    kubectl.args(target.connection.context.iter().flat_map(|name| ["--context", name]));
    let container = options.container.as_deref().unwrap_or(workload.main_container());
    kubectl.args([
        "exec",
        "--namespace",
        &id.namespace,
        &pod.name_any(),
        "--container",
        container,
        "--stdin",
    ]);
    kubectl.args(std::io::stdin().is_terminal().then_some("--tty"));
    Err(kubectl.arg("--").args(&options.command).exec())
        .context("cannot run kubectl, which `lattice exec` needs on the PATH")
}
