//! Alarms of fans, power supplies and temperatures in `/sys/class/hwmon`.

use std::collections::BTreeSet;

use super::{
    Host,
    sensor::{Alarm, Part},
};

const CHIPS: &str = "sys/class/hwmon";
/// In thousandths of a degree. An input with nothing wired to it reads 127 degrees or more.
const HOTTEST: i64 = 126_000;
/// Some chips, coretemp among them, keep an alarm up long after they have cooled by this much.
const COOLED: i64 = 10_000;

pub(crate) fn chips(host: &Host) -> Vec<String> {
    host.list(CHIPS).unwrap_or_default()
}

struct Channel<'a> {
    chip: &'a Host,
    files: &'a [String],
    /// Such as `fan1`.
    name: &'a str,
}

/// What is wrong.
type State = Option<&'static str>;

impl Channel<'_> {
    fn text(&self, item: &str) -> Option<String> {
        let file = format!("{}_{item}", self.name);
        self.files.contains(&file).then(|| self.chip.value(file))?
    }

    fn value(&self, item: &str) -> Option<i64> {
        self.text(item)?.parse().ok()
    }

    fn any(&self, flags: &[&str]) -> bool {
        flags.iter().any(|flag| self.value(flag) == Some(1))
    }

    fn fan(&self) -> State {
        let (speed, least) = (self.value("input"), self.value("min"));
        let is_unused = (speed, least) == (Some(0), Some(0)) || self.value("enable") == Some(0);
        let is_slow = speed.zip(least).is_some_and(|(speed, least)| speed < least);
        if self.any(&["fault"]) {
            return Some("has failed");
        }
        (!is_unused && (is_slow || self.any(&["alarm", "min_alarm"]))).then_some("is too slow")
    }

    fn temperature(&self) -> State {
        let has_alarm = self.any(&["crit_alarm", "emergency_alarm"]);
        let is_critical = match (self.value("input"), self.value("crit")) {
            // A limit that nobody has set, as on memory modules, keeps its alarm up.
            (_, Some(limit)) if limit <= 0 => false,
            (Some(now), Some(limit)) if has_alarm => now >= limit - COOLED,
            (Some(now), Some(limit)) => (limit..HOTTEST).contains(&now),
            _ => has_alarm,
        };
        (is_critical && !self.any(&["fault"])).then_some("is at its critical temperature")
    }

    /// A board's own chip raises the plain alarm for every input whose limits nobody has set.
    fn power(&self, chip: &str) -> State {
        let is_supply = || {
            let label = self.text("label").unwrap_or_default();
            ["vin", "vout", "iin", "iout", "pin", "pout"]
                .iter()
                .any(|start| label.starts_with(start))
                || ["psu", "pmbus", "crps", "cffps"].iter().any(|part| chip.contains(part))
        };
        let has_alarm = self.any(&["crit_alarm", "lcrit_alarm"])
            || (self.any(&["alarm", "min_alarm", "fault"]) && is_supply());
        has_alarm.then_some("is out of its range")
    }
}

/// A chip that is slow to answer blocks the caller.
pub(crate) fn read(host: &Host, folder: &str) -> Vec<Alarm> {
    let chip = &host.nested(&format!("{CHIPS}/{folder}"));
    let files = &chip.list("").unwrap_or_default();
    let chip_name = chip.value("name").unwrap_or_default();
    let channels: BTreeSet<_> =
        files.iter().filter_map(|file| Some(file.split_once('_')?.0)).collect();
    let alarm = |name: &str| {
        let channel = Channel { chip, files, name };
        let (part, state) = match name.trim_end_matches(|letter: char| letter.is_ascii_digit()) {
            "fan" => (Part::Fan, channel.fan()),
            "temp" => (Part::Temperature, channel.temperature()),
            "in" | "curr" | "power" => (Part::PowerSupply, channel.power(&chip_name)),
            _ => return None,
        };
        let state = state?;
        let sensor = format!("{folder}/{chip_name}/{name}");
        Some(Alarm { part, sensor, state: state.to_owned(), is_critical: true })
    };
    channels.into_iter().filter_map(alarm).collect()
}
