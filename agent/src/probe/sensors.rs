//! Reading hwmon and the BMC in the background. A pass takes what they last said, and never waits.

use std::{collections::BTreeMap, io, path::PathBuf, process::Stdio, time::Duration};

use tokio::{
    io::AsyncReadExt,
    process::Command,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::Prober;
use crate::host::{Host, bmc, hwmon, sensor::Alarm};

const HWMON_DEADLINE: Duration = Duration::from_secs(5);
const BMC_DEADLINE: Duration = Duration::from_mins(2);
const MOST_BMC_BYTES: u64 = 256 << 10;
/// An alarm outlasts readings that fail for this long, or for three of its periods.
const REMEMBERED: Duration = Duration::from_mins(10);
const MOST_ALARMS: usize = 32;

/// By chip: its alarms, and until when they hold.
type Latest = watch::Sender<BTreeMap<String, (Vec<Alarm>, Instant)>>;

#[derive(Default)]
pub(crate) struct Sensors {
    latest: Latest,
    readers: JoinSet<()>,
}

struct Reader {
    host: Host,
    latest: Latest,
    /// `None`: once.
    period: Option<Duration>,
}

impl Sensors {
    /// With no `interval`, each is read once. `bmc_command` takes the place of the host's ipmitool.
    pub(crate) fn start(
        host: &Host,
        bmc_command: Option<PathBuf>,
        interval: Option<Duration>,
    ) -> Self {
        let mut sensors = Self::default();
        let reader = |intervals: u32| Reader {
            host: host.clone(),
            latest: sensors.latest.clone(),
            period: interval.map(|interval| interval * intervals),
        };
        let (of_hwmon, of_bmc) = (reader(2), reader(4));
        sensors.readers.spawn(of_hwmon.follow_hwmon());
        sensors.readers.spawn(of_bmc.follow_bmc(bmc_command));
        sensors
    }

    /// For sensors that are read once.
    pub(crate) async fn wait(&mut self, patience: Duration) {
        drop(timeout(patience, async { while self.readers.join_next().await.is_some() {} }).await);
    }

    /// The critical come first.
    pub(crate) fn alarms(&self) -> Vec<Alarm> {
        let latest = self.latest.borrow();
        let current = latest.values().filter(|(_, until)| Instant::now() < *until);
        let mut alarms: Vec<_> = current.flat_map(|(alarms, _)| alarms).cloned().collect();
        alarms.sort_by_key(|alarm| !alarm.is_critical);
        alarms.truncate(MOST_ALARMS);
        alarms
    }
}

impl Reader {
    fn publish(&self, chip: String, alarms: Vec<Alarm>) {
        let until = Instant::now() + REMEMBERED.max(3 * self.period.unwrap_or_default());
        self.latest.send_modify(|latest| drop(latest.insert(chip, (alarms, until))));
    }

    async fn follow_hwmon(self) {
        let mut prober = Prober::new(self.host.clone(), None, HWMON_DEADLINE);
        loop {
            if !hwmon::chips(&self.host).is_empty()
                && let Err(error) =
                    prober.read_chips(|chip, alarms| self.publish(chip, alarms)).await
            {
                tracing::debug!(%error, "cannot read hwmon");
            }
            let Some(period) = self.period else { return };
            sleep(period).await;
        }
    }

    async fn follow_bmc(self, given: Option<PathBuf>) {
        let mut has_failed = false;
        loop {
            if let Some(command) =
                given.as_ref().map(Command::new).or_else(|| self.hosts_ipmitool())
            {
                let listing = list_sensors(command).await;
                match &listing {
                    Ok(listing) => self.publish("bmc".to_owned(), bmc::alarms(listing)),
                    Err(error) if !has_failed => {
                        tracing::warn!(%error, "cannot read the BMC's sensors");
                    }
                    Err(_) => {}
                }
                has_failed = listing.is_err();
            }
            let Some(period) = self.period else { return };
            sleep(period).await;
        }
    }

    fn hosts_ipmitool(&self) -> Option<Command> {
        let mut command = self.host.command(bmc::program(&self.host)?);
        command.args(bmc::ARGUMENTS);
        Some(command)
    }
}

async fn list_sensors(mut command: Command) -> io::Result<String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.take(MOST_BMC_BYTES);
    let mut bytes = Vec::new();
    let read = timeout(BMC_DEADLINE, output.read_to_end(&mut bytes)).await;
    // One that cannot be killed keeps us here, so that there is never a second.
    child.kill().await?;
    match read?? {
        0 => Err(io::Error::other("the command printed nothing")),
        _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}
