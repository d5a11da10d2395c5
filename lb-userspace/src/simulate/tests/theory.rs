//! The simulator against figures that are known from elsewhere.

use lb_common::schedule::Scheduler::{
    LeastConnections, LeastTime, Maglev, Random, Ring, TwoChoices,
};

use super::{assert_within_3_percent, scenario};
use crate::simulate::{
    schedulers::{measure, moved},
    subsets,
};

#[test]
fn random_and_hashed_dispatch_make_each_backend_an_mm1_queue() {
    for (scheduler, load, requests) in [(Random, 0.9, 12), (Maglev, 0.5, 1), (Maglev, 0.8, 4)] {
        let line = format!("--backends 10 --load {load} --requests {requests}000000");
        let quality = measure(&scenario(&line), scheduler);
        assert_within_3_percent(quality.mean, 1.0 / (1.0 - load));
        assert_within_3_percent(quality.p99, 4.605 / (1.0 - load));
    }
}

#[test]
fn two_choices_approach_the_supermarket_models_limit() {
    // In a small pool it pays that Weir's two candidates differ.
    for (pool, mean) in [("10 --independent", 3.11), ("10", 2.975), ("100", 2.66), ("1000", 2.614)]
    {
        let line = format!("--backends {pool} --load 0.9 --requests 3000000");
        assert_within_3_percent(measure(&scenario(&line), TwoChoices).mean, mean);
    }
}

#[test]
fn stale_counts_herd_least_connections_but_not_two_choices() {
    let stale = scenario("--backends 100 --load 0.9 --stale 10 --requests 2000000");
    assert_within_3_percent(measure(&stale, TwoChoices).mean, 5.1);
    assert_within_3_percent(measure(&stale, LeastConnections).mean, 44.8);
}

#[test]
fn balancers_that_see_only_their_own_connections_choose_worse() {
    let mean = |balancers| {
        let line = format!("--balancers {balancers} --requests 100000");
        measure(&scenario(&line), LeastConnections).mean
    };
    assert!(mean(8) > 1.5 * mean(1));
}

#[test]
fn a_slow_backend_swamps_a_hash_but_not_the_rules_that_look() {
    let slow = scenario("--speeds 1,1,1,0.1 --load 0.5 --requests 100000");
    let overloaded = [Maglev, LeastTime].map(|scheduler| measure(&slow, scheduler).overloaded);
    assert_eq!(overloaded, [true, false]);
}

#[test]
fn a_short_run_on_a_large_pool_is_not_taken_for_overload() {
    assert!(!measure(&scenario("--backends 4000 --requests 100000"), Random).overloaded);
}

#[test]
fn two_choices_spread_a_heavy_client() {
    let skewed = scenario("--hash source-ip --load 0.5 --requests 100000");
    let [one, two] = [Maglev, TwoChoices].map(|scheduler| measure(&skewed, scheduler).imbalance);
    assert!(one > 2.0 && two < 1.6, "{one} {two}");
}

#[test]
fn only_hashes_keep_flows_in_place_when_a_backend_leaves() {
    let pool = scenario("--backends 20");
    let [maglev, ring, random] = [Maglev, Ring, Random].map(|it| moved(&pool, it).unwrap());
    assert!(maglev < 0.005 && ring < 0.005, "{maglev} {ring}");
    assert_within_3_percent(random, 18.0 / 19.0);
}

#[test]
fn subsetting_rules_rank_as_published() {
    let [random, round_robin, deterministic, ringsteady, rocksteadier] =
        subsets::compare(20, 1).rules;
    let evenest = [&round_robin, &deterministic, &ringsteady, &rocksteadier, &random];
    assert!(evenest.is_sorted_by(|a, b| a.utilisation > b.utilisation), "{evenest:?}");
    let steadiest = [&random, &rocksteadier, &ringsteady, &round_robin, &deterministic];
    assert!(steadiest.is_sorted_by(|a, b| a.replaced < b.replaced), "{steadiest:?}");
}
