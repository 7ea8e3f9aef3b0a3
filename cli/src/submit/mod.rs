//! `lattice train` and `lattice serve`: a workload from flags.

mod pod_flags;
mod serve;
mod sweep;
mod train;

use std::collections::BTreeMap;

use lattice_common::{
    api::{
        Attach, ContainerResources, ContainerSpec, Containers, EnvVar, GpuSpec, Isolation,
        SecretName, SharingMode,
    },
    output::{self, Format},
    quantity::Quantity,
};
use lattice_controller::compile::Platform;
use serde::Serialize;
pub(crate) use serve::Serve;
pub(crate) use train::Train;

#[derive(Debug, clap::Args)]
struct Shared {
    name: String,
    #[arg(long)]
    image: String,
    /// GPUs for each pod [default: 1 if another GPU flag is given, else none]
    #[arg(long, value_name = "COUNT")]
    gpu: Option<u32>,
    /// Such as H100
    #[arg(long, value_name = "MODEL")]
    gpu_model: Option<String>,
    /// A part of a GPU by memory, such as 20Gi
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<Quantity>,
    /// A part of a GPU, such as 0.25
    #[arg(long, value_name = "SHARE")]
    gpu_share: Option<Quantity>,
    #[arg(long, value_name = "KIND")]
    gpu_isolation: Option<Isolation>,
    #[arg(long, value_name = "PROFILE")]
    mig_profile: Option<String>,
    /// The CPU request
    #[arg(long, value_name = "CORES")]
    cpu: Option<Quantity>,
    /// The memory request
    #[arg(long, value_name = "SIZE")]
    memory: Option<Quantity>,
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// A cached model that must be on the node
    #[arg(long = "model", value_name = "ORG/NAME")]
    models: Vec<String>,
    /// Project storage to mount at /mnt/gpuaas/STORAGE
    #[arg(long = "attach", value_name = "STORAGE[:ro]", value_parser = attach)]
    attachments: Vec<Attach>,
    #[arg(long, value_name = "SECRET")]
    image_pull_secret: Vec<String>,
    #[command(flatten)]
    pod: pod_flags::PodFlags,
    /// Leave traffic unencrypted, where the cluster allows that
    #[arg(long)]
    no_mesh: bool,
    /// Print the resource, and contact no cluster
    #[arg(long)]
    dry_run: bool,
    /// The command to run; if it starts with a dash, arguments for the image's own
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

fn attach(text: &str) -> Result<Attach, &'static str> {
    match text.split_once(':').unwrap_or((text, "rw")) {
        (storage, mode @ ("ro" | "rw")) => {
            Ok(Attach { storage: storage.to_owned(), read_only: mode == "ro" })
        }
        _ => Err("expected STORAGE or STORAGE:ro"),
    }
}

impl Shared {
    fn containers(&self, name: &str) -> Containers {
        let given = [("cpu", &self.cpu), ("memory", &self.memory)].into_iter();
        let requests: BTreeMap<_, _> =
            given.filter_map(|(name, amount)| Some((name.to_owned(), amount.clone()?))).collect();
        let mut container = ContainerSpec {
            image: self.image.clone(),
            env: self
                .env
                .iter()
                .map(|(name, value)| EnvVar {
                    name: name.clone(),
                    value: Some(value.clone()),
                    value_from: None,
                })
                .collect(),
            resources: (!requests.is_empty())
                .then(|| ContainerResources { requests, ..ContainerResources::default() }),
            ..ContainerSpec::default()
        };
        self.pod.add_to(&mut container);
        let are_arguments = self.command.first().is_some_and(|word| word.starts_with('-'));
        if are_arguments { &mut container.args } else { &mut container.command }
            .clone_from(&self.command);
        Containers::from([(name.to_owned(), Box::new(container))])
    }

    fn gpu(&self) -> Option<GpuSpec> {
        let spec = GpuSpec {
            count: self.gpu.unwrap_or(1),
            model: self.gpu_model.clone(),
            memory: self.gpu_memory.clone(),
            share: self.gpu_share.clone(),
            isolation: self.gpu_isolation.unwrap_or_default(),
            mig_profile: self.mig_profile.clone(),
            ..GpuSpec::default()
        };
        let is_bare = spec == GpuSpec { count: spec.count, ..GpuSpec::default() };
        (!is_bare || self.gpu.is_some_and(|count| count > 0)).then_some(spec)
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        (!self.pod.label.is_empty()).then(|| self.pod.label.iter().cloned().collect())
    }

    fn pull_secrets(&self) -> Vec<SecretName> {
        self.image_pull_secret.iter().map(|name| SecretName { name: name.clone() }).collect()
    }

    /// A cluster that offers whatever is asked for, so that only a mistake in the flags is refused here.
    fn willing_cluster(&self) -> Platform {
        let mut platform = Platform::assumed();
        platform.spec.compliance.allow_unencrypted_traffic = true;
        platform.spec.gpu.sharing.mode = match self.gpu_isolation {
            Some(Isolation::Mps) => SharingMode::Mps,
            Some(Isolation::Dra) => SharingMode::Dra,
            isolation if isolation == Some(Isolation::Mig) || self.mig_profile.is_some() => {
                SharingMode::Mig
            }
            _ => SharingMode::Hami,
        };
        platform
    }
}

/// A dry run prints YAML unless JSON is asked for.
fn print_resource(resource: &impl Serialize, format: Format) -> std::io::Result<()> {
    let yaml = output::yaml(resource)?;
    format.print_with(resource, || yaml)
}
