//! The host's own memory, as EDAC counts its errors.

use super::Host;

const CONTROLLERS: &str = "sys/devices/system/edac/mc";

/// The memory controllers that have had an uncorrected error in this boot.
pub(crate) fn with_uncorrected_errors(host: &Host) -> Vec<String> {
    let mut names = host.list(CONTROLLERS).unwrap_or_default();
    names.retain(|name| host.number::<u64>(format!("{CONTROLLERS}/{name}/ue_count")) > Some(0));
    names
}
