//! The errors of one boot, each once, with a count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Action, XidPolicy,
    parse::{Line, LoggedError},
};
use crate::host::pci::Address;

const MAX_FAULTS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fault {
    pub(crate) error: LoggedError,
    pub(crate) count: u64,
    pub(crate) last_sequence: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FaultLog {
    /// Errors up to this record are already counted, so reading the log again repeats none.
    pub(crate) counted_through: Option<u64>,
    pub(crate) faults: Vec<Fault>,
    /// The UUIDs that the driver has logged.
    pub(crate) uuids: BTreeMap<Address, String>,
}

impl FaultLog {
    /// Returns whether the line says something that the ledger did not hold.
    pub(super) fn record(&mut self, sequence: u64, line: Line, xid_policy: &XidPolicy) -> bool {
        let error = match line {
            Line::Error(error) if Some(sequence) > self.counted_through => error,
            Line::Uuid(address, uuid) if self.uuids.len() < MAX_FAULTS => {
                self.uuids.insert(address, uuid);
                return false;
            }
            _ => return false,
        };
        self.counted_through = Some(sequence);
        let identity = |e: &LoggedError| (e.kind, e.address, e.code, e.marked_fatal);
        if let Some(known) =
            self.faults.iter_mut().find(|known| identity(&known.error) == identity(&error))
        {
            (known.count, known.last_sequence) = (known.count + 1, sequence);
            let changed = known.error.recovery_action != error.recovery_action;
            if changed {
                known.error = error;
            }
            return changed;
        }
        self.faults.push(Fault { error, count: 1, last_sequence: sequence });
        if self.faults.len() > MAX_FAULTS {
            let weight = |fault: &Fault| {
                (xid_policy.action(&fault.error) > Action::Warn, fault.last_sequence)
            };
            let lightest = (0..self.faults.len()).min_by_key(|index| weight(&self.faults[*index]));
            self.faults.remove(lightest.unwrap_or(0));
        }
        true
    }

    pub(crate) fn clear_through(&mut self, sequence: u64) {
        self.faults.retain(|fault| fault.last_sequence > sequence);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel_log::parse::Parser;

    fn log(fault_log: &mut FaultLog, sequence: u64, code: u64) -> bool {
        let line =
            Parser::default().parse(&format!("NVRM: Xid (PCI:0000:18:00): {code}, text")).unwrap();
        fault_log.record(sequence, line, &XidPolicy::default())
    }

    #[test]
    fn repeats_are_counted_and_replays_are_not() {
        let mut fault_log = FaultLog::default();
        assert_eq!(
            [0, 1, 1, 0].map(|sequence| log(&mut fault_log, sequence, 95)),
            [true, false, false, false]
        );
        assert_eq!(fault_log.faults[0].count, 2);
        fault_log.clear_through(1);
        assert_eq!([1, 2].map(|sequence| log(&mut fault_log, sequence, 95)), [false, true]);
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
