//! `clear-faults`: for a GPU that was reset without a reboot.

use std::path::PathBuf;

use lattice_common::{
    api::Clearance,
    output::{self, Outcome},
    text::counted,
};

use super::HostOptions;
use crate::{
    kernel_log::{Follower, XidPolicy},
    state,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The agent's --state-dir
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<Outcome> {
    let host = options.host.host()?;
    let mut memory = state::peek(&options.state_dir)?;
    // The agent knows which boot it judges, even if we were not given its host root.
    if memory.boot_id.is_empty() || memory.boot_id == host.boot_id() {
        memory.boot_id = host.boot_id();
        if let Err(error) = Follower::new(host.path("dev/kmsg"), XidPolicy::default())
            .catch_up(&mut memory.fault_log)
        {
            tracing::warn!(?error, "clearing only the faults that the agent has recorded");
        }
    }
    if let Some(through) = memory.fault_log.counted_through {
        state::leave_clearance(
            &options.state_dir,
            &Clearance { boot_id: memory.boot_id, through },
        )?;
    }
    output::print(&format!(
        "Cleared {}, from the next check on.",
        counted(memory.fault_log.faults.len() + memory.fault_log.host_faults.len(), "logged fault")
    ))?;
    Ok(Outcome::Done)
}
