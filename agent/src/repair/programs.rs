//! The programs that reset GPUs and reboot the machine: the operator's, or else the host's own.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use lattice_common::{duration::brief, text::tail};
use tokio::{process::Command, time::timeout};

use crate::host::Host;

const DEADLINE: Duration = Duration::from_mins(5);
/// Each with the root that it runs in: the GPU Operator's driver container, or the host.
const NVIDIA_SMI: [(&str, &str); 5] = [
    ("run/nvidia/driver", "/usr/bin/nvidia-smi"),
    ("", "/usr/bin/nvidia-smi"),
    ("", "/usr/local/bin/nvidia-smi"),
    ("", "/opt/bin/nvidia-smi"),
    ("", "/home/kubernetes/bin/nvidia/bin/nvidia-smi"),
];
const REBOOT: [(&str, &[&str]); 3] =
    [("/usr/bin/systemctl", &["reboot"]), ("/bin/systemctl", &["reboot"]), ("/sbin/reboot", &[])];

#[derive(Debug, thiserror::Error)]
pub(super) enum ProgramError {
    #[error("the host has no {0}; give the agent {1}")]
    Missing(&'static str, &'static str),
    #[error("cannot run {name}: {cause}")]
    NotRun { name: String, cause: io::Error },
    #[error("{0} did not end within {limit}", limit = brief(DEADLINE))]
    TimedOut(String),
    #[error("{name} failed ({status}){}{output}", if output.is_empty() { "" } else { ": " })]
    Failed { name: String, status: ExitStatus, output: String },
}

#[derive(Clone)]
pub(super) struct Programs {
    pub(super) host: Host,
    pub(super) reset: Option<PathBuf>,
    pub(super) reboot: Option<PathBuf>,
    /// Takes what they print. A pipe would break, and so end a reset midway, if the agent died.
    pub(super) log: PathBuf,
}

impl Programs {
    pub(super) async fn reset(&self, gpus: &[String]) -> Result<(), ProgramError> {
        if let Some(program) = &self.reset {
            return self.run(program, Command::new(program).args(gpus)).await.map(drop);
        }
        reset_with(gpus, |gpus, arguments| async move {
            let (name, mut command) = self.nvidia_smi()?;
            self.run(name.as_ref(), command.arg(format!("--id={gpus}")).args(arguments)).await
        })
        .await
    }

