//! What each Xid and SXid calls for, after NVIDIA's catalogue of immediate actions.

use std::str::FromStr;

use super::{Fault, Kind, LoggedError};
use crate::class::Class;

/// `CODE=ACTION` on the command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    code: u32,
    class: Class,
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (code, class) = Class::of_rule(text, "CODE")?;
        Ok(Self { code: code.parse().map_err(|_| format!("`{code}` is not a code"))?, class })
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct XidPolicy {
    /// Reclassifies an Xid, as in 94=drain. Actions: ignore, warn, drain, inspect, reset, reboot, replace
    #[arg(long, value_name = "CODE=ACTION", value_delimiter = ',')]
    xid: Vec<Rule>,
    /// Reclassifies an NVSwitch SXid in the same way
    #[arg(long, value_name = "CODE=ACTION", value_delimiter = ',')]
    sxid: Vec<Rule>,
}

impl XidPolicy {
    fn rule(&self, error: &LoggedError) -> Option<&Rule> {
        let rules = if error.kind == Kind::Xid { &self.xid } else { &self.sxid };
        rules.iter().rfind(|rule| rule.code == error.code)
    }

    /// The driver gives up on its firmware only at the third timeout.
    pub(crate) fn may_pass(&self, fault: &Fault) -> bool {
        let error = &fault.error;
        (error.kind, error.code) == (Kind::Xid, 119)
            && fault.count < 3
            && self.rule(error).is_none()
    }

    pub(crate) fn class(&self, error: &LoggedError) -> Class {
        if let Some(rule) = self.rule(error) {
            return rule.class;
        }
        match (error.kind, error.code) {
            (
                Kind::Xid,
                46 | 48 | 62 | 74 | 95 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158 | 169
                | 175,
            ) => Class::Reset,
            (Kind::Xid, 144..=150) if error.marked_fatal => Class::Reset,
            (Kind::Xid, 79 | 151 | 167 | 173)
            | (Kind::SXid, 10003 | 12020 | 22003 | 22011 | 23001..=23017) => Class::Reboot,
            (Kind::Xid, 64) => Class::Replace,
            // Power cabling, a software update, NVIDIA's support: a person must look.
            (Kind::Xid, 54 | 78 | 142) => Class::Drain,
            (Kind::Xid, 154) => {
                error.recovery_action.map_or(Class::Warn, |action| recovery_action(action).1)
            }
            (Kind::SXid, _) if error.marked_fatal => Class::Reboot,
            // Notices, codes newer than this table, and faults of the application: a tenant can cause 109 at will.
            _ => Class::Warn,
        }
    }
}

/// The driver's own verdict, as NVML and Xid 154 number it.
pub(crate) fn recovery_action(number: u64) -> (&'static str, Class) {
    match number {
        0 => ("nothing", Class::Ignore),
        1 => ("a GPU reset", Class::Reset),
        2 | 7 => ("a reboot", Class::Reboot),
        3 => ("peer-to-peer traffic to be drained", Class::Drain),
        4 => ("a drain and then a GPU reset", Class::Drain),
        5 => ("IMEX recovery", Class::Drain),
        6 => ("a bus reset", Class::Reset),
        _ => ("a recovery action that Lattice does not know", Class::Drain),
    }
}
