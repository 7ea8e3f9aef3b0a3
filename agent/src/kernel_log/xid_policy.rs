//! What each Xid and SXid calls for, after NVIDIA's catalogue of immediate actions.

use std::str::FromStr;

use clap::ValueEnum;

use super::{Kind, LoggedError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Action {
    Ignore,
    /// The GPU stays in service.
    Warn,
    /// No new work, but what runs may go on.
    Drain,
    Reset,
    Reboot,
    Replace,
}

/// `CODE=ACTION` on the command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    code: u32,
    action: Action,
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (code, action) = text.split_once('=')?;
            Some(Self {
                code: code.trim().parse().ok()?,
                action: Action::from_str(action.trim(), true).ok()?,
            })
        };
        parse().ok_or(
            "expected CODE=ACTION, where ACTION is ignore, warn, drain, reset, reboot or replace",
        )
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct XidPolicy {
    /// Reclassifies an Xid, as in 109=warn. Actions: ignore, warn, drain, reset, reboot, replace
    #[arg(long, value_name = "CODE=ACTION", value_delimiter = ',')]
    xid: Vec<Rule>,
    /// Reclassifies an NVSwitch SXid in the same way
    #[arg(long, value_name = "CODE=ACTION", value_delimiter = ',')]
    sxid: Vec<Rule>,
}

impl XidPolicy {
    pub(crate) fn action(&self, error: &LoggedError) -> Action {
        let rules = if error.kind == Kind::Xid { &self.xid } else { &self.sxid };
        if let Some(rule) = rules.iter().rfind(|rule| rule.code == error.code) {
            return rule.action;
        }
        match (error.kind, error.code) {
            (
                Kind::Xid,
                46 | 48 | 62 | 74 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158,
            ) => Action::Reset,
            (Kind::Xid, 144..=150) if error.marked_fatal => Action::Reset,
            (Kind::Xid, 79 | 151) | (Kind::SXid, 10003 | 12020 | 22003 | 22011 | 23001..=23017) => {
                Action::Reboot
            }
            (Kind::Xid, 64) => Action::Replace,
            // Power cabling, a software update, NVIDIA's support: a person must look.
            (Kind::Xid, 54 | 78 | 142) => Action::Drain,
            (Kind::Xid, 154) => {
                error.recovery_action.map_or(Action::Warn, |action| recovery_action(action).1)
            }
            (Kind::SXid, _) if error.marked_fatal => Action::Reboot,
            // Faults of the application, notices, and codes newer than this table.
            _ => Action::Warn,
        }
    }
}

/// The driver's own verdict, as NVML and Xid 154 number it.
pub(crate) fn recovery_action(number: u64) -> (&'static str, Action) {
    match number {
        0 => ("nothing", Action::Ignore),
        1 => ("a GPU reset", Action::Reset),
        2 | 7 => ("a reboot", Action::Reboot),
        3 => ("peer-to-peer traffic to be drained", Action::Drain),
        4 => ("a drain and then a GPU reset", Action::Drain),
        5 => ("IMEX recovery", Action::Drain),
        6 => ("a bus reset", Action::Reset),
        _ => ("a recovery action that Lattice does not know", Action::Drain),
    }
}
