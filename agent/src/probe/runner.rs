//! Running the probe process under a deadline, and never more than one that is stuck on a part.

use std::{collections::BTreeSet, io, path::PathBuf, process::Stdio, time::Duration};

use lattice_common::duration::brief;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::{Message, Nvml, Observation, Part, Request, WantedReadings};
use crate::host::{Host, sensor::Alarm};

pub(crate) struct Prober {
    host: Host,
    library: Option<PathBuf>,
    deadline: Duration,
    /// Killed probes that the kernel has not let go of, and the parts that they hang in.
    stuck: Vec<(Child, BTreeSet<Part>)>,
}

impl Prober {
    pub(crate) fn new(host: Host, library: Option<PathBuf>, deadline: Duration) -> Self {
        Self { host, library, deadline, stuck: Vec::new() }
    }

    /// During `maintenance`, NVML is left alone.
    pub(crate) async fn observe(
        &mut self,
        wanted: WantedReadings,
        maintenance: Option<String>,
    ) -> Observation {
        let mut observation = Observation::default();
        let mut parts = BTreeSet::from([Part::Files, Part::Sysctls, Part::Units, Part::Nvml]);
        if let Some(reason) = maintenance {
            parts.remove(&Part::Nvml);
            observation.nvml = Nvml::NotAsked(reason);
        }
        self.forget_the_ended();
        for part in self.stuck.iter().flat_map(|(_, hung)| hung) {
            if parts.remove(part) {
                observation.lacks(*part, &self.timed_out());
            }
        }
        if parts.is_empty() {
            return observation.complete();
        }
        let request = Request {
            host: self.host.clone(),
            library: self.library.clone(),
            wanted,
            parts: parts.clone(),
        };
        let ending = self.run(&request, &mut parts, |message| observation.absorb(message)).await;
        let why = ending.unwrap_or_else(|error| format!("could not be run: {error}"));
        for part in parts {
            observation.lacks(part, &why);
        }
        observation.complete()
    }

    /// Hands over each hwmon chip's alarms as soon as it has answered.
    pub(super) async fn read_chips(
        &mut self,
        mut take: impl FnMut(String, Vec<Alarm>),
    ) -> io::Result<()> {
        self.forget_the_ended();
        if !self.stuck.is_empty() {
            return Ok(());
        }
        let mut parts = BTreeSet::from([Part::Hwmon]);
        let request = Request {
            host: self.host.clone(),
            library: None,
            wanted: WantedReadings::default(),
            parts: parts.clone(),
        };
        let absorb = |message| {
            if let Message::Alarms(chip, alarms) = message {
                take(chip, alarms);
            }
        };
        self.run(&request, &mut parts, absorb).await.map(drop)
    }

    fn forget_the_ended(&mut self) {
        self.stuck.retain_mut(|(child, _)| matches!(child.try_wait(), Ok(None)));
    }

    fn timed_out(&self) -> String {
        format!("timed out: no answer within {}", brief(self.deadline))
    }

    /// Takes finished parts out of `pending`, and says what became of the others.
    async fn run(
        &mut self,
        request: &Request,
        pending: &mut BTreeSet<Part>,
        mut absorb: impl FnMut(Message),
    ) -> io::Result<String> {
        // The link still works when the file has been replaced on disk.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("lattice-agent").arg("probe").stdin(Stdio::piped()).stdout(Stdio::piped());
        // A probe that cannot be killed must not keep the caller's pipes open.
        let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let conversation = async {
            stdin.write_all(&serde_json::to_vec(request)?).await?;
            drop(stdin);
            let mut lines = BufReader::new(stdout).split(b'\n');
            while let Some(line) = lines.next_segment().await? {
                match serde_json::from_slice(&line) {
                    Ok(Message::Done(part)) => drop(pending.remove(&part)),
                    Ok(message) => absorb(message),
                    Err(_) => {}
                }
            }
            child.wait().await
        };
        if let Ok(status) = timeout(self.deadline, conversation).await {
            return Ok(format!("crashed ({})", status?));
        }
        child.start_kill()?;
        if timeout(Duration::from_millis(500), child.wait()).await.is_err() {
            // With nothing pending, it hangs while closing the driver.
            let hung =
                if pending.is_empty() { BTreeSet::from([Part::Nvml]) } else { pending.clone() };
            self.stuck.push((child, hung));
        }
        Ok(self.timed_out())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_part_is_not_tried_again_while_an_earlier_probe_hangs_in_it() {
        // A live process stands in for one in uninterruptible sleep, which only a driver can cause.
        let unkillable =
            Command::new("cat").stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut prober = Prober::new(Host::new("/nonexistent"), None, Duration::from_secs(20));
        prober.stuck.push((
            unkillable,
            BTreeSet::from([Part::Files, Part::Sysctls, Part::Units, Part::Nvml]),
        ));
        let observation = prober.observe(WantedReadings::default(), None).await;
        assert_eq!(observation.interrupted.unwrap(), "timed out: no answer within 20s");
        assert_eq!(prober.stuck.len(), 1);
    }
}
