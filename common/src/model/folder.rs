//! A model in a folder, for sites with no network. Links are followed, as a hub client's cache needs.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use sha2::{Digest, Sha256};

use super::{Checksum, ErrorKind, ModelError, ModelFile};
use crate::text::hex;

const MOST_DEPTH: usize = 16;

pub(super) async fn list(root: &Path) -> Result<Vec<ModelFile>, ModelError> {
    let root = root.to_owned();
    let listing = tokio::task::spawn_blocking(move || {
        let mut files = Vec::new();
        walk(&root, "", &mut files).map(|()| files)
    });
    listing.await.map_err(|error| ModelError::new(ErrorKind::Disk, error.to_string()))?
}

fn walk(folder: &Path, prefix: &str, into: &mut Vec<ModelFile>) -> Result<(), ModelError> {
    if prefix.matches('/').count() > MOST_DEPTH {
        return Err(ModelError::new(
            ErrorKind::Invalid,
            format!("{} is nested too deep; do its links form a loop?", folder.display()),
        ));
    }
    for entry in fs::read_dir(folder).map_err(ModelError::at(folder))? {
        let entry = entry.map_err(ModelError::at(folder))?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let metadata = path.metadata().map_err(ModelError::at(&path))?;
        if metadata.is_file() {
            let checksum = Checksum::Sha256(sha256(&path).map_err(ModelError::at(&path))?);
            into.push(ModelFile {
                path: format!("{prefix}{name}"),
                size: metadata.len(),
                checksum,
            });
        } else if metadata.is_dir() && ![".git", ".cache"].contains(&name.as_str()) {
            walk(&path, &format!("{prefix}{name}/"), into)?;
        }
    }
    Ok(())
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) =
        (fs::File::open(path)?, Sha256::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}
