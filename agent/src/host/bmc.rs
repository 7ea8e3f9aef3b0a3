//! The BMC's sensors, as `ipmitool sdr elist` prints them.

use lattice_common::text::shortened;

use super::{
    Host,
    sensor::{Alarm, Part},
};

const DEVICES: [&str; 2] = ["dev/ipmi0", "dev/ipmi/0"];
const PROGRAMS: [&str; 3] = ["/usr/bin/ipmitool", "/usr/sbin/ipmitool", "/usr/local/bin/ipmitool"];
/// Through the kernel's driver, and never over a network.
pub(crate) const ARGUMENTS: [&str; 4] = ["-I", "open", "sdr", "elist"];

/// States of discrete sensors, in lower case.
const CRITICAL: [&str; 16] = [
    "failure detected",
    "power supply ac lost",
    "ac lost or out-of-range",
    "transition to critical from less severe",
    "transition to critical from non-recoverable",
    "transition to non-recoverable",
    "transition to non-recoverable from less severe",
    "drive fault",
    "config error",
    "uncorrectable ecc",
    "ierr",
    "thermal trip",
    "configuration error",
    "uncorrectable machine check exception",
    "bus uncorrectable error",
    "bus fatal error",
];
const DEGRADED: [&str; 6] = [
    "redundancy lost",
    "redundancy degraded",
    "predictive failure",
    "bus correctable error",
    "low",
    "failed",
];

/// The host's own ipmitool, if it has that and a BMC.
pub(crate) fn program(host: &Host) -> Option<&'static str> {
    DEVICES.iter().find(|device| host.path(device).exists())?;
    PROGRAMS.into_iter().find(|program| host.path(program).is_file())
}

/// `entity` is IPMI's number for what a sensor is on.
fn part(name: &str, entity: &str, reading: &str) -> Part {
    let name = name.to_lowercase();
    match entity.split('.').next().unwrap_or_default() {
        _ if reading.ends_with("degrees C") => Part::Temperature,
        _ if reading.ends_with("RPM") || name.contains("fan") => Part::Fan,
        "29" | "30" => Part::Fan,
        "10" | "19" => Part::PowerSupply,
        _ if name.starts_with("ps") => Part::PowerSupply,
        _ => Part::Other,
    }
}

/// `NAME | NUMBER | STATUS | ENTITY | READING OR STATES`
fn alarm(line: &str) -> Option<Alarm> {
    let [name, _, status, entity, reading] = line.split('|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let among = |states: &[&str]| {
        reading.split(", ").find(|state| states.contains(&state.to_lowercase().as_str()))
    };
    let (state, is_critical) = match status {
        "lcr" | "lnr" => ("is below its critical limit".to_owned(), true),
        "ucr" | "unr" => ("is above its critical limit".to_owned(), true),
        "cr" | "nr" => ("is past its critical limit".to_owned(), true),
        "ok" => {
            (format!("says {}", among(&CRITICAL).or(among(&DEGRADED))?), among(&CRITICAL).is_some())
        }
        _ => return None,
    };
    // The clock's battery matters only once the machine is off.
    let is_critical = is_critical && !name.to_lowercase().contains("bat");
    let sensor = format!("bmc/{}", shortened(name, 32));
    Some(Alarm { part: part(name, entity, reading), sensor, state, is_critical })
}

pub(crate) fn alarms(listing: &str) -> Vec<Alarm> {
    listing.lines().filter_map(alarm).collect()
}
