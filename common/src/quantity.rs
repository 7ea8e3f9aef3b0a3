//! Kubernetes quantities, parsed exactly.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

/// `500m`, `4`, `20Gi`, kept as it was written.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Quantity(pub String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is {problem}", problem = if thousandths(.0).is_some() { "too large" } else { "not a quantity such as 4, 500m or 20Gi" })]
pub struct QuantityError(String);

/// In thousandths, rounded up.
fn thousandths(text: &str) -> Option<u128> {
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |units: &[&str]| {
        units.iter().zip(0_u8..).find(|(unit, _)| **unit == suffix).map(|(_, at)| at)
    };
    let (binary, decimal) = match (
        position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
    ) {
        (Some(power), _) => (u32::from(power), 0),
        (_, Some(power)) => (0, 3 * (i32::from(power) - 3)),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
    };
    let scaled = digits.checked_mul(1024_u128.pow(binary))?;
    let exponent = decimal + 3 - i32::try_from(fraction.len()).ok()?;
    let power = 10_u128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

pub fn milli(text: &str) -> Result<i64, QuantityError> {
    thousandths(text)
        .and_then(|amount| amount.try_into().ok())
        .ok_or_else(|| QuantityError(text.to_owned()))
}

/// Rounded up.
pub fn whole(text: &str) -> Result<i64, QuantityError> {
    thousandths(text)
        .and_then(|amount| amount.div_ceil(1000).try_into().ok())
        .ok_or_else(|| QuantityError(text.to_owned()))
}

/// Thousandths as a decimal: `0.25`, `8`.
pub fn decimal(milli: i64) -> String {
    let text = format!(
        "{}{}.{:03}",
        if milli < 0 { "-" } else { "" },
        milli.abs() / 1000,
        milli.abs() % 1000
    );
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl Quantity {
    pub fn milli(&self) -> Result<i64, QuantityError> {
        milli(&self.0)
    }

    pub fn whole(&self) -> Result<i64, QuantityError> {
        whole(&self.0)
    }
}

impl std::str::FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        whole(text).map(|_| Self(text.to_owned()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            serde_json::Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            // The API server refuses it too.
            serde_json::Value::Number(number) => {
                Err(de::Error::custom(format!("write \"{number}\" in quotes")))
            }
            other => Err(de::Error::custom(QuantityError(other.to_string()))),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 32,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn parses_exactly() {
        for (text, expected) in [
            ("500m", 500),
            ("0.25", 250),
            (".1", 100),
            ("1.5Ki", 1_536_000),
            ("1e3", 1_000_000),
            ("2k", 2_000_000),
            ("1n", 1),
        ] {
            assert_eq!(milli(text), Ok(expected), "{text}");
        }
        assert_eq!(whole("7Ei"), Ok(7 << 60));
        for text in ["", "Gi", "20GB", "1K", "-1", "1.2.3", "1 Gi", "9Ei", "1e99"] {
            assert!(whole(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn decimals_read_back(amount in 0..i64::MAX) {
            prop_assert_eq!(milli(&decimal(amount)), Ok(amount));
        }
    }
}
