//! `accept-hardware`: for a card or a cable that was taken out on purpose.

use std::path::PathBuf;

use lattice_common::output::{self, Outcome};

use super::HostOptions;
use crate::state;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The agent's --state-dir
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<Outcome> {
    options.host.host()?;
    state::leave_acceptance(&options.state_dir, jiff::Timestamp::now())?;
    output::print("The next check takes the hardware as it finds it.")?;
    Ok(Outcome::Done)
}
