//! The programs of the last release, built from this repository's own history.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use crate::{programs_folder, run, without_package_variables, workspace};

pub const COMMIT: &str = "50b7d01";

/// The folder of its three programs. They are built once, with the dependencies that are built already.
pub fn programs() -> PathBuf {
    let (profile, target) = (programs_folder(), programs_folder().parent().unwrap());
    let folder = target.join(COMMIT);
    let built = folder.join(profile.file_name().unwrap());
    fs::create_dir_all(folder.join("source")).unwrap();
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();
    if built.join("complete").exists() {
        return built;
    }
    let mut unpack = Command::new("bash");
    unpack.current_dir(workspace()).args([
        "-o",
        "pipefail",
        "-c",
        r#"git archive "$0" | tar -x -C "$1""#,
    ]);
    run(unpack.arg(COMMIT).arg(folder.join("source"))).success();

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(folder.join("source")).args(["build", "--quiet", "--locked", "--workspace"]);
    cargo.args(profile.ends_with("release").then_some("--release"));
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", target);
    // Cargo keeps what a wrapper has built apart, so today's crates of the same names stay as they are.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "/usr/bin/env");
    run(without_package_variables(&mut cargo)).success();
    File::create(built.join("complete")).unwrap();
    built
}
