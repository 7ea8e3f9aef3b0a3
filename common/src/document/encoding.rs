//! Bytes to text. Files pass through Windows editors and PowerShell redirects, which write UTF-16.

use std::borrow::Cow;

use super::MAX_BYTES;

pub(super) fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, (usize, String)> {
    let text = match bytes {
        _ if bytes.len() > MAX_BYTES => {
            return Err((1, format!("the file is larger than {} MiB", MAX_BYTES >> 20)));
        }
        [0x1f, 0x8b, ..] => return Err((1, "the file is compressed; unpack it first".into())),
        [0xff, 0xfe, rest @ ..] => Cow::Owned(from_utf16(rest, u16::from_le_bytes)?),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(from_utf16(rest, u16::from_be_bytes)?),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Cow::Borrowed(from_utf8(rest)?),
    };
    // The parser takes a NUL for the end of the file, which would silently drop the rest.
    match text.find('\0') {
        Some(at) => Err((line_at(text.as_bytes(), at), "the text holds a NUL byte".into())),
        None => Ok(text),
    }
}

fn from_utf8(bytes: &[u8]) -> Result<&str, (usize, String)> {
    str::from_utf8(bytes).map_err(|error| {
        (line_at(bytes, error.valid_up_to()), "the text is not valid UTF-8".to_owned())
    })
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, (usize, String)> {
    let (pairs, rest) = bytes.as_chunks();
    (char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok())
        .filter(|_| rest.is_empty())
        .ok_or_else(|| (1, "the text is not valid UTF-16".to_owned()))
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    bytes[..offset].split(|byte| *byte == b'\n').count()
}
