//! `lattice storage`.

pub(crate) mod actions;

use actions::{Project, consequence};
use anyhow::{Context, ensure};
use kube::ResourceExt;
use lattice_common::{
    api::{Capabilities, ProjectStorageSpec},
    output::{self, Table},
    quantity::Quantity,
};
use serde_json::json;

use crate::{
    prompt,
    target::{Named, Target},
};

pub(crate) const SCRATCH: &str = "A pod's own disk is scratch, and is lost when the pod ends or restarts. Attached storage is durable.";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Makes durable storage on a backend, or from an existing claim
    Create {
        name: String,
        /// One of the LatticeCluster's storage.backends
        #[arg(long, required_unless_present = "claim")]
        backend: Option<String>,
        #[arg(long, required_unless_present = "claim", conflicts_with = "claim")]
        size: Option<Quantity>,
        /// An existing PersistentVolumeClaim
        #[arg(long)]
        claim: Option<String>,
        /// Let any user of a pod write to the existing claim's top folder
        #[arg(long, requires = "claim")]
        make_writable: bool,
    },
    /// Raises its size
    Grow {
        name: String,
        #[arg(long)]
        size: Quantity,
    },
    /// Mounts it in a job or a service, at /mnt/gpuaas/STORAGE, also while that runs
    Attach {
        storage: String,
        #[command(flatten)]
        workload: Named,
        #[arg(long)]
        read_only: bool,
    },
    /// Unmounts it from a job or a service. Its data stays
    Detach {
        storage: String,
        #[command(flatten)]
        workload: Named,
    },
    /// Deletes it and its data, once nothing is attached
    Delete {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Shows its capacity, capabilities and attachments
    Describe { name: String },
}

pub(crate) async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let client = &target.client().await?;
    let namespace = target.namespace(client);
    let project = Project { client, namespace };
    let said = match command {
        Command::Create { name, backend, size, claim, make_writable } => {
            project
                .create(
                    &name,
                    ProjectStorageSpec { backend, size, claim_name: claim, make_writable },
                )
                .await?
        }
        Command::Grow { name, size } => project.grow(&name, &size.0).await?,
        Command::Attach { storage, workload, read_only } => {
            project.attach(&storage, &workload.find(client, namespace).await?, read_only).await?
        }
        Command::Detach { storage, workload } => {
            project.detach(&storage, &workload.find(client, namespace).await?).await?
        }
        Command::Delete { name, yes } => {
            let storage = project.storage(&name).await?;
            let question = format!("Delete storage {name}? {}", consequence(&storage));
            ensure!(
                yes || prompt::confirm(&question)?
                    .with_context(|| format!("{question} Give --yes to say so."))?,
                "nothing was deleted"
            );
            project.delete(&storage).await?
        }
        Command::Describe { name } => return describe(&project, &name, target).await,
    };
    Ok(output::print(&said)?)
}

pub(crate) fn capabilities(can: Capabilities) -> String {
    let parts = [
        if can.supports_multi_attach { "many workloads" } else { "one workload" },
        if can.supports_shared_rw { "many writers" } else { "one writer" },
        if can.supports_concurrent_mounts { "many nodes" } else { "one node" },
    ];
    parts.join(", ")
}

async fn describe(project: &Project<'_>, name: &str, target: &Target) -> anyhow::Result<()> {
    let (mut storage, attachments) = (
        project.storage(name).await?,
        project.attachments_where(|spec| spec.storage == name).await?,
    );
    storage.managed_fields_mut().clear();
    let (status, mut facts) =
        (storage.status.clone().unwrap_or_default(), Table::new(["Name:", name]));
    facts.row(["Phase:", format!("{} {}", status.phase, status.message).trim_end()]);
    facts.row([
        "Persistence:",
        "durable: it outlives every job, and only `lattice storage delete` deletes it",
    ]);
    facts.row(["Claim:", storage.claim_name()]);
    facts.row(["Backend:", status.backend.as_deref().unwrap_or_default()]);
    facts.row(["Capacity:", status.capacity.as_deref().unwrap_or_default()]);
    facts.row(["Allows:", &capabilities(status.capabilities)]);
    let mut table = Table::new(["ATTACHED TO", "PATH", "MODE", "PHASE", "MESSAGE"]);
    for attachment in &attachments {
        let (spec, status) = (&attachment.spec, attachment.status.clone().unwrap_or_default());
        table.row([
            spec.target.to_string().as_str(),
            &status.mount_path,
            if spec.read_only { "read-only" } else { "read-write" },
            &status.phase.to_string(),
            &status.message,
        ]);
    }
    let users = if attachments.is_empty() {
        "Nothing has it attached.".to_owned()
    } else {
        table.to_string()
    };
    Ok(target
        .output
        .print_with(&json!({"storage": storage, "attachments": attachments}), || {
            format!("{facts}\n\n{users}")
        })?)
}
