//! An operator's own classes for findings.

use std::str::FromStr;

use lattice_common::{
    text::closest,
    verdict::{Check, Severity, Status},
};

use crate::class::Class;

/// Every finding about the machine. docs/health.md has what each means.
const NAMES: &str = "driver-mismatch driver-version ecc ecc-sram fabric fabric-manager fan file-system gpu-lost \
    gpu-missing gpu-unreadable hardware host kernel-log lockup machine-check maintenance memory-error nvlink-down \
    nvlink-errors nvme nvml pcie-error pcie-width power-supply rdma-address rdma-down rdma-errors rdma-flap \
    rdma-missing rdma-rate recovery-action repair-pending reset-required retired-pages row-remap \
    row-remap-pending sensor sxid temperature throttling xid";

/// `NAME=ACTION` on the command line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rule {
    name: String,
    class: Class,
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, class) = Class::of_rule(text, "NAME")?;
        let name = name.strip_prefix("health.").unwrap_or(name);
        let family = name.split('.').next().unwrap_or_default();
        if !NAMES.split(' ').any(|known| known == family) {
            let hint = closest(family, NAMES.split(' ')).unwrap_or(NAMES);
            return Err(format!("there is no finding `{name}` ({hint})"));
        }
        Ok(Self { name: format!("health.{name}"), class })
    }
}

impl Rule {
    fn covers(&self, check: &Check) -> bool {
        let rest = check.name.strip_prefix(&self.name);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct FindingPolicy {
    /// Reclassifies a health finding, as in fan=warn, with the actions of --xid
    #[arg(long, value_name = "NAME=ACTION", value_delimiter = ',')]
    finding: Vec<Rule>,
}

impl FindingPolicy {
    pub(super) fn apply(&self, checks: &mut Vec<Check>) {
        checks.retain_mut(|check| {
            let Some(rule) = self.finding.iter().rfind(|rule| rule.covers(check)) else {
                return true;
            };
            reclassify(check, rule.class);
            rule.class != Class::Ignore
        });
    }
}

fn reclassify(check: &mut Check, class: Class) {
    let is_of_gpu = check.gpu.is_some();
    check.severity = if class <= Class::Warn { Severity::Warning } else { Severity::Error };
    check.fatal =
        class >= Class::Reset && check.status == Status::Fail && (is_of_gpu || check.fatal);
    // What to do about a warning is still what its own remedy says.
    if check.action.replace(class.action()) != check.action && class > Class::Inspect {
        class.remedy(is_of_gpu).clone_into(&mut check.remediation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_finding() {
        let manual = include_str!("../../../docs/health.md");
        let is_listed = |name: &&str| {
            [format!("`{name}`"), format!("`{name}.N`")].iter().any(|shown| manual.contains(shown))
        };
        assert_eq!(NAMES.split(' ').find(|name| !is_listed(name)), None);
    }
}