    /// Success proves nothing: a new boot id does.
    pub(super) async fn reboot(&self) -> Result<(), ProgramError> {
        let outcome = if let Some(program) = &self.reboot {
            self.run(program, &mut Command::new(program)).await
        } else {
            let (name, mut command) = self.hosts_reboot()?;
            self.run(name.as_ref(), &mut command).await
        };
        match outcome {
            // The shutdown that it began can end it, or keep it waiting.
            Err(ProgramError::Failed { status, .. }) if status.code().is_none() => Ok(()),
            Ok(_) | Err(ProgramError::TimedOut(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn hosts_reboot(&self) -> Result<(&'static str, Command), ProgramError> {
        let found = REBOOT.iter().find(|(program, _)| self.host.path(program).is_file());
        let (program, arguments) =
            found.ok_or(ProgramError::Missing("systemctl or reboot", "--reboot-command"))?;
        let mut command = self.host.command(program);
        command.args(*arguments);
        Ok((program, command))
    }

    fn nvidia_smi(&self) -> Result<(&'static str, Command), ProgramError> {
        let mut roots = NVIDIA_SMI.iter().map(|(root, program)| (self.host.nested(root), *program));
        let (root, program) = roots
            .find(|(root, program)| root.path(program).is_file())
            .ok_or(ProgramError::Missing("nvidia-smi", "--reset-command"))?;
        Ok((program, root.command(program)))
    }

    /// Returns what it printed.
    async fn run(&self, name: &Path, command: &mut Command) -> Result<String, ProgramError> {
        let name = name.display().to_string();
        let ended = async {
            let log = File::create(&self.log)?;
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            let mut child = command.spawn()?;
            let Ok(status) = timeout(DEADLINE, child.wait()).await else {
                return child.start_kill().map(|()| None);
            };
            status.map(Some)
        };
        let status = match ended.await {
            Ok(Some(status)) => status,
            Ok(None) => return Err(ProgramError::TimedOut(name)),
            Err(cause) => return Err(ProgramError::NotRun { name, cause }),
        };
        let output = crate::host::read_text(&self.log).unwrap_or_default();
        if status.success() {
            return Ok(output);
        }
        Err(ProgramError::Failed { name, status, output: tail(output.trim(), 300) })
    }
}

/// Persistence mode counts as a client, so it is turned off meanwhile.
async fn reset_with<Answer: Future<Output = Result<String, ProgramError>>>(
    gpus: &[String],
    nvidia_smi: impl Fn(String, &'static [&'static str]) -> Answer,
) -> Result<(), ProgramError> {
    let mut persistent = Vec::new();
    for gpu in gpus {
        let mode =
            nvidia_smi(gpu.clone(), &["--query-gpu=persistence_mode", "--format=csv,noheader"])
                .await;
        // A GPU that needs a reset may not answer.
        if mode.is_ok_and(|mode| mode.trim() == "Enabled") {
            persistent.push(gpu.clone());
        }
    }
    let mut outcome = Ok(());
    for gpu in &persistent {
        outcome = outcome.and(nvidia_smi(gpu.clone(), &["--persistence-mode=0"]).await.map(drop));
    }
    if outcome.is_ok() {
        outcome = nvidia_smi(gpus.join(","), &["--gpu-reset"]).await.map(drop);
    }
    for gpu in persistent {
        outcome = outcome.and(nvidia_smi(gpu, &["--persistence-mode=1"]).await.map(drop));
    }
    outcome
}

/// No program runs in these.
#[cfg(test)]
mod tests {
    use std::{cell::RefCell, future::ready};

    use super::*;
    use crate::host::tests::host_with;

    #[tokio::test]
    async fn persistence_mode_is_restored_after_a_reset_that_fails() {
        let calls = RefCell::new(Vec::new());
        let both = ["a".into(), "b".into()];
        let outcome = reset_with(&both, |gpus, arguments| {
            calls.borrow_mut().push(format!("{gpus} {}", arguments[0]));
            ready(match arguments[0] {
                "--gpu-reset" => Err(ProgramError::TimedOut(String::new())),
                _ => Ok(if gpus == "a" { "Enabled\n" } else { "Disabled\n" }.to_owned()),
            })
        });
        assert!(outcome.await.is_err());
        assert_eq!(
            calls.take()[2..],
            ["a --persistence-mode=0", "a,b --gpu-reset", "a --persistence-mode=1"]
        );
    }

    #[test]
    fn the_default_programs_are_the_hosts_own_and_run_inside_its_root() {
        let programs = |host| Programs { host, reset: None, reboot: None, log: PathBuf::new() };
        let (_root, host) = host_with(&[
            ("sbin/reboot", "-> /bin/sh"),
            ("usr/bin/nvidia-smi", "-> ../../../../../bin/sh"),
        ]);
        let escaping = programs(host);
        assert!(escaping.hosts_reboot().is_err() && escaping.nvidia_smi().is_err());

        let (root, host) =
            host_with(&[("bin/systemctl", ""), ("run/nvidia/driver/usr/bin/nvidia-smi", "")]);
        let (whole, root) = (programs(host), root.path().display().to_string());
        let arguments = |(_, command): (&str, Command)| {
            let all: Vec<_> =
                command.as_std().get_args().map(|word| word.to_string_lossy()).collect();
            all.join(" ").replace(&root, "ROOT")
        };
        assert_eq!(
            arguments(whole.hosts_reboot().unwrap()),
            "on-host ROOT/ -- /bin/systemctl reboot"
        );
        assert_eq!(
            arguments(whole.nvidia_smi().unwrap()),
            "on-host ROOT/run/nvidia/driver/ -- /usr/bin/nvidia-smi"
        );
    }
}
