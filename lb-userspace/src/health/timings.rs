//! How long probes take. Their tasks write it, and readers need no lock.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Probe, probe::Pulse};

/// A clone shares the original's counts.
#[derive(Clone, Default)]
pub struct Timings {
    pub tally: Arc<Tally>,
    pub(super) pulses: Arc<HashMap<Probe, Arc<Pulse>>>,
}

impl Timings {
    /// How long the probe has been taking to pass. It is zero until it has passed.
    pub fn time(&self, probe: &Probe) -> Option<Duration> {
        self.pulses.get(probe).map(|pulse| pulse.time())
    }
}

/// Every probe since the daemon started.
#[derive(Default)]
pub struct Tally {
    pub passed: Histogram,
    pub failed: Histogram,
}

impl Tally {
    pub(super) fn record(&self, passed: bool, time: Duration) {
        let histogram = if passed { &self.passed } else { &self.failed };
        let microseconds = time.as_micros() as u64;
        histogram.buckets[BOUNDS.partition_point(|&bound| bound < microseconds)]
            .fetch_add(1, Relaxed);
        histogram.microseconds.fetch_add(microseconds, Relaxed);
    }
}

/// In microseconds, from a neighbour's handshake to a generous timeout.
const BOUNDS: [u64; 15] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000,
];

#[derive(Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    microseconds: AtomicU64,
}

impl Histogram {
    /// Each bound, and how many probes took no longer. The last has no bound, and counts them all.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        self.buckets.iter().enumerate().scan(0, |count, (index, bucket)| {
            *count += bucket.load(Relaxed);
            Some((BOUNDS.get(index).copied().map(Duration::from_micros), *count))
        })
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.microseconds.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_includes_its_own_time_and_all_shorter_ones() {
        let tally = Tally::default();
        for microseconds in [100, 101, 60_000_000] {
            tally.record(true, Duration::from_micros(microseconds));
        }
        let counts: Vec<_> = tally.passed.cumulative().map(|(_, count)| count).collect();
        assert_eq!([counts[0], counts[1], counts[14], counts[15]], [1, 2, 2, 3]);
        assert_eq!(tally.passed.sum(), Duration::from_micros(60_000_201));
        assert_eq!(tally.failed.cumulative().last(), Some((None, 0)));
    }
}
