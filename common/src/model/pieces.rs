//! Cutting a version's files into the pieces that peers pass on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ModelFile;

const LEAST_BYTES: u64 = 1 << 20;
/// Pieces grow with the model, so that their hashes always fit a ConfigMap.
const MOST_WHOLE_PIECES: u64 = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece {
    pub blob: String,
    pub start: u64,
    pub end: u64,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

/// A piece's place in the result is its place in the published hashes, so this must never change.
pub fn of(files: &[ModelFile]) -> Vec<Piece> {
    let sizes: BTreeMap<_, _> = files.iter().map(|file| (file.blob_id(), file.size)).collect();
    let total = sizes.values().fold(0, |sum: u64, size| sum.saturating_add(*size));
    let step = total.div_ceil(MOST_WHOLE_PIECES).next_power_of_two().max(LEAST_BYTES);
    let cut = |(blob, size): (String, u64)| {
        (0..size.div_ceil(step)).map(move |index| Piece {
            blob: blob.clone(),
            start: index * step,
            end: size.min((index + 1).saturating_mul(step)),
        })
    };
    sizes.into_iter().flat_map(cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Checksum;

    #[test]
    fn each_content_is_cut_once_and_pieces_grow_with_the_model() {
        let cut = |sizes: &[(&str, u64)]| {
            let file = |(hash, size): &(&str, u64)| ModelFile {
                path: String::new(),
                size: *size,
                checksum: Checksum::Sha256((*hash).to_owned()),
            };
            of(&sizes.iter().map(file).collect::<Vec<_>>()).iter().map(Piece::bytes).collect()
        };
        let small: Vec<_> = cut(&[("b", 7), ("a", (2 << 20) + 1), ("b", 7), ("empty", 0)]);
        assert_eq!(small, [1 << 20, 1 << 20, 1, 7]);
        let large: Vec<_> = cut(&[("a", 140 << 30)]);
        assert_eq!(large, [256 << 20; 560]);
    }
}
