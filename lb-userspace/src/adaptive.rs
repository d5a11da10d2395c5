//! Adaptive weights: moves weight from the hottest backends to the coldest, in pairs, after
//! Pulsar's `AvgShedder`.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

/// A pair acts once its gap has been at least this many points, for this many ticks.
const TRIGGERS: [(f64, u32); 2] = [(15.0, 8), (40.0, 2)];
const LEAST_FACTOR: f64 = 0.1;
const MOST_FACTOR: f64 = 4.0;
/// A backend that joins looks cold only because it is empty. It is left alone until it has had
/// the time to take up this much of its share.
const FILLED: f64 = 0.9;

/// How one backend that takes new connections stands at a tick.
#[derive(Clone, Copy, Debug)]
pub struct Reading<K> {
    pub key: K,
    /// As configured, without the factor.
    pub weight: f64,
    /// From 0 to 100. `None` is a stale report, which freezes the factor.
    pub load: Option<f64>,
    pub active: f64,
    pub new_per_second: f64,
}

/// Steers one service's weights.
#[derive(Debug)]
pub struct Controller<K> {
    backends: BTreeMap<K, Steered>,
}

// Deriving it would ask for a default key.
impl<K> Default for Controller<K> {
    fn default() -> Self {
        Self { backends: BTreeMap::new() }
    }
}

#[derive(Clone, Copy, Debug)]
struct Steered {
    configured: f64,
    factor: f64,
    /// The weight that its present connections reflect, since only new ones follow a change.
    lag: f64,
    filling: bool,
    /// How long it has been far above the coldest backend, and far below the hottest. Counting
    /// for a pair would not do: among equals, noise picks another partner at each tick.
    hot: Streaks,
    cold: Streaks,
}

/// For each trigger, the ticks in a row for which a gap has been that wide.
#[derive(Clone, Copy, Debug, Default)]
struct Streaks([u32; TRIGGERS.len()]);

impl Streaks {
    fn count(&mut self, gap: f64) {
        for (streak, (points, _)) in self.0.iter_mut().zip(TRIGGERS) {
            *streak = if gap >= points { streak.saturating_add(1) } else { 0 };
        }
    }

    fn both_due(self, other: Self, gap: f64) -> bool {
        (self.0.into_iter().zip(other.0).zip(TRIGGERS))
            .any(|((own, other), (points, ticks))| gap >= points && own.min(other) >= ticks)
    }
}

impl Steered {
    fn weight(&self) -> f64 {
        self.configured * self.factor
    }

    fn can_give(&self) -> bool {
        self.factor > LEAST_FACTOR
    }

    fn can_take(&self) -> bool {
        self.factor < MOST_FACTOR
    }

    fn start_over(&mut self) {
        (self.hot, self.cold) = Default::default();
    }

    fn shift(&mut self, weight: f64) {
        let factor = self.factor + weight / self.configured;
        // Rounding must not leave it a hair short of a bound, where it would still be paired.
        self.factor = match factor {
            _ if factor < LEAST_FACTOR + 1e-9 => LEAST_FACTOR,
            _ if factor > MOST_FACTOR - 1e-9 => MOST_FACTOR,
            _ => factor,
        };
        self.start_over();
    }
}

/// A backend that may be paired at this tick.
struct Candidate<'a> {
    backend: &'a mut Steered,
    /// What its load will be once its connections reflect its weight.
    projected: f64,
}

impl<K: Copy + Ord> Controller<K> {
    /// Says whether a factor changed. A backend without a reading is forgotten.
    pub fn tick(&mut self, readings: &[Reading<K>], elapsed: Duration) -> bool {
        let turnover = turnover(readings, elapsed);
        let mut known = std::mem::take(&mut self.backends);
        let filling = !known.is_empty();
        let mut loads = BTreeMap::new();
        for reading in readings.iter().filter(|reading| reading.weight > 0.0) {
            let configured = reading.weight;
            let lag = if filling { 0.0 } else { configured };
            let (hot, cold) = Default::default();
            let new = Steered { configured, factor: 1.0, lag, filling, hot, cold };
            let mut backend = Steered { configured, ..known.remove(&reading.key).unwrap_or(new) };
            backend.lag += (backend.weight() - backend.lag) * turnover;
            backend.filling &= backend.lag < FILLED * backend.weight();
            self.backends.insert(reading.key, backend);
            loads.insert(reading.key, reading.load.filter(|_| !backend.filling));
        }
        let forgot = known.values().any(|backend| (backend.factor - 1.0).abs() > f64::EPSILON);

        let mut candidates = Vec::new();
        for (backend, load) in self.backends.values_mut().zip(loads.into_values()) {
            match load {
                Some(load) => {
                    let projected = load * backend.weight() / backend.lag;
                    candidates.push(Candidate { backend, projected });
                }
                None => backend.start_over(),
            }
        }
        candidates.sort_by(|a, b| a.projected.total_cmp(&b.projected));
        count_streaks(&mut candidates);
        pair_off(candidates) | forgot
    }

    /// What to multiply a backend's configured weight by.
    pub fn factor(&self, key: K) -> f64 {
        self.backends.get(&key).map_or(1.0, |backend| backend.factor)
    }
}

/// The share of connections that were replaced in `elapsed`. Their lifetime is the whole pool's:
/// one backend's active ÷ new is wrong just when it matters, after its weight has changed.
fn turnover<K>(readings: &[Reading<K>], elapsed: Duration) -> f64 {
    let active: f64 = readings.iter().map(|reading| reading.active).sum();
    let rate: f64 = readings.iter().map(|reading| reading.new_per_second).sum();
    if active > 0.0 { 1.0 - (-elapsed.as_secs_f64() * rate / active).exp() } else { 1.0 }
}

fn count_streaks(coldest_first: &mut [Candidate]) {
    let coldest = coldest_first.iter().find(|it| it.backend.can_take()).map(|it| it.projected);
    let hottest = coldest_first.iter().rfind(|it| it.backend.can_give()).map(|it| it.projected);
    for Candidate { backend, projected } in coldest_first {
        backend.hot.count(coldest.map_or(0.0, |coldest| *projected - coldest));
        backend.cold.count(hottest.map_or(0.0, |hottest| hottest - *projected));
    }
}

/// One donor for each receiver. Those at a bound stand aside, so as not to block a partner.
fn pair_off(coldest_first: Vec<Candidate>) -> bool {
    let (mut rest, mut moved) = (coldest_first.into_iter(), false);
    while let Some(hot) = rest.rfind(|it| it.backend.can_give())
        && let Some(cold) = rest.find(|it| it.backend.can_take())
    {
        let gap = hot.projected - cold.projected;
        let (donor, receiver) = (hot.backend, cold.backend);
        if donor.hot.both_due(receiver.cold, gap) {
            let amount = (gap
                / (hot.projected / donor.weight() + cold.projected / receiver.weight()))
            .min((donor.factor - LEAST_FACTOR) * donor.configured)
            .min((MOST_FACTOR - receiver.factor) * receiver.configured);
            donor.shift(-amount);
            receiver.shift(amount);
            moved = true;
        }
    }
    moved
}
