//! Small pieces of names, and of the sentences that say why.

use std::fmt::Display;

use sha2::{Digest, Sha256};

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    (candidates.into_iter())
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= 2 && *distance < word.len())
        .min()
        .map(|(_, candidate)| candidate)
}

/// `1 node`, `2 nodes`.
pub fn counted<N: Copy + Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    let plural = if count == N::from(1) { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// `a, b, c and 4 more`.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// At most `bytes` of `text`, ending in `…` where it was cut.
pub fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))])
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// The first `bytes` of the SHA-256 of `content`, in hex.
pub fn digest(content: &str, bytes: usize) -> String {
    hex(&Sha256::digest(content)[..bytes])
}

/// An error and its causes on one line, leaving out causes that their wrapper already quotes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences() {
        assert_eq!(closest("Wrokers", ["workers", "gpu"]), Some("workers"));
        assert_eq!(closest("colour", ["workers", "gpu"]), None);
        assert_eq!([counted(1, "GPU"), counted(0, "GPU")], ["1 GPU", "0 GPUs"]);
        assert_eq!(listed(1..=5, 2), "1, 2 and 3 more");
        assert_eq!(digest("x", 3), "2d7116");
        assert_eq!(shortened("ééééé", 8), "éé…");
    }
}
