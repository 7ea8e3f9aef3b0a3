//! Waiting on a condition. The limit only keeps a broken test from hanging.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

const LIMIT: Duration = Duration::from_secs(90);
const PERIOD: Duration = Duration::from_millis(25);

/// The first value of `read` that `holds`; the last one is shown on failure.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut read: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        unwind_if_interrupted();
        let value = read();
        if holds(&value) {
            return value;
        }
        assert!(started.elapsed() < LIMIT, "gave up waiting for {what}; last saw {value:?}");
        // A long wait asks less often, and leaves the cores to other tests.
        std::thread::sleep((started.elapsed() / 10).clamp(PERIOD, 6 * PERIOD));
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    until(what, holds, |holds| *holds);
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn unwind_if_interrupted() {
    if INTERRUPTED.load(Ordering::Relaxed) {
        std::panic::resume_unwind(Box::new("interrupted"));
    }
}

pub fn await_interrupt() {
    while !INTERRUPTED.load(Ordering::Relaxed) {
        std::thread::sleep(PERIOD);
    }
}

/// Runs `body` so that Ctrl-C or SIGTERM unwinds it, which stops its processes and removes their files.
pub fn unwind_on_interrupt(body: impl FnOnce() + std::panic::UnwindSafe) {
    let runtime = &*crate::cluster::RUNTIME;
    let stop = {
        let _inside = runtime.enter();
        lattice_common::daemon::stop_signal().unwrap()
    };
    runtime.spawn(async {
        stop.await;
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    if std::panic::catch_unwind(body).is_err() {
        std::process::exit(if INTERRUPTED.load(Ordering::Relaxed) { 130 } else { 1 });
    }
}
