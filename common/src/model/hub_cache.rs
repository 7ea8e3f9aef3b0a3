//! The names in a Hugging Face cache: `FOLDER/refs/REF` holds a commit, and `FOLDER/snapshots/COMMIT/` its files.

use super::is_hex;

pub fn folder(model: &str) -> String {
    format!("models--{}", model.replace('/', "--"))
}

/// `main` always names the pinned commit, since a load by name asks for it.
pub fn refs(revision: &str) -> impl Iterator<Item = &str> {
    let is_path = revision.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
    let is_other = revision.split('/').next() != Some("main") && !is_hex(revision, 40);
    ["main"].into_iter().chain((is_path && is_other).then_some(revision))
}
