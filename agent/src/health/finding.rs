//! Building a health check that says what is wrong, what to do and what clears it.

use lattice_common::verdict::{Check, GpuId, Severity, Status};

use crate::kernel_log::Action;

#[must_use]
pub(crate) struct Finding(Check);

impl Finding {
    pub(crate) fn failed(name: &str, expected: &str, actual: impl Into<String>) -> Self {
        let (name, expected, actual) =
            (format!("health.{name}"), expected.to_owned(), actual.into());
        Self(Check { name, expected, actual, status: Status::Fail, ..Check::default() })
    }

    pub(crate) fn unknown(name: &str, expected: &str, actual: impl Into<String>) -> Self {
        Self(Check { status: Status::Unknown, ..Self::failed(name, expected, actual).0 })
    }

    pub(crate) fn warning(mut self) -> Self {
        self.0.severity = Severity::Warning;
        self
    }

    pub(crate) fn fatal_if(mut self, fatal: bool) -> Self {
        self.0.fatal = fatal;
        self
    }

    pub(crate) fn on(mut self, gpu: &GpuId) -> Self {
        self.0.gpu = Some(gpu.clone());
        self
    }

    pub(crate) fn detail(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    pub(crate) fn remedy(self, remediation: &str, cleared_by: &str) -> Check {
        Check {
            remediation: remediation.to_owned(),
            cleared_by: Some(cleared_by.to_owned()),
            ..self.0
        }
    }

    /// Takes its severity and remedy from what the driver or the catalogue calls for.
    pub(crate) fn calling_for(self, action: Action, cleared_by: &str) -> Check {
        let remediation = match action {
            Action::Ignore | Action::Warn => {
                "The GPU stays in service. Restart the application if it failed."
            }
            Action::Drain => "Let running work finish, then inspect and reset the GPU.",
            Action::Reset => "Reset the GPU (nvidia-smi --gpu-reset), or reboot the node.",
            Action::Reboot => "Reboot the node. If it happens again, have the hardware inspected.",
            Action::Replace => "Replace the GPU.",
        };
        let finding = if action <= Action::Warn { self.warning() } else { self };
        finding.fatal_if(action >= Action::Reset).remedy(remediation, cleared_by)
    }
}
