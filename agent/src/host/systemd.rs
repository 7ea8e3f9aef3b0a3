//! Unit properties, from systemd's private D-Bus socket.

use std::{collections::HashMap, os::unix::net::UnixStream, time::Duration};

use lattice_common::snapshot::{Readings, Values};
use zbus::{Connection, OwnedVariant, Variant};

use super::Host;
use crate::probe::Wanted;

const DEFAULT_UNITS: [&str; 3] = ["containerd.service", "docker.service", "kubelet.service"];
const DEFAULT_PROPERTIES: [&str; 6] =
    ["ActiveState", "LoadState", "SubState", "UnitFileState", "LimitMEMLOCK", "LimitNOFILE"];
const NOT_IN_AICR: [&str; 6] =
    ["AllowedCPUs", "AllowedMemoryNodes", "Asserts", "BPFProgram", "BusName", "Id"];
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn read(host: &Host, wanted: &Wanted) -> Readings {
    let mut readings = Readings::default();
    match tokio::time::timeout(ANSWER_LIMIT, read_units(host, wanted, &mut readings)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => readings.insert_gap(
            "SystemD",
            format!("cannot ask systemd through /run/systemd/private: {error}"),
        ),
        Err(_) => readings.insert_gap("SystemD", "systemd did not answer"),
    }
    readings
}

async fn read_units(host: &Host, wanted: &Wanted, into: &mut Readings) -> zbus::Result<()> {
    let socket = UnixStream::connect(host.path("run/systemd/private"))?;
    let connection = zbus::connection::Builder::unix_stream(socket).p2p().build().await?;
    let named = wanted.sections().filter_map(|section| section.strip_prefix("SystemD."));
    for unit in DEFAULT_UNITS.into_iter().chain(named).collect::<std::collections::BTreeSet<_>>() {
        let section = format!("SystemD.{unit}");
        let is_wanted = |key: &str| {
            wanted.everything
                || DEFAULT_PROPERTIES.contains(&key)
                || wanted.keys(&section).any(|named| named == key)
        };
        match properties(&connection, unit).await {
            Ok(all) => {
                let kept = all.iter().filter(|(key, _)| is_wanted(key));
                into.insert(
                    &section,
                    kept.filter_map(|(key, value)| Some((key.clone(), reading(key, value)?)))
                        .collect::<Values>(),
                );
            }
            Err(error) => into.insert_gap(&section, error.to_string()),
        }
    }
    Ok(())
}

async fn properties(
    connection: &Connection,
    unit: &str,
) -> zbus::Result<HashMap<String, OwnedVariant>> {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte).to_string()
        } else {
            format!("_{byte:02x}")
        }
    };
    let path =
        format!("/org/freedesktop/systemd1/unit/{}", unit.bytes().map(escape).collect::<String>());
    let (service, interface) =
        (Some("org.freedesktop.systemd1"), Some("org.freedesktop.DBus.Properties"));
    // The empty name asks for the properties of every interface.
    connection.call_method(service, path, interface, "GetAll", &"").await?.body().deserialize()
}

/// The property as text, unless it can hold a secret.
fn reading(key: &str, value: &Variant<'_>) -> Option<String> {
    let secret = key == "Environment"
        || key == "UnsetEnvironment"
        || key == "StandardInputData"
        || key.contains("Credential");
    match value {
        _ if secret || NOT_IN_AICR.contains(&key) => None,
        // Arguments can hold tokens, so of each command only the program is kept.
        Variant::Array(commands) if key.starts_with("Exec") => {
            Some(list(commands.inner().iter().map(|command| match command {
                Variant::Structure(parts) => parts.fields().first().map(text).unwrap_or_default(),
                other => text(other),
            })))
        }
        _ => Some(text(value)),
    }
}

/// As Go prints it, which is what AICR records.
fn text(value: &Variant<'_>) -> String {
    match value {
        Variant::U8(number) => number.to_string(),
        Variant::I16(number) => number.to_string(),
        Variant::U16(number) => number.to_string(),
        Variant::I32(number) => number.to_string(),
        Variant::U32(number) => number.to_string(),
        Variant::I64(number) => number.to_string(),
        Variant::U64(number) => number.to_string(),
        Variant::Str(text) => text.to_string(),
        Variant::ObjectPath(path) => path.to_string(),
        Variant::Variant(inner) => text(inner),
        Variant::Array(items) => list(items.inner().iter().map(text)),
        Variant::Structure(parts) => list(parts.fields().iter().map(text)),
        other => other.to_string(),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_read_as_aicr_prints_them_without_secrets() {
        let read = |key, value: Variant<'_>| reading(key, &value);
        assert_eq!(read("LimitNOFILE", u64::MAX.into()).unwrap(), "18446744073709551615");
        assert_eq!(
            read("SystemCallFilter", (false, vec!["a", "b"]).into()).unwrap(),
            "[false [a b]]"
        );
        let command = vec![("/bin/k3s", vec!["/bin/k3s", "--token=secret"], false)];
        assert_eq!(read("ExecStart", command.into()).unwrap(), "[/bin/k3s]");
        assert_eq!(read("Environment", vec!["TOKEN=secret"].into()), None);
        assert_eq!(read("SetCredential", "secret".into()), None);
    }
}
