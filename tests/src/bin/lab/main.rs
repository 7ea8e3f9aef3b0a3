//! `cargo lab`: the demo, and the benchmarks that need a cluster.
#![allow(clippy::unwrap_used, reason = "a lab that cannot go on should stop, and say where")]

mod bench;
mod demo;

use clap::Parser;

/// The controller's, since the planner's benchmark runs in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A real Kubernetes control plane on loopback, with simulated GPU nodes.
#[derive(Debug, Parser)]
#[command(name = "cargo lab")]
enum Command {
    /// Shows a gang waiting for a bad node, and starting when it is mended
    Demo {
        /// Leave the lab up until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Runs benchmarks in a release build [default: all]
    Bench { which: Vec<bench::Benchmark> },
}

fn main() {
    let command = Command::parse();
    lattice_lab::unwind_on_interrupt(|| match command {
        Command::Demo { keep } => demo::run(keep),
        Command::Bench { which } => bench::run(&which),
    });
}
