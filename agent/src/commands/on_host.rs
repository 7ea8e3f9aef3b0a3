//! `on-host`: becomes one of the host's own programs, with the host's root and so its libraries.

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use lattice_common::output::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    root: PathBuf,
    program: PathBuf,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(Options { root, program, arguments }: &Options) -> anyhow::Result<Outcome> {
    if root != Path::new("/") {
        nix::unistd::chroot(root).with_context(|| format!("cannot enter {}", root.display()))?;
    }
    let error = Command::new(program).args(arguments).env_clear().current_dir("/").exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
