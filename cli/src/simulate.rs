//! `lattice simulate`: a trace through the controller's own planner, with no cluster.

use std::path::PathBuf;

use anyhow::Context;
use lattice_common::{
    output::tell,
    source::{Source, Sources},
};
use lattice_controller::{
    admission::Policy,
    simulation::{Faults, Report, Setup, Trace, replay},
};

use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Jobs, with the columns name,submit,duration,workers,gpus,timeout and perhaps queue,priority,preemptible
    #[arg(long, value_name = "CSV")]
    trace: Source,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    gpus_per_node: u32,
    /// A policy.yaml, or its ConfigMap [default: the trace's queues, with no limits]
    #[arg(long, value_name = "FILE")]
    policy: Option<Source>,
    /// A list of events with node_id, event_time in days, and event_type fault_start or fault_end
    #[arg(long, value_name = "JSON")]
    faults: Option<Source>,
    /// Writes each attempt's start, end and nodes to this file
    #[arg(long, value_name = "CSV")]
    schedule: Option<PathBuf>,
    /// Also reports how far off the start times that jobs are told turn out to be. It takes longer
    #[arg(long)]
    estimates: bool,
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let Options { nodes, gpus_per_node, estimates, .. } = *options;
    let sources = Sources(target.connection.clone());
    let trace =
        Trace::parse(&options.trace.to_string(), &sources.read(&options.trace, &[]).await?)?;
    let policy = match &options.policy {
        Some(source) => {
            let text = sources.read(source, &[lattice_common::api::names::QUEUES_KEY]).await?;
            Policy::parse(text).with_context(|| format!("the policy in {source} is invalid"))?
        }
        None => trace.open_policy()?,
    };
    let faults = match &options.faults {
        Some(source) => Faults::parse(&source.to_string(), &sources.read(source, &[]).await?)?,
        None => Faults::default(),
    };
    if faults.nodes > nodes as usize {
        tell(&format!(
            "note: the record has faults of {} nodes; those of the first {nodes} are replayed",
            faults.nodes
        ));
    }
    let setup = Setup { nodes, gpus_per_node, policy: &policy, faults: &faults, estimates };
    let schedule = replay(&trace, &setup)?;
    if let Some(path) = &options.schedule {
        std::fs::write(path, schedule.csv(&trace)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(target.output.print(&Report::of(&trace, &setup, &schedule))?)
}
