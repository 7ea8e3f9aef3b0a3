//! Small pieces of names, and of the sentences that say why.

use std::fmt::Display;

use sha2::{Digest, Sha256};

/// Longer than any name that a person types.
const LONGEST_WORD: usize = 256;
const MOST_CANDIDATES: usize = 4096;
const MOST_EDITS: usize = 2;

/// The candidate that `word` is most likely a misspelling of. The search is bounded.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > LONGEST_WORD {
        return None;
    }
    let lowered = word.to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&lowered, &candidate.to_lowercase());
    (candidates.into_iter().take(MOST_CANDIDATES))
        .filter(|candidate| could_be_near(word, candidate))
        .map(|candidate| (distance(candidate), candidate))
        .filter(|(distance, _)| *distance <= MOST_EDITS && *distance < word.len())
        .min()
        .map(|(_, candidate)| candidate)
}

/// Rules most candidates out in linear time: an edit adds one letter at most, and removes one at most.
fn could_be_near(word: &str, candidate: &str) -> bool {
    if word.len().abs_diff(candidate.len()) > MOST_EDITS {
        return false;
    }
    let mut surplus = [0_i16; 32];
    for (text, sign) in [(word, 1), (candidate, -1)] {
        for letter in text.bytes() {
            // The low five bits are the same in either case.
            surplus[usize::from(letter % 32)] += sign;
        }
    }
    surplus.iter().map(|count| usize::from(count.unsigned_abs())).sum::<usize>() <= 2 * MOST_EDITS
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

/// At most `bytes` from the end of `text`, starting with `…` where it was cut: at a line or else a word, if there is one.
pub fn tail(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let kept = &text[text.ceil_char_boundary(text.len() - bytes.saturating_sub('…'.len_utf8()))..];
    let after = |separator| {
        kept.split_once(separator).map(|(_, rest)| rest).filter(|rest| 3 * rest.len() > kept.len())
    };
    format!("…{}", after('\n').or_else(|| after(' ')).unwrap_or(kept))
}

/// With JSON's `\u` escape for each letter that `is_special`. Those must be below U+10000.
pub fn escaped(text: &str, is_special: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_special(letter) {
            escaped.push_str("\\u");
            escaped.push_str(&hex(&u32::from(letter).to_be_bytes()[2..]));
        } else {
            escaped.push(letter);
        }
    }
    escaped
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
        assert_eq!(closest(&"a".repeat(300), ["a".repeat(301).as_str()]), None);
        assert_eq!([counted(1, "GPU"), counted(0, "GPU")], ["1 GPU", "0 GPUs"]);
        assert_eq!(listed(1..=5, 2), "1, 2 and 3 more");
        assert_eq!(
            [tail("step 1\nstep 2\nno memory", 17), tail("one two three", 11)],
            ["…no memory", "…three"]
        );
        assert_eq!(digest("x", 3), "2d7116");
        assert_eq!(shortened("ééééé", 8), "éé…");
    }
}
