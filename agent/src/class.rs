//! How grave a fault is, as our tables or an operator class it.

use clap::ValueEnum;
use lattice_common::verdict::Action;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Class {
    Ignore,
    /// The node stays in service.
    #[value(alias = "none")]
    Warn,
    /// No new work, but what runs may go on.
    Drain,
    Inspect,
    /// From here on, work on a GPU with the fault cannot go on.
    Reset,
    Reboot,
    Replace,
}

impl Class {
    /// The two sides of `SUBJECT=ACTION` on the command line.
    pub(crate) fn of_rule<'a>(text: &'a str, subject: &str) -> Result<(&'a str, Self), String> {
        let parse = || {
            let (subject, class) = text.split_once('=')?;
            Some((subject.trim(), Self::from_str(class.trim(), true).ok()?))
        };
        parse().ok_or(format!(
            "expected {subject}=ACTION, where ACTION is ignore, warn, drain, inspect, reset, reboot or replace"
        ))
    }

    pub(crate) fn action(self) -> Action {
        match self {
            Self::Ignore | Self::Warn => Action::None,
            Self::Drain => Action::Drain,
            Self::Inspect => Action::Inspect,
            Self::Reset => Action::Reset,
            Self::Reboot => Action::Reboot,
            Self::Replace => Action::Replace,
        }
    }

    pub(crate) fn remedy(self, is_of_gpu: bool) -> &'static str {
        match (self, is_of_gpu) {
            (Self::Ignore | Self::Warn, true) => {
                "The GPU stays in service. Restart the application if it failed."
            }
            (Self::Ignore | Self::Warn, false) => "The node stays in service.",
            (Self::Drain, true) => "Let running work finish, then inspect and reset the GPU.",
            (Self::Drain, false) => "Let running work finish, then look at the node.",
            (Self::Inspect, _) => "Have the hardware inspected.",
            (Self::Reset, _) => "Reset the GPU (nvidia-smi --gpu-reset), or reboot the node.",
            (Self::Reboot, _) => {
                "Reboot the node. If it happens again, have the hardware inspected."
            }
            (Self::Replace, true) => "Replace the GPU.",
            (Self::Replace, false) => "Replace the part.",
        }
    }
}
