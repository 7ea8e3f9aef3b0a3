//! The one D-Bus call that we make: all properties of an object, over a direct socket.
//!
//! systemd signs its replies there with a name that the specification forbids, so zbus rejects them.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use lattice_common::text::hex;

const MOST_MESSAGE_BYTES: usize = 4 << 20;
const METHOD_RETURN: u8 = 2;
const ERROR: u8 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Value {
    Text(String),
    /// An array, a struct or a dictionary's entry.
    List(Vec<Value>),
}

/// As Go prints it, which is what AICR records.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

impl Value {
    pub(super) fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }
}

pub(super) struct Connection(BufReader<UnixStream>);

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the answer is not valid D-Bus")
}

impl Connection {
    pub(super) fn open(socket: &Path, patience: Duration) -> io::Result<Self> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(patience))?;
        let user = hex(nix::unistd::geteuid().to_string().as_bytes());
        stream.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes())?;
        let (mut reader, mut answer) = (BufReader::new(stream), String::new());
        reader.by_ref().take(256).read_line(&mut answer)?;
        if answer.starts_with("OK") {
            Ok(Self(reader))
        } else {
            Err(ErrorKind::PermissionDenied.into())
        }
    }

    /// The names and values of the properties of every interface.
    pub(super) fn properties(&mut self, path: &str) -> io::Result<Vec<(String, Value)>> {
        self.0.get_mut().write_all(&get_all(path))?;
        loop {
            let mut message = vec![0; 16];
            self.0.read_exact(&mut message)?;
            let length = |at| Decoder::new(&message, at).length().ok_or_else(malformed);
            let body = (16 + length(12)?).next_multiple_of(8);
            message.resize(
                Some(body + length(4)?)
                    .filter(|total| *total <= MOST_MESSAGE_BYTES)
                    .ok_or_else(malformed)?,
                0,
            );
            self.0.read_exact(&mut message[16..])?;
            let decode = |signature: &[u8]| {
                Decoder::new(&message, body).value(signature, 0).ok_or_else(malformed)
            };
            let pair = |entry: &Value| {
                Some((entry.items().first()?.to_string(), entry.items().get(1)?.clone()))
            };
            match message[1] {
                METHOD_RETURN => {
                    return Ok(decode(b"a{sv}")?.items().iter().filter_map(pair).collect());
                }
                ERROR => return Err(io::Error::other(decode(b"s")?.to_string())),
                // systemd sends every signal to its direct connections.
                _ => {}
            }
        }
    }
}

fn get_all(path: &str) -> Vec<u8> {
    let length = |bytes: usize| u32::try_from(bytes).unwrap_or(0).to_le_bytes();
    let mut fields = Vec::new();
    for (code, kind, text) in [
        (1, b'o', path),
        (2, b's', "org.freedesktop.DBus.Properties"),
        (3, b's', "GetAll"),
        (6, b's', "org.freedesktop.systemd1"),
    ] {
        fields
            .extend([&[code, 1, kind, 0], &length(text.len())[..], text.as_bytes(), &[0]].concat());
        fields.resize(fields.len().next_multiple_of(8), 0);
    }
    // The body's signature, and then, after padding, the body: the empty name, which means every interface.
    fields.extend([8, 1, b'g', 0, 1, b's', 0]);
    [&[b'l', 1, 0, 1], &length(5)[..], &length(1), &length(fields.len()), &fields, &[0; 6]].concat()
}

struct Decoder<'a> {
    message: &'a [u8],
    at: usize,
}

/// The first whole type of a signature, and the rest.
fn first_type(signature: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut depth = 0;
    let end = signature.iter().position(|code| {
        depth += i32::from(b"({".contains(code)) - i32::from(b")}".contains(code));
        depth == 0 && *code != b'a'
    });
    Some(signature.split_at(end? + 1))
}

