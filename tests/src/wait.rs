//! Waiting on a condition. The limit only keeps a broken test from hanging.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

const LIMIT: Duration = Duration::from_secs(90);
const PERIOD: Duration = Duration::from_millis(25);

/// The first value of `read` that `holds`; the last one is shown on failure.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut read: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let value = read();
        if holds(&value) {
            return value;
        }
        assert!(started.elapsed() < LIMIT, "gave up waiting for {what}; last saw {value:?}");
        std::thread::sleep(PERIOD);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    until(what, holds, |holds| *holds);
}
