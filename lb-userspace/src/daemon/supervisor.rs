//! Telling systemd how the daemon is. Without systemd, none of this does anything.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

pub struct Supervisor {
    watchdog: Option<Duration>,
    fed: Instant,
}

fn tell(state: NotifyState) {
    sd_notify::notify(&[state]).unwrap_or_else(|error| log::warn!("cannot tell systemd: {error}"));
}

impl Supervisor {
    pub fn new() -> Self {
        Self { watchdog: sd_notify::watchdog_enabled(), fed: Instant::now() }
    }

    /// The watchdog runs from now on.
    pub fn ready(&mut self) {
        self.fed = Instant::now();
        tell(NotifyState::Ready);
    }

    pub fn stopping(&mut self) {
        self.watchdog = None;
        tell(NotifyState::Stopping);
    }

    /// Only the loop calls this, so a loop that hangs is restarted. It is fed early, which leaves
    /// nearly the whole timeout for a long reload.
    pub fn feed_watchdog(&mut self) {
        if self.watchdog.is_some_and(|timeout| self.fed.elapsed() >= timeout / 10) {
            self.fed = Instant::now();
            tell(NotifyState::Watchdog);
        }
    }
}
