//! Maglev's permutations, filled by a race instead of by turns.
//!
//! Each backend probes the slots in its own order, on a clock that runs in proportion to its
//! weight, and a slot goes to whoever reaches it first and still has room. Who reaches a slot first
//! hardly depends on the other backends, so a change moves few slots that need not move.
//!
//! Everything is in integers, since all balancers must build the same table.

use lb_common::hash::mix;

use super::Member;

const FREE: u16 = u16::MAX;

/// What all races over `M` slots share. `M` is prime.
pub struct Track<const M: u32> {
    /// One fixed shuffle of `0..M`, which keeps two backends' probes from falling into step.
    order: Vec<u32>,
    /// When a backend of weight 1 makes each probe: the harmonic sum, about `-ln(1 - k/M)`. This
    /// spaces the probes as if each slot had an independent exponential clock.
    clock: Vec<u64>,
    /// The same times, by the number in `order`.
    arrival: Vec<u64>,
}

/// A slot whose owner is out.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Loan {
    pub slot: u32,
    pub owner: u16,
}

/// One backend's part in a race.
struct Runner {
    position: u16,
    offset: u64,
    skip: u64,
    weight: u64,
    /// It will own at least this many slots, and at most `ceiling`.
    floor: u32,
    ceiling: u32,
    owned: u32,
    probes: usize,
}

/// A probe that finds its slot free, unless an earlier hit takes it.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Hit(u128);

impl Hit {
    fn new(time: u64, runner: usize, slot: usize) -> Self {
        Self(u128::from(time) << 64 | (runner << 32 | slot) as u128)
    }

    fn runner(self) -> usize {
        (self.0 >> 32) as u32 as usize
    }

    fn slot(self) -> usize {
        self.0 as u32 as usize
    }
}

impl Runner {
    fn wants(&self, spare: u32) -> bool {
        self.owned < self.floor || (self.owned < self.ceiling && spare > 0)
    }
}

impl<const M: u32> Track<M> {
    /// One unit of time on the clock.
    const UNIT: u64 = 1 << 58;

    pub fn new() -> Self {
        let mut order: Vec<_> = (0..M).collect();
        order.sort_by_cached_key(|&k| mix(u64::from(k) + 1));
        let clock = (0..M).scan(0, |time, k| {
            *time += Self::UNIT / u64::from(M - k);
            Some(*time)
        });
        let (clock, mut arrival) = (clock.collect(), vec![0; M as usize]);
        order.iter().zip(&clock).for_each(|(&step, &time)| arrival[step as usize] = time);
        Self { order, clock, arrival }
    }

    /// About how many probes are made at a time. It does not affect the result.
    pub const WINDOW: u64 = M as u64 / 32;

    /// The table as it is when all are live.
    pub fn fill(&self, members: &[Member], window: u64) -> Vec<u16> {
        let mut table = vec![FREE; M as usize];
        self.race(&mut table, Self::runners(members, |_| true, 1), window);
        table
    }

    /// Lends the slots of those that are out to the rest.
    pub fn lend(&self, table: &mut [u16], members: &[Member], window: u64) -> Vec<Loan> {
        if members.iter().all(|member| member.live) {
            return Vec::new();
        }
        let lent =
            (0..).zip(table.iter_mut()).filter(|(_, owner)| !members[usize::from(**owner)].live);
        let loans: Vec<_> = lent
            .map(|(slot, owner)| Loan { slot, owner: std::mem::replace(owner, FREE) })
            .collect();
        let runners = Self::runners(members, |member| member.live, 3);
        let slots: Vec<_> = loans.iter().map(|loan| loan.slot as usize).collect();
        // Past this, probing is the quicker way to find who comes first.
        let is_few = (slots.len() * runners.len()) as u64 <= 2 * u64::from(M);
        if !(is_few && self.walkover(table, &runners, &slots)) {
            self.race(table, runners, window);
        }
        loans
    }

