//! Checking a file's content against what its source says it is.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use lattice_common::{
    model::{Checksum, ModelFile, is_hex},
    text::hex,
};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

/// Small enough to stay in the processor's cache between being read and being hashed.
const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Hasher {
    sha256: Sha256,
    git: Option<Sha1>,
    md5: Option<Md5>,
    buffer: Vec<u8>,
    pub(super) position: u64,
}

pub(super) struct Hashes {
    pub(super) sha256: String,
    /// `None` if the source's checksum is not one that can be recomputed.
    pub(super) matches: Option<bool>,
}

fn is_verifiable(checksum: &Checksum) -> bool {
    !matches!(checksum, Checksum::Etag(tag) if !is_hex(tag, 32))
}

impl Hasher {
    pub(super) fn new(file: &ModelFile) -> Self {
        Self {
            sha256: Sha256::new(),
            git: matches!(file.checksum, Checksum::GitBlob(_))
                .then(|| Sha1::new_with_prefix(format!("blob {}\0", file.size))),
            md5: (matches!(file.checksum, Checksum::Etag(_)) && is_verifiable(&file.checksum))
                .then(Md5::new),
            buffer: vec![0; BUFFER_BYTES],
            position: 0,
        }
    }

    pub(super) fn read_until(&mut self, file: &File, end: u64) -> io::Result<()> {
        while self.position < end {
            let part = &mut self.buffer
                [..usize::try_from(end - self.position).unwrap_or(usize::MAX).min(BUFFER_BYTES)];
            file.read_exact_at(part, self.position)?;
            self.sha256.update(&*part);
            self.git.iter_mut().for_each(|git| git.update(&*part));
            self.md5.iter_mut().for_each(|md5| md5.update(&*part));
            self.position += part.len() as u64;
        }
        Ok(())
    }

    pub(super) fn finish(self, checksum: &Checksum) -> Hashes {
        let sha256 = hex(&self.sha256.finalize());
        let matches = match checksum {
            Checksum::Sha256(expected) => Some(sha256 == *expected),
            Checksum::GitBlob(expected) => self.git.map(|git| hex(&git.finalize()) == *expected),
            // An empty file makes no request, which alone would show that its ETag is no MD5.
            Checksum::Etag(_) if self.position == 0 => None,
            Checksum::Etag(expected) => self.md5.map(|md5| hex(&md5.finalize()) == *expected),
        };
        Hashes { sha256, matches }
    }
}

/// Hashes a file at rest, at no more than `bytes_per_second` if that is given.
pub(super) fn hash_file(
    path: &Path,
    expected: &ModelFile,
    bytes_per_second: Option<u32>,
) -> io::Result<Hashes> {
    let (file, mut hasher) = (File::open(path)?, Hasher::new(expected));
    let size = file.metadata()?.len();
    while hasher.position < size {
        let (started, step) =
            (Instant::now(), bytes_per_second.map_or(size, |rate| u64::from(rate / 10).max(1)));
        hasher.read_until(&file, size.min(hasher.position + step))?;
        if bytes_per_second.is_some() && hasher.position < size {
            std::thread::sleep(Duration::from_millis(100).saturating_sub(started.elapsed()));
        }
    }
    Ok(hasher.finish(&expected.checksum))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_object_is_sound_whatever_its_etag() {
        let matches = |content: &str| {
            let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
            std::fs::write(&path, content).unwrap();
            let checksum = Checksum::Etag("a".repeat(32));
            let file = ModelFile { path: "f".into(), size: content.len() as u64, checksum };
            hash_file(&path, &file, None).unwrap().matches
        };
        assert_eq!([matches(""), matches("x")], [None, Some(false)]);
    }
}
