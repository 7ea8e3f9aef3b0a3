//! Bytes to text. Files pass through Windows editors and PowerShell redirects, which write UTF-16.

use std::borrow::Cow;

use super::MAX_BYTES;

/// An error has its line.
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, (usize, String)> {
    if bytes.len() > MAX_BYTES {
        return Err((1, format!("the file is larger than {} MiB", MAX_BYTES >> 20)));
    }
    if bytes.starts_with(&[0x1f, 0x8b]) {
        return Err((1, "the file is compressed; unpack it first".into()));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line_of =
        |letter: char| text.lines().position(|line| line.contains(letter)).map(|at| at + 1);
    if is_malformed {
        let line = line_of(char::REPLACEMENT_CHARACTER).unwrap_or(1);
        return Err((line, format!("the text is not valid {}", encoding.name())));
    }
    // The parser takes a NUL for the end of the file, which would silently drop the rest.
    match line_of('\0') {
        Some(line) => Err((line, "the text holds a NUL byte".into())),
        None => Ok(text),
    }
}
