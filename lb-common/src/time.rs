//! Coarse time that fits in 24 bits and costs one load to read.

use core::time::Duration;

use bytemuck::{Pod, Zeroable};

/// A moment, in sixteenths of a second. It wraps after twelve days.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tick(u32);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ticks(pub u32);

impl Tick {
    const MASK: u32 = (1 << 24) - 1;
    /// How far another CPU's reading may be ahead of ours.
    const AHEAD: u32 = Ticks::seconds(16).0;

    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits & Self::MASK)
    }

    #[inline(always)]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// `scale` comes from [`Tick::scale`].
    #[inline(always)]
    pub const fn from_jiffies(jiffies: u64, scale: u64) -> Self {
        Self((jiffies.wrapping_mul(scale) >> 40) as u32)
    }

    /// The factor that turns jiffies of this length into ticks.
    pub const fn scale(jiffy: Duration) -> u64 {
        ((jiffy.as_nanos() << 40) * Ticks::SECOND.0 as u128 / 1_000_000_000) as u64
    }

    #[inline(always)]
    pub fn since(self, earlier: Self) -> Ticks {
        let shifted = self.0.wrapping_sub(earlier.0).wrapping_add(Self::AHEAD) & Self::MASK;
        // A saturating subtraction, without the branch that would double the verifier's work.
        let age = shifted.wrapping_sub(Self::AHEAD);
        Ticks(
            age & !(crate::word::opaque((age.cast_signed() >> 31).cast_unsigned() as usize) as u32),
        )
    }

    /// Whether `earlier` lies in the last `span`. It is cheaper than [`Tick::since`], and false
    /// for a moment just ahead.
    #[inline(always)]
    pub const fn within(self, span: Ticks, earlier: Self) -> bool {
        self.0.wrapping_sub(earlier.0) <= span.0
    }

    pub const fn before(self, span: Ticks) -> Self {
        Self::from_bits(self.0.wrapping_sub(span.0))
    }

    pub const fn after(self, span: Ticks) -> Self {
        Self::from_bits(self.0 + span.0)
    }
}

impl Ticks {
    pub const SECOND: Self = Self(16);
    /// The longest timeout, which leaves five days to notice that it has passed.
    pub const LONGEST: Self = Self::seconds(7 * 24 * 3600);

    pub const fn seconds(seconds: u32) -> Self {
        Self(seconds * Self::SECOND.0)
    }
}

impl From<Duration> for Ticks {
    fn from(duration: Duration) -> Self {
        let ticks = (duration.as_millis() * u128::from(Self::SECOND.0)).div_ceil(1000);
        Self(ticks.min(Self::LONGEST.0.into()) as u32)
    }
}

impl From<Ticks> for Duration {
    fn from(ticks: Ticks) -> Self {
        Self::from_secs(ticks.0.into()) / Ticks::SECOND.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minute_is_a_minute_at_every_jiffy_rate() {
        for hz in [100, 250, 300, 1000] {
            let scale = Tick::scale(Duration::from_secs(1) / hz);
            let start = (1 << 32) - 1000;
            let later = Tick::from_jiffies(start + 60 * u64::from(hz), scale);
            assert!(later.since(Tick::from_jiffies(start, scale)).0.abs_diff(960) <= 1);
        }
    }

    #[test]
    fn age_survives_the_wrap_and_a_faster_cpu() {
        let last = Tick::from_bits(u32::MAX);
        assert_eq!(last.after(Ticks(5)).since(last), Ticks(5));
        assert_eq!(last.since(last.after(Ticks(1))), Ticks(0));
        assert_eq!(last.after(Ticks::LONGEST).since(last), Ticks::LONGEST);
    }
}
