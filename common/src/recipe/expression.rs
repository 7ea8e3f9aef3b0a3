//! The value of a constraint: `>= 1.30 < 1.35 || 1.36.x`.

use std::str::FromStr;

use super::version::{Version, whole_number};

/// Alternatives, each a list of terms that must all hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expression(Vec<Vec<Term>>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("the value, or one side of `||`, is empty")]
    Empty,
    #[error("`{0}` has nothing to compare with")]
    NoOperand(String),
    #[error(
        "`{0}` uses an operator that recipes lack; use >=, >, <=, <, == or !=, or 1.33.x for a series"
    )]
    UnknownOperator(String),
    #[error("the terms of a range are separated by spaces alone, as in `>= 1.30 < 1.35`")]
    Separator,
    #[error("`{0}` is neither a version nor a whole number, so nothing can be ordered against it")]
    Unordered(String),
}

/// The reading cannot be compared in the way that the expression asks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is neither a version nor a whole number")]
pub struct NotAVersion(String);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Term {
    Text(String),
    Equal { operand: String, negated: bool },
    Ordered(Operator, Version),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operator {
    AtLeast,
    AtMost,
    Above,
    Below,
    Equal,
    Unequal,
}

const OPERATORS: [(&str, Operator); 7] = [
    (">=", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("!=", Operator::Unequal),
    ("==", Operator::Equal),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::Equal),
];

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split("||").map(parse_terms).collect::<Result<_, _>>().map(Self)
    }
}

impl Expression {
    /// Goes left to right, and stops at the first answer or the first term that has none.
    pub fn holds_for(&self, reading: &str) -> Result<bool, NotAVersion> {
        'alternatives: for terms in &self.0 {
            for term in terms {
                if !term.holds_for(reading.trim())? {
                    continue 'alternatives;
                }
            }
            return Ok(true);
        }
        Ok(false)
    }
}

fn parse_terms(alternative: &str) -> Result<Vec<Term>, ExpressionError> {
    let mut rest = alternative.trim();
    let mut terms = Vec::new();
    while let Some((at, _)) = (rest.match_indices([' ', '\t']))
        .find(|(at, _)| rest[at + 1..].starts_with(['>', '<', '!', '=']))
    {
        let term = rest[..at].trim();
        if term.ends_with([',', '&']) || term.ends_with(" and") {
            return Err(ExpressionError::Separator);
        }
        terms.push(Term::parse(term)?);
        rest = &rest[at + 1..];
    }
    terms.push(Term::parse(rest)?);
    Ok(terms)
}

impl Term {
    fn parse(text: &str) -> Result<Self, ExpressionError> {
        let (operator, operand) = (OPERATORS.iter())
            .find_map(|(sign, operator)| Some((Some(*operator), text.strip_prefix(sign)?.trim())))
            .unwrap_or((None, text));
        if operand.starts_with(['=', '<', '>', '!', '~', '^', '≥', '≤', '≠']) {
            return Err(ExpressionError::UnknownOperator(text.to_owned()));
        }
        let series = operand.strip_suffix(".x").and_then(Version::parse);
        match (operator, series.filter(|series| !series.has_suffix())) {
            (None, _) if operand.is_empty() => Err(ExpressionError::Empty),
            _ if operand.is_empty() => Err(ExpressionError::NoOperand(text.to_owned())),
            (operator, Some(series)) => {
                Ok(Self::Ordered(operator.unwrap_or(Operator::Equal), series))
            }
            (None, None) => Ok(Self::Text(operand.to_owned())),
            (Some(sign @ (Operator::Equal | Operator::Unequal)), None) => {
                Ok(Self::Equal { operand: operand.to_owned(), negated: sign == Operator::Unequal })
            }
            (Some(operator), None) => Version::parse(operand)
                .filter(|version| !version.has_broken_gke_suffix())
                .filter(|_| !operand.contains([' ', '\t', ',', '<', '>', '=']))
                .map(|version| Self::Ordered(operator, version))
                .ok_or_else(|| ExpressionError::Unordered(operand.to_owned())),
        }
    }

    fn holds_for(&self, reading: &str) -> Result<bool, NotAVersion> {
        match self {
            Self::Text(text) => Ok(reading == text),
            Self::Equal { operand, negated } => Ok(equal(reading, operand) != *negated),
            Self::Ordered(operator, operand) => {
                let version =
                    Version::parse(reading).ok_or_else(|| NotAVersion(reading.to_owned()))?;
                let order = version.order_against(operand);
                Ok(match operator {
                    Operator::AtLeast => order.is_ge(),
                    Operator::AtMost => order.is_le(),
                    Operator::Above => order.is_gt(),
                    Operator::Below => order.is_lt(),
                    Operator::Equal => order.is_eq(),
                    Operator::Unequal => order.is_ne(),
                })
            }
        }
    }
}

