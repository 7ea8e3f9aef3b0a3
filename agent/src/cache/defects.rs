//! Files that are just what their source holds, and still cannot be loaded.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use lattice_common::model::{ErrorKind, ModelError, ModelFile};
use serde::Deserialize;

use super::store::{Manifest, Store};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/";
const MOST_POINTER_BYTES: u64 = 1024;
/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;
/// A zip's last record, with the longest comment that may follow it.
const ZIP_END_BYTES: u64 = 22 + 0xffff;

/// Refuses the version by the first file that is a pointer, is cut short, or indexes a shard that the
/// source lacks. A file of no known form passes.
pub(super) fn require_none(
    manifest: &Manifest,
    place: impl Fn(&ModelFile) -> PathBuf,
) -> Result<(), ModelError> {
    for file in manifest.files.iter().map(|file| &file.listed) {
        let path = place(file);
        if let Some(defect) = defect(&path, file, manifest).map_err(ModelError::at(&path))? {
            return Err(ModelError::new(ErrorKind::Invalid, format!("{} {defect}", file.path)));
        }
    }
    Ok(())
}

/// For a whole version, which an earlier release may have published unchecked.
pub(crate) fn require_loadable(store: &Store, manifest: &Manifest) -> Result<(), ModelError> {
    require_none(manifest, |file| store.snapshot(&manifest.pin).join(&file.path))
}

fn defect(path: &Path, listed: &ModelFile, manifest: &Manifest) -> io::Result<Option<String>> {
    let (file, size) = (File::open(path)?, listed.size);
    let start = read(&file, 0, size.min(MOST_POINTER_BYTES))?;
    if size < MOST_POINTER_BYTES && String::from_utf8_lossy(&start).contains(LFS_POINTER) {
        return Ok(start.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"oid ")).then(|| {
            "is a Git LFS pointer, not the content; install git-lfs and run `git lfs pull` in the clone"
                .to_owned()
        }));
    }
    let cut = |why: String| format!("is truncated at its source: {why}");
    Ok(match listed.path.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "safetensors" | "gguf" if size == 0 => Some(cut("it is empty".to_owned())),
        "safetensors" => safetensors_size(&file, &start, size)
            .filter(|needed| *needed > size)
            .map(|needed| cut(format!("it has {size} bytes, and its header needs {needed}"))),
        "gguf" => super::gguf::least_size(BufReader::new(&file))
            .filter(|needed| *needed > size)
            .map(|needed| cut(format!("it has {size} bytes, and needs at least {needed}"))),
        // PyTorch saves a zip.
        "bin" | "pt" | "pth" | "ckpt" if start.starts_with(b"PK\x03\x04") => {
            let end = read(&file, size.saturating_sub(ZIP_END_BYTES), size.min(ZIP_END_BYTES))?;
            (!end.windows(4).any(|bytes| bytes == b"PK\x05\x06"))
                .then(|| cut("its archive has no end".to_owned()))
        }
        "json" if listed.path.ends_with(".index.json") => missing_shard(&file, listed, manifest)
            .map(|shard| format!("names the shard {shard}, which its source lacks")),
        _ => None,
    })
}

fn read(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

fn safetensors_size(mut file: &File, start: &[u8], size: u64) -> Option<u64> {
    #[derive(Deserialize)]
    struct Tensor {
        data_offsets: Option<[u64; 2]>,
    }
    let (length, header) = start.split_first_chunk()?;
    let length = u64::from_le_bytes(*length);
    if length > MOST_HEADER_BYTES || !header.starts_with(b"{") {
        return None;
    }
    if 8 + length > size {
        return Some(8 + length);
    }
    file.read_exact(&mut [0; 8]).ok()?;
    let tensors: HashMap<String, Option<Tensor>> =
        serde_json::from_reader(BufReader::new(file.take(length))).ok()?;
    let end =
        tensors.values().filter_map(|tensor| Some(tensor.as_ref()?.data_offsets?[1])).max()?;
    Some(end.saturating_add(8 + length))
}

/// An index of which the source has no shard at all is a leftover, which loaders pass over.
fn missing_shard(file: &File, index: &ModelFile, manifest: &Manifest) -> Option<String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let Index { weight_map } = serde_json::from_reader(BufReader::new(file)).ok()?;
    let shards: BTreeSet<_> = weight_map.into_values().collect();
    let is_there = |shard: &String| {
        let path = Path::new(&index.path).with_file_name(shard);
        let kept = manifest.files.iter().map(|file| &file.listed.path);
        kept.chain(&manifest.left_out).any(|found| Path::new(found) == path)
    };
    let (there, missing): (Vec<_>, Vec<_>) = shards.into_iter().partition(is_there);
    missing.into_iter().next().filter(|_| !there.is_empty())
}
