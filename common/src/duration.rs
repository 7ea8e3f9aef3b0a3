//! Durations as people write them: `30s`, `6h30m`, `2d`.

use std::time::Duration;

/// The same grammar, for CRD schemas.
pub(crate) const PATTERN: &str = r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a duration above zero, such as 30s, 10m, 6h30m or 2d")]
pub struct DurationError(String);

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let mut millis = 0;
    let (mut rest, mut parts) = (text, 0);
    while let Some((part, after)) = leading_part(rest).filter(|_| parts < 5) {
        (millis, rest, parts) = (millis + part, after, parts + 1);
    }
    if rest.is_empty() && millis > 0 {
        Ok(Duration::from_millis(millis))
    } else {
        Err(DurationError(text.to_owned()))
    }
}

fn leading_part(text: &str) -> Option<(u64, &str)> {
    const UNITS: [(&str, u64); 5] =
        [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    if !(1..=6).contains(&whole.len()) || !(1..=3).contains(&fraction.len()) {
        return None;
    }
    let thousandths: u64 = format!("{whole}{fraction:0<3}").parse().ok()?;
    UNITS
        .iter()
        .find_map(|(unit, millis)| Some((thousandths * millis / 1000, rest.strip_prefix(unit)?)))
}

/// The two largest units, as kubectl shows an age: `45s`, `2h15m`, `3d`.
pub fn brief(duration: Duration) -> String {
    const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)];
    let seconds = duration.as_secs();
    let first = UNITS.iter().position(|(_, size)| seconds >= *size).unwrap_or(3);
    let (unit, size) = UNITS[first];
    match UNITS.get(first + 1).map(|(next, next_size)| (seconds % size / next_size, next)) {
        Some((rest, next)) if rest > 0 => format!("{}{unit}{rest}{next}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// The time from `earlier` to `later`; zero if clocks disagree about their order.
pub fn between(earlier: jiff::Timestamp, later: jiff::Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// `time + duration`, stopping at the end of time.
pub fn after(time: jiff::Timestamp, duration: Duration) -> jiff::Timestamp {
    time.checked_add(duration).unwrap_or(jiff::Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn parses_and_prints() {
        for (text, millis) in
            [("200ms", 200), ("1.5h", 5_400_000), ("6h30m", 23_400_000), ("2d", 172_800_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0s", "30", "h", "-1s", "1 h", "1.s", "1.2.3s", "1w", "9999999d"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
        assert_eq!(
            [0, 45, 8_100, 259_260].map(|s| brief(Duration::from_secs(s))),
            ["0s", "45s", "2h15m", "3d"]
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_the_schema_accepts_parses(text in "1s([0-9]{1,6}(\\.[0-9]{1,3})?(ms|s|m|h|d)){0,4}") {
            prop_assert!(parse(&text).unwrap() >= Duration::from_secs(1));
        }
    }
}