fn equal(reading: &str, operand: &str) -> bool {
    if let (Some(reading), Some(operand)) = (whole_number(reading), whole_number(operand)) {
        return reading == operand;
    }
    match (Version::parse(reading), Version::parse(operand)) {
        (Some(reading), Some(version)) if operand.contains('.') => reading.equals(&version),
        _ => reading == operand,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn holds(reading: &str, expression: &str) -> Option<bool> {
        expression.parse::<Expression>().unwrap().holds_for(reading).ok()
    }

    #[test]
    fn answers() {
        for (reading, expression, expected) in [
            ("6.8.0-1024-aws", ">= 6.8.0-1028", Some(false)),
            ("6.8.0-1028-aws", ">= 6.8.0-1028", Some(true)),
            ("6.8.0-1028-aws", "== 6.8.0-1028-gcp", Some(false)),
            ("6.8.0-1024-aws", "== 6.8", Some(true)),
            ("6.8.0", ">= 6.8.0-1", Some(false)),
            ("1.32", ">= 1.32.4", Some(false)),
            ("6.6.96.2-2.azl3", ">= 6.6.96.1", Some(true)),
            ("-1", "< 0", Some(true)),
            ("18446744073709551615", "> 9223372036854775807", Some(true)),
            ("18446744073709551616", "> 1", None),
            ("1.33.5", "== 1.33", Some(false)),
            ("v1.33.5-eks-1", "1.33.x", Some(true)),
            ("1.330.1", "1.33.x", Some(false)),
            ("1.34.0", "!= 1.33.x", Some(true)),
            ("N/A", "!= 1.33.x", None),
            ("1.34.3-eks-9999999", ">= 1.34.3-gke.5", Some(false)),
            ("1.35.0-gke.1", ">= 1.34.3-gke.5 < 1.35.0 || >= 1.35.0-gke.2", Some(false)),
            ("rhel", "ubuntu || rhel", Some(true)),
            ("latest", "latest || >= 1", Some(true)),
            ("latest", ">= 1 || latest", None),
            ("ttyS0,115200", "ttyS0,115200", Some(true)),
            ("", "!= x", Some(true)),
        ] {
            assert_eq!(holds(reading, expression), expected, "{reading} against {expression}");
        }
    }

    #[test]
    fn refusals() {
        for text in [
            "",
            ">=",
            "a ||",
            "=> 1.30",
            "=< 1",
            "~1.33",
            "^1",
            "!rhel",
            "<> 1",
            "> = 1",
            "=== 1",
            "≥ 1",
            ">= 1.30, < 1.35",
            ">= 1.0-0 && < 2",
            ">= 1.0-0,<2",
            ">= ubuntu",
            ">= 1.3-gke.x",
        ] {
            assert!(text.parse::<Expression>().is_err(), "{text:?} was accepted");
        }
    }

    const VERSION: &str = "v?[0-3](\\.[0-3]){0,4}(-[0-3](\\.[0-3])?(-aws)?|-gke\\.[0-3])?";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn opposite_operators_disagree(reading in VERSION, operand in VERSION) {
            for (one, other) in [(">=", "<"), ("<=", ">"), ("==", "!=")] {
                let answer = |sign| holds(&reading, &format!("{sign} {operand}")).unwrap();
                prop_assert_ne!(answer(one), answer(other));
            }
        }

        #[test]
        fn a_version_is_level_with_itself(version in VERSION) {
            prop_assert_eq!(holds(&version, &format!(">= {version} <= {version} == {version}")), Some(true));
        }

        #[test]
        fn whole_numbers_order_as_numbers(reading: i64, operand: u64) {
            let expected = i128::from(reading) < i128::from(operand);
            prop_assert_eq!(holds(&reading.to_string(), &format!("< {operand}")), Some(expected));
        }

        #[test]
        fn spaces_around_a_value_change_nothing(text in "[-<>=!~|,.xvé0-9 \t]{0,14}") {
            let padded = format!(" {text}\t").parse::<Expression>();
            prop_assert_eq!(padded, text.parse::<Expression>());
        }
    }
}
