//! Builders that the unit tests share.

use std::time::Duration;

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

use crate::fleet::Heartbeat;

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

#[track_caller]
pub(crate) fn from_json<T: DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn heartbeat(renewed: i64) -> Heartbeat {
    Heartbeat { renewed: at(renewed), duration: Duration::from_secs(90), telemetry: None }
}

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
