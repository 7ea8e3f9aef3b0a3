//! `lattice`: submitting work, and asking about the fleet. Its previews call the controller's own decisions.

mod delete;
mod diff;
mod exec;
mod files;
mod fleet;
mod gangs;
mod get;
mod install;
mod logs;
mod node;
mod prompt;
mod render;
mod simulate;
mod storage;
mod submit;
mod suspend;
mod target;
mod ui;
mod usage;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use lattice_common::{
    api,
    output::{self, Outcome, exit_code},
};
use target::Target;

/// A GPU platform for Kubernetes: no GPU-hour on a node that is not proven right.
#[derive(Debug, Parser)]
#[command(name = "lattice", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Submits a LatticeJob
    Train(Box<submit::Train>),
    /// Creates or updates a LatticeService
    Serve(Box<submit::Serve>),
    /// Lists jobs, services, GPUs, nodes, repairs, models, queues or storage
    Get(get::Options),
    /// Says why a job or a service is not running
    Why(target::Named),
    /// Prints the logs of a job or a service
    Logs(logs::Options),
    /// Runs a command in a worker or a replica, through kubectl
    Exec(exec::Options),
    /// Stops a job. It keeps its place in the queue, and spends no retry
    Suspend(target::Named),
    /// Lets a suspended job start again
    Resume(target::Named),
    /// Deletes jobs and services. Their volumes stay
    Delete(delete::Options),
    /// Makes, attaches, detaches and deletes durable project storage
    #[command(subcommand)]
    Storage(storage::Command),
    /// Compares a recipe with a snapshot or the live fleet, or two snapshots
    Diff(Box<diff::Options>),
    /// Prints the objects that jobs and services compile to, with no cluster
    Render(render::Options),
    /// Says where the fleet's GPU-hours went
    Usage(usage::Options),
    /// Replays a trace of jobs through the planner, to try a policy or a fleet's size with no cluster
    Simulate(Box<simulate::Options>),
    /// Repairs a node, overrides its checks for a while, or clears its logged faults
    #[command(subcommand)]
    Node(node::Command),
    /// Serves the console on 127.0.0.1, with your own credentials, and prints its link
    Ui(ui::Options),
    /// Installs or upgrades Lattice and the GPU stack, through Helm
    Install(Box<install::Options>),
    /// Removes Lattice and its labels. Workloads, volumes and cached models stay
    Uninstall(install::uninstall::Options),
    /// Prints the CustomResourceDefinitions
    Crds,
    /// Prints a shell's completion script
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    exit_code(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))))
}

async fn run(Arguments { command, target }: Arguments) -> anyhow::Result<Outcome> {
    let has_csv = match &command {
        Command::Get(options) => options.is_trace(),
        other => matches!(other, Command::Usage(_)),
    };
    let target = target.with_format(has_csv)?;
    match command {
        Command::Usage(options) => usage::run(&options, &target).await?,
        Command::Train(options) => return options.run(&target).await,
        Command::Diff(options) => return diff::run(*options, &target).await,
        Command::Serve(options) => options.run(&target).await?,
        Command::Get(options) => get::run(options, target).await?,
        Command::Why(named) => why::run(&named, &target).await?,
        Command::Logs(options) => logs::run(&options, &target).await?,
        Command::Exec(options) => exec::run(&options, &target).await?,
        Command::Suspend(named) => suspend::run(&named, true, &target).await?,
        Command::Resume(named) => suspend::run(&named, false, &target).await?,
        Command::Delete(options) => delete::run(&options, &target).await?,
        Command::Render(options) => render::run(&options, &target).await?,
        Command::Simulate(options) => simulate::run(&options, &target).await?,
        Command::Node(command) => node::run(command, &target).await?,
        Command::Install(options) => install::run(&options, &target).await?,
        Command::Uninstall(options) => install::uninstall::run(&options, &target).await?,
        Command::Storage(command) => storage::run(command, &target).await?,
        Command::Ui(options) => ui::run(&options, target).await?,
        Command::Crds => target.print_objects(&api::crds())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "lattice", &mut script);
            output::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(Outcome::Done)
}