    /// Gives each slot to whoever reaches it first. That is how the race would end, unless it takes
    /// someone past a floor or a ceiling. Then it gives none, and returns false.
    fn walkover(&self, table: &mut [u16], runners: &[Runner], slots: &[usize]) -> bool {
        let mut first = vec![Hit(u128::MAX); slots.len()];
        for (index, runner) in runners.iter().enumerate() {
            for (first, hit) in first.iter_mut().zip(self.hits_on(slots, index, runner)) {
                *first = hit.min(*first);
            }
        }
        for hit in first {
            table[hit.slot()] = runners[hit.runner()].position;
        }
        let owned = Self::tally(table, runners);
        let is_fair = (runners.iter())
            .all(|it| (it.floor..=it.ceiling).contains(&owned[usize::from(it.position)]));
        if !is_fair {
            for &slot in slots {
                table[slot] = FREE;
            }
        }
        is_fair
    }

    /// How many slots each position owns. The free ones are counted last.
    fn tally(table: &[u16], runners: &[Runner]) -> Vec<u32> {
        let past = runners.last().map_or(0, |last| last.position + 1);
        let mut owned = vec![0; usize::from(past) + 1];
        for &owner in table {
            owned[usize::from(owner.min(past))] += 1;
        }
        owned
    }

    /// Each may miss its ideal share by `percent`, or by one slot.
    fn runners(members: &[Member], enters: fn(&Member) -> bool, percent: u128) -> Vec<Runner> {
        const SLOT: u128 = 1 << 32;
        let total: u128 = members.iter().filter(|m| enters(m)).map(|m| u128::from(m.weight)).sum();
        let runner = |(position, member): (u16, &Member)| {
            let draw =
                |n: u64| mix(member.identity.wrapping_add(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
            let share = u128::from(M) * SLOT * u128::from(member.weight) / total;
            let slack = (share * percent / 100).max(SLOT);
            // Without a dither, equal backends would all round the same way at once.
            let dithered = share + u128::from(draw(3) >> 32);
            Runner {
                position,
                offset: draw(1) % u64::from(M),
                skip: draw(2) % u64::from(M - 1) + 1,
                weight: member.weight.into(),
                floor: (dithered.saturating_sub(slack) / SLOT) as u32,
                ceiling: ((dithered + slack) / SLOT) as u32,
                owned: 0,
                probes: 0,
            }
        };
        (0..).zip(members).filter(|(_, member)| enters(member)).map(runner).collect()
    }

    /// Fills the free slots.
    fn race(&self, table: &mut [u16], mut runners: Vec<Runner>, window: u64) {
        let owned = Self::tally(table, &runners);
        let mut free = owned[owned.len() - 1];
        for runner in &mut runners {
            runner.owned = owned[usize::from(runner.position)];
        }
        let mut spare =
            free.saturating_sub(runners.iter().map(|r| r.floor.saturating_sub(r.owned)).sum());

        let is_even = runners.iter().all(|runner| runner.weight == runners[0].weight);
        let (mut until, mut hits) = (0, Vec::new());
        while free > 0 {
            runners.retain(|runner| runner.wants(spare) && runner.probes < M as usize);
            assert!(
                !runners.is_empty(),
                "ceilings add up to the table, and each runner probes every slot"
            );
            // Three ways to list the same hits, in the order of their time.
            hits.clear();
            if u64::from(free) * runners.len() as u64 <= window.saturating_mul(2) {
                self.last_hits(table, &runners, &mut hits);
            } else if is_even {
                self.hits_in_turn(table, &mut runners, window, &mut hits);
            } else {
                self.hits_by_clock(table, &mut runners, (&mut until, window), &mut hits);
            }
            for hit in &hits {
                let (runner, slot) = (&mut runners[hit.runner()], &mut table[hit.slot()]);
                if *slot == FREE && runner.wants(spare) {
                    spare -= u32::from(runner.owned >= runner.floor);
                    (*slot, runner.owned, free) = (runner.position, runner.owned + 1, free - 1);
                }
            }
        }
    }

    fn slot(runner: &Runner, step: u32) -> usize {
        ((runner.offset + runner.skip * u64::from(step)) % u64::from(M)) as usize
    }

    /// Runs the clock on, for about `window` probes.
    fn hits_by_clock(
        &self,
        table: &[u16],
        runners: &mut [Runner],
        (until, window): (&mut u64, u64),
        hits: &mut Vec<Hit>,
    ) {
        let pace: u64 = runners.iter().map(|runner| runner.weight).sum();
        let probes = window.max(runners.len() as u64);
        *until =
            until.saturating_add((Self::UNIT / u64::from(M)).saturating_mul(probes) / pace + 1);
        for (index, runner) in runners.iter_mut().enumerate() {
            let limit = until.saturating_mul(runner.weight);
            let upcoming = self.clock[runner.probes..].iter().zip(&self.order[runner.probes..]);
            for (time, &step) in upcoming.take_while(|(time, _)| **time < limit) {
                let slot = Self::slot(runner, step);
                if table[slot] == FREE {
                    hits.push(Hit::new(time / runner.weight, index, slot));
                }
                runner.probes += 1;
            }
        }
        hits.sort_unstable();
    }

    /// With equal weights the clocks agree, so the runners simply take turns.
    fn hits_in_turn(
        &self,
        table: &[u16],
        runners: &mut [Runner],
        window: u64,
        hits: &mut Vec<Hit>,
    ) {
        let steps = &self.order[runners[0].probes..];
        let steps = &steps[..steps.len().min((window as usize).div_ceil(runners.len()))];
        for &step in steps {
            for (first, group) in (0..).step_by(64).zip(runners.chunks(64)) {
                // A branch for each probe could not be predicted.
                let finds_free = |runner| u64::from(table[Self::slot(runner, step)] == FREE);
                let mut lucky =
                    group.iter().rev().fold(0, |all, runner| all << 1 | finds_free(runner));
                while lucky != 0 {
                    let index = first + lucky.trailing_zeros() as usize;
                    hits.push(Hit::new(0, index, Self::slot(&runners[index], step)));
                    lucky &= lucky - 1;
                }
            }
        }
        for runner in runners {
            runner.probes += steps.len();
        }
    }

    /// Probing finds the last few slots slowly, so this works out when each runner reaches each.
    fn last_hits(&self, table: &[u16], runners: &[Runner], hits: &mut Vec<Hit>) {
        let free: Vec<_> = (0..table.len()).filter(|&slot| table[slot] == FREE).collect();
        for (index, runner) in runners.iter().enumerate() {
            hits.extend(self.hits_on(&free, index, runner));
        }
        hits.sort_unstable();
    }

    /// When a runner reaches each of these slots.
    fn hits_on(&self, slots: &[usize], index: usize, runner: &Runner) -> impl Iterator<Item = Hit> {
        let modulus = u64::from(M);
        // By Fermat, a number to the power of M - 2 is its inverse.
        let inverse = (0..=M.ilog2()).rev().fold(1, |power, bit| {
            power * power % modulus * if (M - 2) >> bit & 1 == 1 { runner.skip } else { 1 }
                % modulus
        });
        slots.iter().map(move |&slot| {
            let step = (slot as u64 + modulus - runner.offset) * inverse % modulus;
            Hit::new(self.arrival[step as usize] / runner.weight, index, slot)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walkover_ends_as_the_race_would() {
        const M: u32 = 4099;
        let (track, window) = (Track::<M>::new(), Track::<M>::WINDOW);
        let mut walkovers = 0;
        for pool in 0..500 {
            let member = |n: u64| Member {
                identity: mix(pool << 8 | n),
                weight: 1 + (pool % 2 * n) as u32,
                live: n != 1,
            };
            let members: Vec<_> = (0..3 + pool % 12).map(member).collect();
            let runners = || Track::<M>::runners(&members, |member| member.live, 3);
            let mut raced = track.fill(&members, window);
            let slots: Vec<_> = (0..raced.len()).filter(|&slot| raced[slot] == 1).collect();
            for &slot in &slots {
                raced[slot] = FREE;
            }

            let mut walked = raced.clone();
            if track.walkover(&mut walked, &runners(), &slots) {
                walkovers += 1;
                track.race(&mut raced, runners(), window);
            }
            assert_eq!(walked, raced);
        }
        assert!((50..450).contains(&walkovers), "{walkovers}");
    }
}
