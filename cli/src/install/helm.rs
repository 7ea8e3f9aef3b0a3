//! Running Helm, and the chart that this program carries.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, bail, ensure};
use include_dir::{Dir, include_dir};
use lattice_common::cluster::Connection;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

static CHART: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../manifests/chart");
pub(super) const RELEASE: &str = "lattice";
/// On the releases that `lattice install` makes, so that it knows them from other people's.
pub(super) const OURS: (&str, &str) = ("lattice.dev/installed", "true");

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Chart {
    BuiltIn,
    Local(PathBuf),
    Remote { repository: String, version: String },
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Release {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) chart: Chart,
    pub(super) values: Value,
    /// The operator's own values, which go after ours.
    pub(super) arguments: Vec<String>,
    pub(super) needs_the_host: bool,
}

pub(super) struct Helm {
    connection: Connection,
    folder: TempDir,
}

impl std::fmt::Display for Chart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BuiltIn => write!(f, "version {}, built in", env!("CARGO_PKG_VERSION")),
            Self::Local(path) => path.display().fmt(f),
            Self::Remote { repository, version } => {
                write!(f, "version {version} from {repository}")
            }
        }
    }
}

/// As `helm pull` leaves it, packed or not.
pub(super) fn local_chart(folder: &Path, name: &str, version: &str) -> Option<PathBuf> {
    let bare = version.trim_start_matches('v');
    let names = [format!("{name}-{bare}.tgz"), format!("{name}-v{bare}.tgz"), name.to_owned()];
    names.iter().map(|name| folder.join(name)).find(|path| path.exists())
}

impl Helm {
    pub(super) fn find(connection: &Connection) -> anyhow::Result<Self> {
        let asked = Command::new("helm").args(["version", "--template", "{{.Version}}"]).output();
        let version = String::from_utf8(
            asked.context("Helm is not on PATH; install Helm 3.14 or later")?.stdout,
        )?;
        let numbers: Vec<u32> = version
            .trim_start_matches('v')
            .split('.')
            .take(2)
            .filter_map(|part| part.trim().parse().ok())
            .collect();
        ensure!(numbers >= vec![3, 14], "Helm {version} is too old; install 3.14 or later");
        let folder = tempfile::tempdir().context("cannot make a temporary folder for the chart")?;
        fs::create_dir(folder.path().join(RELEASE))?;
        CHART.extract(folder.path().join(RELEASE))?;
        Ok(Self { connection: connection.clone(), folder })
    }

    fn command(&self, verb: &[&str], name: &str, namespace: &str) -> Command {
        let mut command = Command::new("helm");
        command.args(verb).args([name, "--namespace", namespace]).stdin(Stdio::null());
        command.args(
            self.connection.kubeconfig.iter().flat_map(|file| [Path::new("--kubeconfig"), file]),
        );
        command.args(self.connection.context.iter().flat_map(|name| ["--kube-context", name]));
        command
    }

    fn on_release(&self, verb: &[&str], release: &Release) -> anyhow::Result<Command> {
        let mut command = self.command(verb, &release.name, &release.namespace);
        match &release.chart {
            // We apply its CRDs ourselves, since Helm never upgrades them.
            Chart::BuiltIn => command.arg(self.folder.path().join(RELEASE)).arg("--skip-crds"),
            Chart::Local(path) => command.arg(std::path::absolute(path)?),
            Chart::Remote { repository, version } => {
                command.args([&release.name, "--repo", repository, "--version", version])
            }
        };
        let values = self.folder.path().join("values.json");
        fs::write(&values, release.values.to_string())?;
        command.arg("--values").arg(values).args(&release.arguments);
        Ok(command)
    }

    /// How many objects the release holds. It needs no cluster.
    pub(super) fn render(&self, release: &Release) -> anyhow::Result<usize> {
        let verb = [
            "template",
            "--include-crds",
            "--kube-version",
            "1.34.0",
            "--api-versions",
            "apiregistration.k8s.io/v1",
        ];
        let manifests = output(&mut self.on_release(&verb, release)?)?;
        Ok(manifests.lines().filter(|line| line.starts_with("kind:")).count())
    }

    /// Helm stops waiting, and marks the release as failed, if `give_up` comes first.
    pub(super) async fn install(
        &self,
        release: &Release,
        wait: Option<&str>,
        give_up: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let mut command =
            self.on_release(&["upgrade", "--install", "--reset-then-reuse-values"], release)?;
        command.arg(format!("--labels={}={}", OURS.0, OURS.1));
        command.args(wait.iter().flat_map(|limit| ["--wait", "--timeout", limit]));
        let helm = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run Helm")?;
        let id = Pid::from_raw(helm.id().cast_signed());
        let mut ended = tokio::task::spawn_blocking(|| helm.wait_with_output());
        let ended = tokio::select! {
            biased;
            ended = &mut ended => ended,
            () = give_up => {
                kill(id, Signal::SIGTERM).context("cannot stop Helm")?;
                ended.await
            }
        };
        checked(&ended??).map(drop)
    }

    pub(super) fn roll_back(&self, release: &Release, revision: u32) -> anyhow::Result<()> {
        let mut command = self.command(&["rollback"], &release.name, &release.namespace);
        output(command.arg(revision.to_string())).map(drop)
    }

    pub(super) fn uninstall(&self, name: &str, namespace: &str) -> anyhow::Result<()> {
        output(&mut self.command(&["uninstall", "--ignore-not-found"], name, namespace)).map(drop)
    }
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    checked(&command.output().context("cannot run Helm")?)
}

fn checked(output: &Output) -> anyhow::Result<String> {
    if !output.status.success() {
        bail!(
            "Helm: {}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("Error: ")
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
