//! The schedulers' rules, over real tables.

use fastrand::Rng;
use lb_common::{
    hash::mix,
    schedule::{SAMPLE, Scheduler},
};

use super::assert_within_3_percent;
use crate::{
    simulate::balancer::{Balancer, Tables},
    table::{Member, Rendering},
};

fn members(weights: &[u32]) -> Vec<Member> {
    let mut identities: Vec<_> = (1..=weights.len() as u64).map(mix).collect();
    identities.sort_unstable();
    let member =
        |(identity, weight): (u64, &u32)| Member { identity, weight: weight * 100, live: true };
    identities.into_iter().zip(weights).map(member).collect()
}

/// Opens connections that stay open.
fn open(balancer: &mut Balancer, count: usize, seed: u64) -> Vec<usize> {
    let mut random = Rng::with_seed(seed);
    (0..count).map_while(|_| balancer.open(random.u64(..), random.u64(..))).collect()
}

fn choices(scheduler: Scheduler, weights: &[u32], count: usize) -> Vec<usize> {
    open(&mut Balancer::new(&Tables::new(scheduler, &members(weights))), count, 1)
}

fn tally(choices: &[usize], backends: usize) -> Vec<u32> {
    let mut counts = vec![0; backends];
    for &position in choices {
        counts[position] += 1;
    }
    counts
}

#[test]
fn round_robin_is_exact_over_each_cycle_and_smooth_within_it() {
    for (weights, longest_run) in
        [(&[5, 1, 1][..], 3), (&[3, 2, 1], 2), (&[1, 1, 1, 1, 8, 1, 1, 1, 1], 1)]
    {
        let cycle = weights.iter().sum::<u32>() as usize;
        let choices = choices(Scheduler::RoundRobin, weights, 3 * cycle);
        assert!(choices.windows(cycle).all(|window| tally(window, weights.len()) == weights));
        assert!(choices.chunk_by(usize::eq).all(|run| run.len() <= longest_run), "{choices:?}");
    }
}

#[test]
fn random_follows_the_weights() {
    let weights = [1, 4, 2, 8, 5];
    let counts = tally(&choices(Scheduler::Random, &weights, 400_000), weights.len());
    for (count, weight) in counts.into_iter().zip(weights) {
        assert_within_3_percent(count.into(), f64::from(weight) * 20_000.0);
    }
}

#[test]
fn least_connections_is_exact_up_to_a_sample() {
    for size in [1, 2, 7, SAMPLE] {
        let weights: Vec<_> = (0..size).map(|position| position % 5 + 1).collect();
        let cycle = weights.iter().sum::<u32>() as usize;
        let choices = choices(Scheduler::LeastConnections, &weights, 5 * cycle);
        assert!(choices.chunks(cycle).all(|chunk| tally(chunk, weights.len()) == weights));
    }
}

#[test]
fn least_time_gives_a_backend_three_times_as_slow_a_third_as_much() {
    let tables = Tables::new(Scheduler::LeastTime, &members(&[1, 1]));
    let mut balancer = Balancer::new(&tables);
    (balancer.change(0).time, balancer.change(1).time) = (10_000, 30_000);
    assert_eq!(tally(&open(&mut balancer, 400, 1), 2), [300, 100]);
}

#[test]
fn idle_first_gives_every_backend_one_before_any_gets_two() {
    assert_eq!(tally(&choices(Scheduler::IdleFirst, &[1; 50], 50), 50), [1; 50]);
}

#[test]
fn every_scheduler_skips_full_backends_and_refuses_when_all_are() {
    let limits = [3, 0, 20, 1];
    for scheduler in Scheduler::ALL {
        let tables = Tables::new(scheduler, &members(&[5, 5, 1, 5]));
        let mut balancer = Balancer::new(&tables);
        for (position, limit) in limits.into_iter().enumerate() {
            balancer.change(position).limit = limit;
        }
        assert_eq!(tally(&open(&mut balancer, 100, 1), 4), limits, "{scheduler:?}");
    }
}

#[test]
fn a_second_choice_levels_10_000_balls_in_100_bins() {
    for (scheduler, expected) in [(Scheduler::Random, 14..=48), (Scheduler::TwoChoices, 1..=3)] {
        let tables = Tables::new(scheduler, &members(&[1; 100]));
        for seed in 0..10 {
            let counts = tally(&open(&mut Balancer::new(&tables), 10_000, seed), 100);
            let excess = counts.into_iter().max().unwrap() - 100;
            assert!(expected.contains(&excess), "{scheduler:?}: {excess}");
        }
    }
}

#[test]
fn a_backend_that_joins_the_ring_takes_its_share_and_moves_nothing_else() {
    let members = members(&[1; 20]);
    let (before, after) =
        (Rendering::Ring.render(&members[..19]).slots, Rendering::Ring.render(&members).slots);
    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
    assert!(moved.iter().all(|(_, new)| **new == 19));
    assert!((0.04..0.06).contains(&(moved.len() as f64 / after.len() as f64)));
}