impl<'a> Decoder<'a> {
    fn new(message: &'a [u8], at: usize) -> Self {
        Self { message, at }
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let bytes = self.message.get(self.at..self.at.checked_add(count)?)?;
        self.at += count;
        Some(bytes)
    }

    /// Every number is aligned to its own size.
    fn number(&mut self, size: usize) -> Option<u64> {
        self.at = self.at.next_multiple_of(size);
        let (bytes, push) =
            (self.take(size)?.iter(), |number: u64, byte: &u8| number << 8 | u64::from(*byte));
        Some(if self.message.first() == Some(&b'B') {
            bytes.fold(0, push)
        } else {
            bytes.rev().fold(0, push)
        })
    }

    fn length(&mut self) -> Option<usize> {
        self.number(4)?.try_into().ok()
    }

    fn text(&mut self, length_size: usize) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number(length_size)?).ok()?;
        self.take(length + 1).map(|bytes| &bytes[..length])
    }

    fn value(&mut self, signature: &[u8], depth: usize) -> Option<Value> {
        let (code, rest) = signature.split_first().filter(|_| depth < 32)?;
        let signed = |number: u64, size: usize| {
            ((number << (64 - 8 * size)).cast_signed() >> (64 - 8 * size)).to_string()
        };
        Some(Value::Text(match code {
            b'y' => self.number(1)?.to_string(),
            b'q' => self.number(2)?.to_string(),
            b'u' | b'h' => self.number(4)?.to_string(),
            b't' => self.number(8)?.to_string(),
            b'n' => signed(self.number(2)?, 2),
            b'i' => signed(self.number(4)?, 4),
            b'x' => signed(self.number(8)?, 8),
            b'b' => (self.number(4)? != 0).to_string(),
            b'd' => f64::from_bits(self.number(8)?).to_string(),
            b's' | b'o' => String::from_utf8_lossy(self.text(4)?).into_owned(),
            b'g' => String::from_utf8_lossy(self.text(1)?).into_owned(),
            b'v' => return self.text(1).and_then(|inner| self.value(inner, depth + 1)),
            b'a' => return self.array(rest, depth + 1),
            b'(' | b'{' => return self.fields(rest.split_last()?.1, depth + 1),
            _ => return None,
        }))
    }

    fn array(&mut self, element: &[u8], depth: usize) -> Option<Value> {
        let length = self.length()?;
        self.at = self.at.next_multiple_of(if b"xtd({".contains(element.first()?) { 8 } else { 1 });
        let (end, mut items) = (self.at + length, Vec::new());
        while self.at < end {
            items.push(self.value(element, depth)?);
        }
        Some(Value::List(items))
    }

    fn fields(&mut self, mut signature: &[u8], depth: usize) -> Option<Value> {
        self.at = self.at.next_multiple_of(8);
        let mut items = Vec::new();
        while items.is_empty() || !signature.is_empty() {
            let (field, rest) = first_type(signature)?;
            items.push(self.value(field, depth)?);
            signature = rest;
        }
        Some(Value::List(items))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn decodes_what_it_sends() {
        let call = get_all("/unit");
        let header = Decoder::new(&call, 0).value(b"(yyyyuua(yv))", 0).unwrap().to_string();
        assert_eq!(
            header,
            "[108 1 0 1 5 1 [[1 /unit] [2 org.freedesktop.DBus.Properties] [3 GetAll] [6 org.freedesktop.systemd1] [8 s]]]"
        );
        assert_eq!(
            Decoder::new(&[0xfe, 0xff, 0xff, 0xff], 0).value(b"i", 0),
            Some(Value::Text("-2".into()))
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_end_within_the_message(signature in "[aaysvtb(){}]{1,8}", bytes in prop::collection::vec(prop::sample::select(vec![0_u8, 0, 1, 4, b'v', b's', 255]), 0..48)) {
            let mut decoder = Decoder::new(&bytes, 0);
            prop_assert!(decoder.value(signature.as_bytes(), 0).is_none() || decoder.at <= bytes.len() + 7);
        }
    }
}
