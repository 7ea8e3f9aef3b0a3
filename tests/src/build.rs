//! The workspace's own binaries, built fresh before their first use.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `target/debug` or `target/release`, whichever this program is in.
fn profile_folder() -> PathBuf {
    let this = env::current_exe().unwrap();
    this.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap().to_owned()
}

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = profile_folder();
    if env::var_os("LATTICE_LAB_BUILT").is_none() {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(workspace()).args(["build", "--quiet", "--workspace"]);
        cargo.args(folder.ends_with("release").then_some("--release"));
        assert!(
            without_package_variables(&mut cargo).status().unwrap().success(),
            "the workspace does not build"
        );
    }
    folder
});

/// Build scripts watch these, so inheriting them would rebuild half the dependencies.
pub fn without_package_variables(cargo: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn programs_folder() -> &'static Path {
    &BUILT
}

pub(crate) fn artifact(name: &str) -> PathBuf {
    BUILT.join(name)
}

/// One of our binaries, cut off from the user's own cluster, proxies and tokens.
pub fn program(name: &str) -> Command {
    isolated(&artifact(name))
}

pub(crate) fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", "/nonexistent/kubeconfig").env("HOME", "/nonexistent");
    command
}

/// Beside the binaries, so that they can be hard-linked into it.
pub fn scratch_folder() -> TempDir {
    let parent = profile_folder().join("lab-runs");
    std::fs::create_dir_all(&parent).unwrap();
    tempfile::Builder::new().prefix("run-").tempdir_in(parent).unwrap()
}
