//! The errors of one boot, each once, with a count.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    HostError, XidPolicy,
    parse::{Kind, Line, LoggedError},
};
use crate::{class::Class, host::pci::Address};

const MAX_FAULTS: usize = 128;
const MAX_HOST_FAULTS: usize = 32;
/// Up to so many, a repeat may change what an error calls for.
const COUNTED_AS_NEWS: u64 = 3;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fault<E = LoggedError> {
    pub(crate) error: E,
    pub(crate) count: u64,
    pub(crate) last_sequence: u64,
    /// It was last logged well before any agent ran in this boot, and may have been mended since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_old: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FaultLog {
    /// Errors up to this record are already counted, so reading the log again repeats none.
    pub(crate) counted_through: Option<u64>,
    pub(crate) faults: Vec<Fault>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) host_faults: Vec<Fault<HostError>>,
    /// The UUIDs that the driver has logged.
    pub(crate) uuids: BTreeMap<Address, String>,
    /// In seconds since the boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) driver_loaded: Option<u64>,
}

/// When a line was logged.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stamp {
    pub(super) sequence: u64,
    pub(super) time: Duration,
    pub(super) is_old: bool,
}

impl<E> Fault<E> {
    fn new(error: E, stamp: Stamp) -> Self {
        Self { error, count: 1, last_sequence: stamp.sequence, is_old: stamp.is_old }
    }

    /// Returns whether that is news.
    fn repeat(&mut self, stamp: Stamp) -> bool {
        self.count += 1;
        self.last_sequence = stamp.sequence;
        std::mem::replace(&mut self.is_old, stamp.is_old) != stamp.is_old
            || self.count <= COUNTED_AS_NEWS
    }
}

/// Noise goes before what `is_grave`, and the earlier before the later.
fn keep_at_most<E>(faults: &mut Vec<Fault<E>>, most: usize, is_grave: impl Fn(&E) -> bool) {
    let weight = |index: &usize| (is_grave(&faults[*index].error), faults[*index].last_sequence);
    if let Some(lightest) = (0..faults.len()).min_by_key(weight).filter(|_| faults.len() > most) {
        faults.remove(lightest);
    }
}

impl FaultLog {
    /// Returns whether the line says something that may change a finding.
    pub(super) fn record(&mut self, stamp: Stamp, line: Line, xid_policy: &XidPolicy) -> bool {
        let is_news = match line {
            Line::Uuid(address, uuid) => {
                if self.uuids.len() < MAX_FAULTS {
                    self.uuids.insert(address, uuid);
                }
                return false;
            }
            _ if Some(stamp.sequence) <= self.counted_through => return false,
            Line::Error(error) => self.add_gpu_error(error, stamp, xid_policy),
            Line::Host(error) => self.add_host_error(error, stamp),
            // Loading the driver resets every GPU.
            Line::DriverLoaded => {
                self.driver_loaded = Some(stamp.time.as_secs());
                self.faults.retain(|fault| xid_policy.class(&fault.error) != Class::Reset);
                true
            }
        };
        self.counted_through = Some(stamp.sequence);
        is_news
    }

    fn add_gpu_error(&mut self, error: LoggedError, stamp: Stamp, xid_policy: &XidPolicy) -> bool {
        let identity = |e: &LoggedError| (e.kind, e.address, e.code, e.marked_fatal);
        if let Some(known) =
            self.faults.iter_mut().find(|known| identity(&known.error) == identity(&error))
        {
            let changed = known.error.recovery_action != error.recovery_action;
            if changed {
                known.error = error;
            }
            return known.repeat(stamp) || changed;
        }
        self.faults.push(Fault::new(error, stamp));
        keep_at_most(&mut self.faults, MAX_FAULTS, |error| xid_policy.class(error) > Class::Warn);
        true
    }

    fn add_host_error(&mut self, error: HostError, stamp: Stamp) -> bool {
        let identity = |e: &HostError| (e.kind, e.device.clone(), e.is_grave);
        if let Some(known) =
            self.host_faults.iter_mut().find(|known| identity(&known.error) == identity(&error))
        {
            return known.repeat(stamp);
        }
        let is_grave = error.is_grave;
        self.host_faults.push(Fault::new(error, stamp));
        keep_at_most(&mut self.host_faults, MAX_HOST_FAULTS, |error| error.is_grave);
        is_grave
    }

    /// Of the last record behind any fault.
    pub(crate) fn last_sequence(&self) -> Option<u64> {
        let of_host = self.host_faults.iter().map(|fault| fault.last_sequence);
        self.faults.iter().map(|fault| fault.last_sequence).chain(of_host).max()
    }

    /// Forgets the Xids of these GPUs that a reset mends, unless they were logged again after `through`.
    pub(crate) fn clear_for_reset(
        &mut self,
        gpus: &[String],
        through: Option<u64>,
        policy: &XidPolicy,
    ) {
        self.faults.retain(|Fault { error, last_sequence, .. }| {
            let is_mended = error.kind == Kind::Xid
                && gpus.contains(&error.address.into())
                && !matches!(policy.class(error), Class::Inspect | Class::Reboot | Class::Replace);
            !is_mended || Some(*last_sequence) > through
        });
    }

    pub(crate) fn clear_through(&mut self, sequence: u64) {
        self.faults.retain(|fault| fault.last_sequence > sequence);
        self.host_faults.retain(|fault| fault.last_sequence > sequence);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel_log::parse::Parser;

    fn log(fault_log: &mut FaultLog, sequence: u64, code: u64) -> bool {
        let line =
            Parser::default().parse(&format!("NVRM: Xid (PCI:0000:18:00): {code}, text")).unwrap();
        fault_log.record(Stamp { sequence, ..Stamp::default() }, line, &XidPolicy::default())
    }

    #[test]
    fn repeats_are_counted_and_replays_are_not() {
        let mut fault_log = FaultLog::default();
        assert_eq!(
            [0, 1, 1, 0, 2, 3].map(|sequence| log(&mut fault_log, sequence, 95)),
            [true, true, false, false, true, false]
        );
        assert_eq!(fault_log.faults[0].count, 4);
        fault_log.clear_through(3);
        assert_eq!([3, 4].map(|sequence| log(&mut fault_log, sequence, 95)), [false, true]);
    }

    #[test]
    fn a_reset_clears_only_earlier_faults_of_its_gpus_that_it_mends() {
        let left_after_resetting = |gpu: &str| {
            let mut fault_log = FaultLog::default();
            for (sequence, code) in (0..).zip([48, 79, 64, 13, 95]) {
                log(&mut fault_log, sequence, code);
            }
            fault_log.clear_for_reset(&[gpu.to_owned()], Some(3), &XidPolicy::default());
            fault_log.faults.iter().map(|fault| fault.error.code).collect::<Vec<_>>()
        };
        assert_eq!(left_after_resetting("0000:18:00.0"), [79, 64, 95]);
        assert_eq!(left_after_resetting("0000:28:00.0").len(), 5);
    }

    #[test]
    fn noise_never_pushes_out_a_fault() {
        let mut fault_log = FaultLog::default();
        log(&mut fault_log, 0, 79);
        for code in 1000..2000 {
            log(&mut fault_log, code, code);
        }
        assert_eq!((fault_log.faults.len(), fault_log.faults[0].error.code), (MAX_FAULTS, 79));
    }
}
