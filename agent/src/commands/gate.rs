//! `gate`: holds a pod back until its node is compliant, and the file through which it learns that.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use lattice_common::{
    duration::{self, after, brief},
    output::Outcome,
    text::{shortened, with_causes},
    verdict::Verdict,
};
use serde::{Deserialize, Serialize};

use super::HostOptions;
use crate::{
    assessment::Assessment,
    state::{StateError, read_file, write_file},
};

const POLL_PERIOD: Duration = Duration::from_millis(200);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notice {
    verdict: Verdict,
    message: String,
    boot_id: String,
    /// A dead agent's last word must not hold the gate open.
    valid_until: Timestamp,
}

pub(super) struct GateFile {
    pub(super) path: PathBuf,
    pub(super) valid_for: Duration,
}

impl GateFile {
    pub(super) fn write(
        &self,
        Assessment { report, expires, .. }: &Assessment,
    ) -> Result<(), StateError> {
        let valid_until =
            after(Timestamp::now(), self.valid_for).min(expires.unwrap_or(Timestamp::MAX));
        let (message, boot_id) = (report.message.clone(), report.boot_id.clone());
        write_file(&self.path, &Notice { verdict: report.verdict, message, boot_id, valid_until })
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The agent's verdict: gate/verdict.json in its --state-dir
    #[arg(long, default_value = "/run/lattice/verdict.json", value_name = "FILE")]
    verdict_file: PathBuf,
    /// Give up, with exit status 1, after this long
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
    /// Where to leave the reason for giving up
    #[arg(long, default_value = "/dev/termination-log", value_name = "FILE")]
    termination_log: PathBuf,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (host, started, mut last_said) = (options.host.host()?, Instant::now(), String::new());
    // As process 1 of a container, we would otherwise ignore the kubelet's SIGTERM.
    let mut stop = std::pin::pin!(lattice_common::daemon::stop_signal()?);
    while let Some(reason) =
        objection(read_file(&options.verdict_file), &host.boot_id(), Timestamp::now())
    {
        if started.elapsed() >= options.timeout {
            let message = format!("gave up after {}: {reason}", brief(options.timeout));
            lattice_common::output::tell(&message);
            // Outside a pod there is no such file, and /dev is no place to create one.
            if options.termination_log.exists() || !options.termination_log.starts_with("/dev") {
                std::fs::write(&options.termination_log, shortened(&message, 4000))?;
            }
            return Ok(Outcome::Refused);
        }
        if reason != last_said {
            tracing::info!(reason, "waiting");
            last_said = reason;
        }
        tokio::select! {
            () = &mut stop => anyhow::bail!("stopped while waiting: {last_said}"),
            () = tokio::time::sleep(POLL_PERIOD) => {}
        }
    }
    Ok(Outcome::Done)
}

fn objection(
    notice: Result<Option<Notice>, StateError>,
    boot_id: &str,
    now: Timestamp,
) -> Option<String> {
    Some(match notice {
        Err(error) => with_causes(&error),
        Ok(None) => {
            "there is no verdict for this node; is the Lattice agent running on it?".to_owned()
        }
        Ok(Some(notice)) if !boot_id.is_empty() && notice.boot_id != boot_id => {
            "the verdict is from an earlier boot".to_owned()
        }
        Ok(Some(notice)) if notice.valid_until <= now => {
            format!("the verdict expired at {}; the node's agent is silent", notice.valid_until)
        }
        Ok(Some(Notice { verdict: Verdict::Compliant, .. })) => return None,
        Ok(Some(Notice { verdict, message, .. })) => format!("this node is {verdict}: {message}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_compliant_verdict_of_this_boot_opens_the_gate() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let objection = |verdict, boot_id: &str, now| {
            let notice = Notice {
                verdict,
                message: "why".into(),
                boot_id: boot_id.into(),
                valid_until: time(10),
            };
            objection(Ok(Some(notice)), "this", time(now)).unwrap_or_default()
        };
        assert_eq!(objection(Verdict::Compliant, "this", 9), "");
        assert!(objection(Verdict::Compliant, "this", 10).contains("expired"));
        assert!(objection(Verdict::Compliant, "last", 9).contains("earlier boot"));
        assert_eq!(objection(Verdict::Unknown, "this", 9), "this node is unknown: why");
    }
}
