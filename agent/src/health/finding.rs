//! Building a health check that says what is wrong, what to do and what clears it.

use lattice_common::verdict::{Action, Check, GpuId, Severity, Status};

use crate::class::Class;

/// The device of a finding about no part in particular.
pub(super) const NODE: &str = "node";

#[must_use]
pub(crate) struct Finding(Check);

impl Finding {
    pub(crate) fn failed(name: &str, expected: &str, actual: impl Into<String>) -> Self {
        let (name, expected, actual) =
            (format!("health.{name}"), expected.to_owned(), actual.into());
        let (action, device) = (Some(Action::None), Some(NODE.to_owned()));
        Self(Check {
            name,
            expected,
            actual,
            status: Status::Fail,
            action,
            device,
            ..Check::default()
        })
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
        self.about(&gpu.address)
    }

    pub(crate) fn about(mut self, device: &str) -> Self {
        self.0.device = Some(device.to_owned());
        self
    }

    pub(crate) fn needing(mut self, action: Action) -> Self {
        self.0.action = Some(action);
        self
    }

    pub(crate) fn warning_if(self, is_warning: bool) -> Self {
        if is_warning { self.warning() } else { self }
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

    /// Of a GPU or a switch. Takes its severity and remedy from what the driver or the catalogue calls for.
    pub(crate) fn calling_for(self, class: Class, cleared_by: &str) -> Check {
        let finding = self.needing(class.action()).warning_if(class <= Class::Warn);
        finding.fatal_if(class >= Class::Reset).remedy(class.remedy(true), cleared_by)
    }
}
