//! Versions and whole numbers, and how a reading compares with an operand.

use std::cmp::Ordering;

/// Dotted numbers and a free suffix: `v1.33.5-eks-3025e55`, `6.8.0-1028-aws`, `-1`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Version {
    numbers: Vec<i128>,
    suffix: Vec<Token>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Token {
    Number(u128),
    Word(String),
}

/// A whole number between the lowest `i64` and the highest `u64`.
pub(super) fn whole_number(text: &str) -> Option<i128> {
    let number = text.parse().ok()?;
    (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&number).then_some(number)
}

impl Version {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Some(number) = whole_number(text) {
            return Some(Self { numbers: vec![number], suffix: Vec::new() });
        }
        let text = text.strip_prefix('v').unwrap_or(text);
        let (head, suffix) = text.split_once(['-', '+']).unwrap_or((text, ""));
        let numbers = head.split('.').map(whole_number).collect::<Option<_>>()?;
        Some(Self { numbers, suffix: tokens(suffix) })
    }

    pub(super) fn has_suffix(&self) -> bool {
        !self.suffix.is_empty()
    }

    /// A `-gke.` suffix that is not followed by a build number.
    pub(super) fn has_broken_gke_suffix(&self) -> bool {
        matches!(self.suffix.first(), Some(Token::Word(word)) if word == "gke")
            && self.gke_build().is_none()
    }

    /// Orders by as much as the operand spells out: `1.33.5` is level with `1.33`.
    pub(super) fn order_against(&self, operand: &Self) -> Ordering {
        if !operand.has_suffix() {
            return padded_order(&self.numbers, &operand.numbers, operand.numbers.len());
        }
        self.order_of_all_numbers(operand).then_with(|| {
            match (self.gke_build(), operand.gke_build()) {
                (None, None) => suffix_order(&self.suffix, &operand.suffix),
                // A GKE build is newer than the upstream release that it is made from.
                (reading, operand) => reading.cmp(&operand),
            }
        })
    }

    /// The same numbers, and a suffix that starts with the operand's.
    pub(super) fn equals(&self, operand: &Self) -> bool {
        self.order_of_all_numbers(operand).is_eq() && self.suffix.starts_with(&operand.suffix)
    }

    fn order_of_all_numbers(&self, other: &Self) -> Ordering {
        padded_order(&self.numbers, &other.numbers, self.numbers.len().max(other.numbers.len()))
    }

    fn gke_build(&self) -> Option<u128> {
        match self.suffix.as_slice() {
            [Token::Word(word), Token::Number(build), ..] if word == "gke" => Some(*build),
            _ => None,
        }
    }
}

/// From the first number of each, as RPM orders releases: a number is newer than a word, so a
/// distribution's tag ends the numbers. Words that differ, as flavours do, have no order.
fn suffix_order(reading: &[Token], operand: &[Token]) -> Ordering {
    let is_word = |token: &&Token| matches!(token, Token::Word(_));
    let mut reading = reading.iter().skip_while(is_word);
    for wanted in operand.iter().skip_while(is_word) {
        let order = match (reading.next(), wanted) {
            (Some(Token::Number(found)), Token::Number(wanted)) => found.cmp(wanted),
            (None, Token::Number(wanted)) => 0.cmp(wanted),
            (Some(Token::Word(_)), Token::Number(_)) => Ordering::Less,
            (Some(Token::Number(_)), Token::Word(_)) => Ordering::Greater,
            (Some(found), wanted) if found == wanted => Ordering::Equal,
            (_, Token::Word(_)) => break,
        };
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

fn padded_order<N: Ord + Copy + Default>(left: &[N], right: &[N], length: usize) -> Ordering {
    let at = |numbers: &[N], index| numbers.get(index).copied().unwrap_or_default();
    (0..length).map(|index| at(left, index)).cmp((0..length).map(|index| at(right, index)))
}

fn tokens(suffix: &str) -> Vec<Token> {
    (suffix.split(|c: char| !c.is_ascii_alphanumeric()))
        .flat_map(|part| part.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()))
        .map(|run| {
            let run = String::from_utf8_lossy(run);
            run.parse().map_or_else(|_| Token::Word(run.into_owned()), Token::Number)
        })
        .collect()
}
