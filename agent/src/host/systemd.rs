//! Unit properties, from systemd's private D-Bus socket.

use std::{collections::BTreeSet, io::ErrorKind, time::Duration};

use lattice_common::snapshot::{Readings, Values};

use super::WantedReadings;
use super::{
    Host,
    dbus::{Connection, Value},
};

const DEFAULT_UNITS: [&str; 3] = ["containerd.service", "docker.service", "kubelet.service"];
const DEFAULT_PROPERTIES: [&str; 6] =
    ["ActiveState", "LoadState", "SubState", "UnitFileState", "LimitMEMLOCK", "LimitNOFILE"];
const NOT_IN_AICR: [&str; 6] =
    ["AllowedCPUs", "AllowedMemoryNodes", "Asserts", "BPFProgram", "BusName", "Id"];
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub(crate) fn read(host: &Host, wanted: &WantedReadings) -> Readings {
    let mut readings = Readings::default();
    if let Err(error) = read_units(host, wanted, &mut readings) {
        readings.insert_gap(
            "SystemD",
            format!("cannot ask systemd through /run/systemd/private: {error}"),
        );
    }
    readings
}

fn read_units(host: &Host, wanted: &WantedReadings, into: &mut Readings) -> std::io::Result<()> {
    let mut connection = Connection::open(&host.path("run/systemd/private"), ANSWER_LIMIT)?;
    let named = wanted.sections().filter_map(|section| section.strip_prefix("SystemD."));
    for unit in DEFAULT_UNITS.into_iter().chain(named).collect::<BTreeSet<_>>() {
        let section = format!("SystemD.{unit}");
        let is_wanted = |key: &str| {
            wanted.everything
                || DEFAULT_PROPERTIES.contains(&key)
                || wanted.keys(&section).any(|named| named == key)
        };
        match connection.properties(&object_path(unit)) {
            Ok(all) => {
                let kept = all.iter().filter(|(key, _)| is_wanted(key));
                into.insert(
                    &section,
                    kept.filter_map(|(key, value)| Some((key.clone(), reading(key, value)?)))
                        .collect::<Values>(),
                );
            }
            // systemd's own refusal, which concerns this unit alone.
            Err(error) if error.kind() == ErrorKind::Other => {
                into.insert_gap(&section, error.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn object_path(unit: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte).to_string()
        } else {
            format!("_{byte:02x}")
        }
    };
    format!("/org/freedesktop/systemd1/unit/{}", unit.bytes().map(escape).collect::<String>())
}

/// The property as text, unless it can hold a secret.
fn reading(key: &str, value: &Value) -> Option<String> {
    let is_secret = ["Environment", "UnsetEnvironment", "StandardInputData"].contains(&key)
        || key.contains("Credential");
    match value {
        _ if is_secret || NOT_IN_AICR.contains(&key) => None,
        // Arguments can hold tokens, so of each command only the program is kept.
        Value::List(commands) if key.starts_with("Exec") => Some(
            Value::List(
                commands
                    .iter()
                    .map(|command| command.items().first().unwrap_or(command).clone())
                    .collect(),
            )
            .to_string(),
        ),
        _ => Some(value.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_left_out() {
        let texts = |items: &[&str]| {
            Value::List(items.iter().map(|text| Value::Text((*text).to_owned())).collect())
        };
        let command = Value::List(vec![
            Value::Text("/bin/k3s".into()),
            texts(&["/bin/k3s", "--token=secret"]),
        ]);
        assert_eq!(reading("ExecStart", &Value::List(vec![command])).unwrap(), "[/bin/k3s]");
        assert_eq!(reading("After", &texts(&["a", "b"])).unwrap(), "[a b]");
        assert_eq!(
            [
                reading("Environment", &texts(&["TOKEN=secret"])),
                reading("SetCredential", &texts(&["secret"]))
            ],
            [None, None]
        );
    }
}
