//! `own-folder`: hands the model cache's folder to its user. It is an init container, so it never
//! fails: a folder that cannot be handed over must not keep the health checks from starting.

use std::{
    fs, io,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
};

use lattice_common::output::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    folder: PathBuf,
    /// Also its group
    #[arg(long, value_name = "UID")]
    user: u32,
}

fn hand_over(path: &Path, user: u32) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        for entry in fs::read_dir(path)? {
            hand_over_or_warn(&entry?.path(), user);
        }
    }
    lchown(path, Some(user), Some(user))
}

fn hand_over_or_warn(path: &Path, user: u32) {
    if let Err(error) = hand_over(path, user) {
        tracing::warn!(path = %path.display(), user, %error, "cannot hand it over; the model cache may fail");
    }
}

pub(crate) fn run(options: &Options) -> Outcome {
    hand_over_or_warn(&options.folder, options.user);
    Outcome::Done
}
