//! Standing aside while the GPU Operator upgrades the driver or changes MIG.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::between;

/// The operator's labels are known to get stuck, so we do not wait on them for good.
const LIMIT: Duration = Duration::from_mins(30);

/// Why NVML must be left alone now. `since` remembers when that began.
pub(crate) fn reason(
    labels: &BTreeMap<String, String>,
    since: &mut Option<Timestamp>,
    now: Timestamp,
) -> Option<String> {
    let paused = labels.iter().find(|(key, value)| {
        key.strip_prefix("nvidia.com/gpu.deploy.").is_some_and(|operand| {
            value.contains("paused-for-") || (operand == "client" && *value != "true")
        })
    });
    *since = paused.map(|_| since.unwrap_or(now));
    paused
        .filter(|_| since.is_some_and(|since| between(since, now) < LIMIT))
        .map(|(key, value)| format!("{key}={value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_with_the_label_or_at_the_limit() {
        let mut since = None;
        let mut at = |minute: i64, value: &str| {
            let labels =
                BTreeMap::from([("nvidia.com/gpu.deploy.dcgm".to_owned(), value.to_owned())]);
            reason(&labels, &mut since, Timestamp::from_second(minute * 60).unwrap()).is_some()
        };
        let paused = "paused-for-mig-change";
        let seen = [
            at(0, "false"),
            at(1, paused),
            at(30, paused),
            at(31, paused),
            at(32, "true"),
            at(33, paused),
        ];
        assert_eq!(seen, [false, true, true, false, false, true]);
    }
}
