//! What a sensor has to report, whether hwmon or the BMC shows it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Part {
    Fan,
    PowerSupply,
    Temperature,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Alarm {
    pub(crate) part: Part,
    pub(crate) sensor: String,
    /// It holds no reading, so that the report stays the same while the alarm does.
    pub(crate) state: String,
    pub(crate) is_critical: bool,
}

impl Alarm {
    /// Without hwmon's number for its chip, which a reboot can change.
    pub(crate) fn lasting_name(&self) -> &str {
        self.sensor.split_once('/').map_or(&self.sensor, |(_, rest)| rest)
    }
}
