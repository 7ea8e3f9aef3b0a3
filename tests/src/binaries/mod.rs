//! Finding etcd and the Kubernetes binaries, or fetching them once into a cache.

mod download;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, ensure};
pub use download::Releases;

const KUBERNETES: &str = "1.34.3";
const CONDA_ETCD: &str = "3.4.16";
const RELEASED_ETCD: &str = "3.6.4";
const HELM: &str = "4.2.0";
pub const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

/// Where to look, in this order.
#[derive(Debug)]
pub struct Places {
    /// `KUBEBUILDER_ASSETS`, then `PATH`. Conda is looked for here too.
    pub folders: Vec<PathBuf>,
    pub cache: PathBuf,
    pub releases: Releases,
}

static FOUND: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    Places::of_this_machine()
        .find()
        .unwrap_or_else(|error| panic!("no Kubernetes binaries: {error:#}"))
});

pub fn helm() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        Places::of_this_machine().find_helm().unwrap_or_else(|error| panic!("no Helm: {error:#}"))
    });
    &FOUND
}

/// One of [`PROGRAMS`].
pub fn path(program: &str) -> PathBuf {
    FOUND.iter().find(|path| path.ends_with(program)).unwrap().clone()
}

impl Places {
    pub fn of_this_machine() -> Self {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let caches = folder("XDG_CACHE_HOME")
            .or_else(|| Some(folder("HOME")?.join(".cache")))
            .unwrap_or_else(env::temp_dir);
        Self {
            folders: folder("KUBEBUILDER_ASSETS")
                .into_iter()
                .chain(env::split_paths(&path))
                .collect(),
            cache: caches.join("lattice-lab"),
            releases: Releases::official(),
        }
    }

    pub fn find(&self) -> anyhow::Result<Vec<PathBuf>> {
        if let Some(found) = PROGRAMS.iter().map(|program| self.search(program)).collect() {
            return Ok(found);
        }
        let folder = self.cached(&format!("kubernetes-{KUBERNETES}"), |prefix| {
            let packages = [
                format!("kubernetes-server={KUBERNETES}"),
                format!("kubernetes-client={KUBERNETES}"),
                format!("etcd={CONDA_ETCD}"),
            ];
            self.install_with_conda(prefix, &packages).or_else(|error| {
                eprintln!("lab: {error:#}; downloading the official releases");
                self.releases.download(&prefix.join("bin"))
            })
        })?;
        Ok(PROGRAMS.iter().map(|program| folder.join(program)).collect())
    }

    pub fn find_helm(&self) -> anyhow::Result<PathBuf> {
        let install = |prefix: &Path| {
            self.install_with_conda(prefix, &[format!("kubernetes-helm={HELM}")]).or_else(|error| {
                eprintln!("lab: {error:#}; downloading the official release");
                self.releases.download_helm(&prefix.join("bin"))
            })
        };
        self.search("helm")
            .map_or_else(|| Ok(self.cached(&format!("helm-{HELM}"), install)?.join("helm")), Ok)
    }

    /// The folder of programs that some suites need besides, from conda-forge.
    pub fn conda_packages(&self, packages: &[&str]) -> anyhow::Result<PathBuf> {
        self.cached(&packages.join("+"), |prefix| self.install_with_conda(prefix, packages))
    }

    fn search(&self, program: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file())
    }

    /// A half-finished installation is never used, and two labs never install at once.
    fn cached(
        &self,
        name: &str,
        install: impl FnOnce(&Path) -> anyhow::Result<()>,
    ) -> anyhow::Result<PathBuf> {
        fs::create_dir_all(&self.cache)
            .with_context(|| format!("cannot create {}", self.cache.display()))?;
        let lock = File::open(&self.cache)?;
        lock.lock()?;
        let prefix = self.cache.join(name);
        if !prefix.join("complete").exists() {
            eprintln!("lab: installing {name} into {}", self.cache.display());
            drop(fs::remove_dir_all(&prefix));
            install(&prefix)?;
            File::create(prefix.join("complete"))?;
        }
        Ok(prefix.join("bin"))
    }

    fn install_with_conda(
        &self,
        prefix: &Path,
        packages: &[impl AsRef<std::ffi::OsStr>],
    ) -> anyhow::Result<()> {
        let conda = ["micromamba", "mamba", "conda"].iter().find_map(|name| self.search(name));
        let mut command = Command::new(conda.context("found no micromamba, mamba or conda")?);
        command.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        let output = command.arg(prefix).args(packages).output()?;
        ensure!(
            output.status.success(),
            "conda failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}
