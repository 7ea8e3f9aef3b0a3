//! How long a GGUF file must be, by its header.

use std::io::{self, Read};

const STRING: u32 = 8;
const ARRAY: u32 = 9;
const MOST_NESTING: u8 = 8;

struct Header<R> {
    reader: R,
    position: u64,
}

/// `None` if it is not a GGUF file of a version that we know.
pub(super) fn least_size(reader: impl Read) -> Option<u64> {
    let mut header = Header { reader, position: 0 };
    if header.bytes().ok()? != *b"GGUF" || !matches!(header.u32().ok()?, 2 | 3) {
        return None;
    }
    match header.end_of_tensors() {
        Ok(end) => Some(end),
        Err(error) => (error.kind() == io::ErrorKind::UnexpectedEof).then_some(header.position),
    }
}

/// The weights in a block of this type, and its bytes. Any other type takes at least a bit a weight.
fn block(kind: u32) -> (u64, u64) {
    match kind {
        0 => (1, 4),
        1 | 30 => (1, 2),
        2 => (32, 18),
        8 => (32, 34),
        12 => (256, 144),
        13 => (256, 176),
        14 => (256, 210),
        _ => (8, 1),
    }
}

impl<R: Read> Header<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.position = self.position.saturating_add(N as u64);
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn skip_value(&mut self, kind: u32, depth: u8) -> io::Result<()> {
        let length = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => self.u64()?,
            ARRAY if depth < MOST_NESTING => {
                let (kind, count) = (self.u32()?, self.u64()?);
                return (0..count).try_for_each(|_| self.skip_value(kind, depth + 1));
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        self.position = self.position.saturating_add(length);
        let skipped = io::copy(&mut self.reader.by_ref().take(length), &mut io::sink())?;
        if skipped < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Padding before the data is left out, so this is a little short.
    fn end_of_tensors(&mut self) -> io::Result<u64> {
        let (tensors, entries) = (self.u64()?, self.u64()?);
        for _ in 0..entries {
            self.skip_value(STRING, 0)?;
            let kind = self.u32()?;
            self.skip_value(kind, 0)?;
        }
        let mut end = 0;
        for _ in 0..tensors {
            self.skip_value(STRING, 0)?;
            let mut weights = 1_u64;
            for _ in 0..self.u32()? {
                weights = weights.saturating_mul(self.u64()?);
            }
            let ((in_block, bytes), offset) = (block(self.u32()?), self.u64()?);
            end = offset.saturating_add((weights / in_block).saturating_mul(bytes)).max(end);
        }
        Ok(self.position.saturating_add(end))
    }
}
