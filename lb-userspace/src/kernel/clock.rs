//! The data plane's time, for readers that have no program to ask.

use std::time::Instant;

use lb_common::time::{Tick, Ticks};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    read: Tick,
    at: Instant,
}

impl Clock {
    pub(super) fn starting_at(read: Tick) -> Self {
        Self { read, at: Instant::now() }
    }

    /// It may be a tick behind.
    pub fn now(&self) -> Tick {
        let passed = self.at.elapsed() * Ticks::SECOND.0;
        self.read.after(Ticks(passed.as_secs() as u32))
    }
}
