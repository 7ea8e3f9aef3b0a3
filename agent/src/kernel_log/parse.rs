//! One kernel log record, and the GPU error in it.

use std::time::Duration;

use lattice_common::text::shortened;
use serde::{Deserialize, Serialize};

use super::{HostError, host_errors};
use crate::host::pci::Address;

const FALLEN_OFF_THE_BUS: u32 = 79;

/// `priority,sequence,microseconds,flags;text`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record<'a> {
    pub(super) sequence: u64,
    /// Since the boot.
    pub(super) time: Duration,
    /// User space can write to the log too, but not as facility 0.
    pub(super) from_kernel: bool,
    pub(super) text: &'a str,
}

impl<'a> Record<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (header, text) = line.split_once(';')?;
        let mut fields = header.split(',');
        let priority: u32 = fields.next()?.parse().ok()?;
        let sequence = fields.next()?.parse().ok()?;
        let time =
            Duration::from_micros(fields.next().and_then(|text| text.parse().ok()).unwrap_or(0));
        Some(Self { sequence, time, from_kernel: priority < 8, text })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Xid,
    SXid,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LoggedError {
    pub(crate) kind: Kind,
    pub(crate) address: Address,
    pub(crate) code: u32,
    /// The line itself calls the error fatal.
    pub(crate) marked_fatal: bool,
    /// For Xid 154: the recovery action that the driver now asks for.
    pub(crate) recovery_action: Option<u64>,
    pub(crate) text: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line {
    Error(LoggedError),
    /// `NVRM: GPU at PCI:0000:9b:00: GPU-…`
    Uuid(Address, String),
    DriverLoaded,
    Host(HostError),
}

/// Remembers the GPU that a message of several lines is about.
#[derive(Debug, Default)]
pub(super) struct Parser {
    subject: Option<Address>,
}

impl Parser {
    /// Patterns are anchored at the start, since a process's name appears later and can be anything.
    pub(super) fn parse(&mut self, text: &str) -> Option<Line> {
        // The one line that starts with such a name.
        if text.contains("]: segfault at ") {
            return None;
        }
        if let Some(rest) = text.strip_prefix("nvidia-nvswitch") {
            return coded(Kind::SXid, rest.split_once(": SXid (")?.1).map(Line::Error);
        }
        let Some(message) = text.strip_prefix("NVRM: ") else {
            return host_errors::parse(text).map(Line::Host);
        };
        if message.starts_with("loading NVIDIA UNIX") {
            return Some(Line::DriverLoaded);
        }
        if let Some(rest) = message.strip_prefix("Xid (") {
            return coded(Kind::Xid, rest).map(Line::Error);
        }
        if let Some((address, uuid)) =
            message.strip_prefix("GPU at ").and_then(|rest| rest.split_once(": GPU-"))
        {
            return Some(Line::Uuid(
                address.parse().ok()?,
                shortened(&format!("GPU-{}", uuid.trim()), 64),
            ));
        }
        let named = ["The NVIDIA GPU ", "GPU at ", "GPU "]
            .iter()
            .find_map(|opening| message.strip_prefix(opening));
        if let Some(rest) = named {
            self.subject = rest.split([' ', '\\']).next()?.trim_end_matches(':').parse().ok();
        }
        let address = self.subject.take_if(|_| message.contains("fallen off the bus"))?;
        Some(Line::Error(LoggedError {
            kind: Kind::Xid,
            address,
            code: FALLEN_OFF_THE_BUS,
            marked_fatal: false,
            recovery_action: None,
            text: "GPU has fallen off the bus.".to_owned(),
        }))
    }
}

/// `ADDRESS[ MIG-INSTANCE]): CODE, [pid=…, name=…, ]TEXT`
fn coded(kind: Kind, rest: &str) -> Option<LoggedError> {
    let (address, rest) = rest.split_once("): ")?;
    let (code, text) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let mut text = text.trim_start_matches([',', ' ']);
    for field in ["pid=", "name="] {
        text = text
            .strip_prefix(field)
            .and_then(|rest| rest.split_once(", "))
            .map_or(text, |(_, rest)| rest);
    }
    // The last severity word counts: an earlier one could be the tail of a process's name.
    let severity =
        text.split([' ', ',']).rfind(|word| matches!(*word, "Fatal" | "Nonfatal" | "Non-fatal"));
    let action = text
        .rsplit_once(" to 0x")
        .and_then(|(_, rest)| u64::from_str_radix(rest.split(' ').next()?, 16).ok());
    let code = code.parse().ok()?;
    Some(LoggedError {
        kind,
        address: address.split(' ').next()?.parse().ok()?,
        code,
        marked_fatal: severity == Some("Fatal"),
        recovery_action: action.filter(|_| code == 154),
        text: shortened(text, 120),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn errors(lines: &[&str]) -> Vec<(String, u32, bool)> {
        let mut parser = Parser::default();
        let found = lines.iter().filter_map(|line| match parser.parse(line)? {
            Line::Error(error) => Some((error.address.to_string(), error.code, error.marked_fatal)),
            _ => None,
        });
        found.collect()
    }

    #[test]
    fn every_shape_of_line() {
        let lost = [
            "NVRM: The NVIDIA GPU 0000:9b:00.0",
            "NVRM: (PCI ID: 10de:2330) installed in this system has",
            "NVRM: fallen off the bus and is not responding to commands.",
        ];
        for (lines, code, fatal) in [
            (&["NVRM: Xid (0000:9b:00): 31, Ch 00000003"][..], 31, false),
            (
                &["NVRM: Xid (PCI:0000:9b:00): 94, pid='<unknown>', name=<unknown>, Contained"],
                94,
                false,
            ),
            (&["NVRM: Xid (PCI:0000:9b:00): 149, NETIR Fatal XC0 i0 Link -1 (0x1)"], 149, true),
            (
                &["NVRM: Xid (PCI:0000:9b:00): 149, pid=1, name=a, Fatal b, RLW Nonfatal XC0"],
                149,
                false,
            ),
            (
                &[
                    "nvidia-nvswitch3: SXid (PCI:0000:9b:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
                ],
                20034,
                true,
            ),
            (&["NVRM: Xid (PCI:0000:9b:00 GPU-I:05): 109, pid=7, name=a, Ch 8"], 109, false),
            (&["NVRM: Xid (PCI:0000:9b:00 GPU-I:01 GPU-CI:00): 48, DBE"], 48, false),
            (&["NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus."], 79, false),
            (&lost, 79, false),
            (&[&lost.join("\\x0a")], 79, false),
        ] {
            assert_eq!(errors(lines), [("0000:9b:00.0".to_owned(), code, fatal)], "{lines:?}");
        }
    }

    #[test]
    fn user_space_cannot_speak_for_the_kernel() {
        assert!(Record::parse("4,17,99,-,caller=T1;NVRM").unwrap().from_kernel);
        assert!(!Record::parse("12,18,99,-;NVRM").unwrap().from_kernel);
        assert_eq!(errors(&["audit: comm=NVRM: Xid (PCI:0000:9b:00): 79, x"]), []);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_process_name_cannot_change_the_code(code in 1_u32..200, name in "[ -~]{0,15}|\\): 79, x|fallen off the bus") {
            let line = format!("NVRM: Xid (PCI:0000:9b:00): {code}, pid=7, name={name}, Ch 0008");
            prop_assert_eq!(errors(&[&line])[0].1, code);
        }
    }
}
