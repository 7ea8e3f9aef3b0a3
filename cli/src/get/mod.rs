//! `lattice get`.

mod gpus;
pub(crate) mod models;
mod nodes;
mod repairs;
mod trace;
mod workloads;

use lattice_common::{output::Table, quantity::decimal};

use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    what: What,
    /// The same as --context
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// Jobs, services and storage of every namespace
    #[arg(long, short = 'A', global = true)]
    all_namespaces: bool,
    /// Only jobs, services, storage, nodes or repairs with these labels
    #[arg(long, short = 'l', global = true, value_name = "SELECTOR")]
    selector: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
enum What {
    /// Jobs, and why those that wait do
    #[command(alias = "job")]
    Jobs { name: Option<String> },
    /// Services, and where they answer
    #[command(alias = "service")]
    Services { name: Option<String> },
    /// What is allocated of each node's GPUs, and how busy they are
    #[command(alias = "gpu")]
    Gpus {
        /// Adds DCGM's view from this Prometheus
        #[arg(long, value_name = "URL")]
        prometheus: Option<reqwest::Url>,
    },
    /// Each GPU node's verdict; with a name, all its checks
    #[command(alias = "node")]
    Nodes { name: Option<String> },
    /// Repairs and checks of nodes; with a node's or a repair's name, what was found and tried
    #[command(alias = "repair")]
    Repairs { name: Option<String> },
    /// Cached models, and how far each node is
    #[command(alias = "model")]
    Models,
    /// What each queue holds and waits for
    #[command(alias = "queue")]
    Queues,
    /// Project storage, and who has it attached
    #[command(alias = "storages")]
    Storage { name: Option<String> },
    /// The GPU jobs that have ended, as CSV for `lattice simulate`
    Trace,
}

impl Options {
    pub(crate) fn is_trace(&self) -> bool {
        matches!(self.what, What::Trace)
    }
}

pub(crate) async fn run(
    Options { what, cluster, all_namespaces, selector }: Options,
    mut target: Target,
) -> anyhow::Result<()> {
    target.connection.context = cluster.or(target.connection.context);
    let client = target.client().await?;
    let namespace = (!all_namespaces).then(|| target.namespace(&client));
    anyhow::ensure!(
        selector.is_none() || !matches!(what, What::Gpus { .. } | What::Models | What::Queues),
        "a selector goes with jobs, services, storage, nodes, repairs or a trace"
    );
    let labels = selector.as_deref().unwrap_or_default();
    let scope = |name| workloads::Scope { namespace, name, labels };
    match what {
        What::Jobs { name } => workloads::jobs(&client, &scope(name), &target).await,
        What::Services { name } => workloads::services(&client, &scope(name), target.output).await,
        What::Gpus { prometheus } => gpus::run(&client, prometheus.as_ref(), target.output).await,
        What::Nodes { name } => nodes::run(&client, name.as_deref(), labels, target.output).await,
        What::Repairs { name } => {
            repairs::run(&client, name.as_deref(), labels, target.output).await
        }
        What::Storage { name } => workloads::storage(&client, &scope(name), target.output).await,
        What::Trace => trace::run(&client, &scope(None), target.output).await,
        What::Models => models::run(&client, target.output).await,
        What::Queues => queues(&client, &target).await,
    }
}

async fn queues(client: &kube::Client, target: &Target) -> anyhow::Result<()> {
    let summary = target.summary(client).await?;
    if let Some(problem) = summary.problem {
        anyhow::bail!(problem);
    }
    let mut table = Table::new([
        "NAME",
        "USED",
        "GUARANTEE",
        "MAX",
        "WEIGHT",
        "BORROW",
        "ADMITTED",
        "WAITING",
        "WAITING GPUS",
    ]);
    for queue in &summary.queues {
        if let Some(warning) = queue.warning() {
            lattice_common::output::tell(&format!("warning: {warning}"));
        }
        table.row([
            queue.name.clone(),
            decimal(queue.used),
            decimal(queue.guarantee.into()),
            if queue.cap == 0 { String::new() } else { decimal(queue.cap.into()) },
            queue.weight.to_string(),
            queue.borrow.to_string(),
            queue.admitted.to_string(),
            queue.waiting.to_string(),
            decimal(queue.wanted),
        ]);
    }
    Ok(target
        .output
        .print_with(&serde_json::json!({"items": summary.queues}), || table.to_string())?)
}
