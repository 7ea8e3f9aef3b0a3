//! The agent's commands, and the options that they share.

pub(crate) mod accept_hardware;
pub(crate) mod cache;
pub(crate) mod clear_faults;
pub(crate) mod csi;
pub(crate) mod gate;
pub(crate) mod on_host;
pub(crate) mod own_folder;
pub(crate) mod snapshot;
pub(crate) mod validate;
mod validate_loop;

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use lattice_common::duration;

use crate::{host::Host, probe::Prober};

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct HostOptions {
    /// Where the host's root is mounted
    #[arg(long, default_value = "/", value_name = "DIR")]
    host_root: PathBuf,
}

impl HostOptions {
    fn host(&self) -> anyhow::Result<Host> {
        ensure!(
            self.host_root.is_dir(),
            "--host-root {} is not a folder",
            self.host_root.display()
        );
        Ok(Host::new(&self.host_root))
    }
}

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct ProbeOptions {
    #[command(flatten)]
    host: HostOptions,
    /// The NVML library [default: searched for under the host's root]
    #[arg(long, value_name = "FILE")]
    nvml_lib: Option<PathBuf>,
    /// How long to wait for the driver before calling it hung
    #[arg(long, default_value = "45s", value_name = "DURATION", value_parser = duration::parse)]
    probe_timeout: Duration,
}

impl ProbeOptions {
    fn prober(&self) -> anyhow::Result<Prober> {
        Ok(Prober::new(self.host.host()?, self.nvml_lib.clone(), self.probe_timeout))
    }
}
