//! Which of a large pool's backends one frontend uses. Balancers of all versions must agree.

use lb_common::hash::{mix, reduce};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Algorithm {
    Random,
    RoundRobin,
    Deterministic,
    Ringsteady,
    Rocksteadier,
}

impl Algorithm {
    pub const ALL: [Self; 5] =
        [Self::Random, Self::RoundRobin, Self::Deterministic, Self::Ringsteady, Self::Rocksteadier];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Random => "random",
            Self::RoundRobin => "round-robin",
            Self::Deterministic => "deterministic",
            Self::Ringsteady => "ringsteady",
            Self::Rocksteadier => "rocksteadier",
        }
    }
}

/// `size` distinct indices from `0..backends`, or all of them if there are no more.
pub fn choose(algorithm: Algorithm, frontend: u32, size: usize, backends: usize) -> Vec<usize> {
    if size == 0 || size >= backends {
        return (0..size.min(backends)).collect();
    }
    let mut order = match algorithm {
        Algorithm::Random => random(frontend, backends),
        Algorithm::RoundRobin => {
            (0..size).map(|step| (frontend as usize * size + step) % backends).collect()
        }
        Algorithm::Deterministic => deterministic(frontend as usize, size, backends),
        Algorithm::Ringsteady => ringsteady(frontend, backends),
        Algorithm::Rocksteadier => rocksteadier(frontend, backends),
    };
    order.truncate(size);
    order
}

fn draw(seed: u64, index: usize) -> u64 {
    mix(mix(seed ^ 0x7375_6273_6574) ^ index as u64)
}

fn shuffle(items: &mut [usize], seed: u64) {
    for last in (1..items.len()).rev() {
        items.swap(last, reduce(draw(seed, last), last as u32 + 1) as usize);
    }
}

/// Each backend draws its own place, so a new one leaves the others in their order.
fn random(frontend: u32, backends: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..backends).collect();
    order.sort_by_cached_key(|&backend| draw(frontend.into(), backend));
    order
}

/// The frontends of a round share out one shuffle. The backends left over sit out in rotation.
fn deterministic(frontend: usize, size: usize, backends: usize) -> Vec<usize> {
    let (blocks, spare) = (backends / size, backends % size);
    let round = frontend / blocks;
    let mut order: Vec<_> =
        (spare..backends).map(|step| (round * spare + step) % backends).collect();
    shuffle(&mut order, round as u64);
    order.split_off(frontend % blocks * size)
}

/// Bit reversal spreads any number of frontends, and of backends, evenly round a circle.
fn ringsteady(frontend: u32, backends: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..backends).collect();
    order.sort_unstable_by_key(|backend| backend.reverse_bits());
    let start = (u64::from(frontend.reverse_bits()) * backends as u64).div_ceil(1 << 32);
    order.rotate_left(start as usize % backends);
    order
}

/// Each lot of backends is a shuffled column, and the frontends of a lot read along its rows.
fn rocksteadier(frontend: u32, backends: usize) -> Vec<usize> {
    const LOT: usize = 10;
    /// Frontends that follow each other start far apart, since a subset may take several rows.
    const FIRST_ROW: [usize; LOT] = [0, 8, 2, 4, 6, 1, 9, 5, 3, 7];

    let own_lot = frontend / LOT as u32;
    let column = |lot: usize| {
        let mut column: [usize; LOT] = std::array::from_fn(|row| lot * LOT + row);
        shuffle(&mut column, draw(own_lot.into(), lot));
        column
    };
    let columns: Vec<_> =
        ringsteady(own_lot, backends.div_ceil(LOT)).into_iter().map(column).collect();
    (0..LOT)
        .map(|step| (FIRST_ROW[frontend as usize % LOT] + step) % LOT)
        .flat_map(|row| columns.iter().map(move |column| column[row]))
        .filter(|&backend| backend < backends)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn subsets_are_the_same_in_every_version() {
        assert_eq!(
            Algorithm::ALL.map(|algorithm| choose(algorithm, 37, 5, 53)),
            [
                [8, 10, 51, 50, 29],
                [26, 27, 28, 29, 30],
                [2, 3, 40, 50, 32],
                [5, 37, 21, 13, 45],
                [36, 3, 48, 21, 14]
            ]
        );
    }

    #[test]
    fn a_subset_has_as_many_distinct_backends_as_asked_for_or_all() {
        for algorithm in Algorithm::ALL {
            for frontend in (0..25).chain([u32::MAX]) {
                for (size, backends) in (0..25).flat_map(|size| (0..35).map(move |n| (size, n))) {
                    let subset = choose(algorithm, frontend, size, backends);
                    let distinct: BTreeSet<_> = subset.iter().filter(|&&n| n < backends).collect();
                    assert_eq!([subset.len(), distinct.len()], [size.min(backends); 2]);
                }
            }
        }
    }

    #[test]
    fn ringsteady_orders_backends_by_their_reversed_bits() {
        assert_eq!(ringsteady(0, 6), [0, 4, 2, 1, 5, 3]);
        assert_eq!(choose(Algorithm::Ringsteady, 1, 2, 6), [1, 5]);
    }
}
