//! Waiting on conditions.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

/// Set by a signal handler. The next wait then panics, and the unwinding cleans up the lab.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Far longer than anything should take, even on an emulated CPU.
pub const PATIENCE: Duration = Duration::from_mins(1);

pub fn pause(duration: Duration) {
    thread::sleep(duration);
    assert!(thread::panicking() || !INTERRUPTED.load(Ordering::Relaxed), "interrupted");
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < limit, "waited {limit:?} in vain until {what}");
        pause(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

/// Tells the other threads to stop, however this one ends.
pub struct End<'a>(pub &'a AtomicBool);

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
