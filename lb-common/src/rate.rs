//! A token bucket in one word.

use crate::{
    memo::Note,
    time::{Tick, Ticks},
};

/// What is left of a rate's burst, which is one second's worth. All zeros is a full allowance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance(pub Note);

impl Allowance {
    /// What remains after one more event, or `None` if that would exceed `per_second`.
    #[inline(always)]
    pub fn spend(self, per_second: u32, now: Tick) -> Option<Self> {
        // The note holds what has been spent, in units that one tick repays whole.
        let (cost, rate) = (u64::from(Ticks::SECOND.0), u64::from(per_second));
        let repaid = u64::from(now.since(self.0.written()).0) * rate;
        let spent = self.0.content().saturating_sub(repaid) + cost;
        (spent <= rate * cost).then(|| Self(Note::new(spent, now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_client_gets_one_burst_and_then_the_rate() {
        for rate in [1, 7, 100, 5000] {
            let (mut allowance, mut granted) = (Allowance::default(), 0);
            for tick in 0..=Ticks::seconds(10).0 {
                while let Some(left) = allowance.spend(rate, Tick::from_bits(tick)) {
                    (allowance, granted) = (left, granted + 1);
                }
            }
            assert_eq!(granted, 11 * rate);
        }
    }
}
