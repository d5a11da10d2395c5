//! Each scheduler's rule, with real connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    net::SocketAddr,
};

use weir_lab::{
    Family, Lab, Mode, Setup, Value,
    client::{Connection, assert_alive},
    eventually, json,
    process::on_both_cpus,
};

const KINDS: [Mode; 2] = [Mode::Dsr, Mode::FullNat];

fn start(mode: Mode, scheduler: &str, weights: [u16; 3]) -> Lab {
    Setup::new(mode, Family::V4).start_with(|lab| {
        lab.weir.set("scheduler", scheduler);
        lab.weir.set(
            "backends",
            lab.backends
                .iter()
                .zip(weights)
                .map(|(it, weight)| json!({"address": it.address, "weight": weight}))
                .collect::<Value>(),
        );
    })
}

fn tally(connections: &[Connection]) -> [usize; 3] {
    ["A", "B", "C"].map(|name| connections.iter().filter(|it| it.greeting.backend == name).count())
}

/// A veth hands a packet to XDP on the CPU that sent it.
fn hold_from_both_cpus(lab: &Lab, count: usize) -> Vec<Connection> {
    on_both_cpus(|_| lab.client.hold(lab.vip(), count / 2)).into_iter().flatten().collect()
}

#[track_caller]
fn assert_near(counts: [usize; 3], expected: [usize; 3], slack: usize) {
    assert!(
        counts.iter().zip(expected).all(|(count, expected)| count.abs_diff(expected) <= slack),
        "{counts:?} for {expected:?}"
    );
}

/// Closes a backend's connections, and waits until Weir has seen that.
fn free(lab: &Lab, held: &mut Vec<Connection>, name: &str) {
    held.extract_if(.., |it| it.greeting.backend == name).for_each(|it| it.finish().unwrap());
    eventually("they have ended", || {
        lab.weir.backend("web", lab.backend(name).address)["active"] == 0
    });
}

#[test]
fn round_robin_is_smooth_and_exact_in_every_mode_and_on_both_cpus() {
    for mode in Mode::ALL {
        let lab = start(mode, "round-robin", [1, 2, 3]);
        let held = lab.client.hold(lab.vip(), 12);
        assert!(
            held.windows(6).all(|cycle| tally(cycle) == [1, 2, 3])
                && held.windows(3).all(|run| !tally(run).contains(&3))
        );
        assert_eq!(tally(&hold_from_both_cpus(&lab, 300)), [50, 100, 150]);
        assert_alive(&held);
    }
}

#[test]
fn ring_and_random_follow_the_weights_and_only_the_ring_repeats_itself() {
    for (scheduler, mode) in [
        ("ring", Mode::Dsr),
        ("ring", Mode::Nat),
        ("random", Mode::Ipip),
        ("random", Mode::FullNat),
    ] {
        let lab = start(mode, scheduler, [1, 2, 3]);
        assert_near(tally(&hold_from_both_cpus(&lab, 1200)), [200, 400, 600], 110);
        let again = |_| {
            let connection =
                lab.client.connect_from(SocketAddr::new(lab.client_address(2), 5000), lab.vip());
            let backend = connection.greeting.backend.clone();
            connection.abort();
            backend
        };
        assert_eq!((0..40).map(again).collect::<BTreeSet<_>>().len() == 1, scheduler == "ring");
    }
}

#[test]
fn least_connections_levels_by_weight_and_refills_a_backend_that_empties() {
    for mode in Mode::ALL {
        let lab = start(mode, "least-connections", [1, 2, 3]);
        let mut held = hold_from_both_cpus(&lab, 120);
        assert_near(tally(&held), [20, 40, 60], 2);
        free(&lab, &mut held, "B");
        assert_eq!(tally(&lab.client.hold(lab.vip(), 30)), [0, 30, 0]);
    }
}

#[test]
fn two_choices_keeps_level_and_spreads_one_client_over_two_backends() {
    for mode in KINDS {
        let mut lab = start(mode, "two-choices", [1, 1, 1]);
        assert_near(tally(&hold_from_both_cpus(&lab, 900)), [300; 3], 8);
        eventually("they have ended", || lab.weir.total("active") == 0);
        lab.weir.edit(|config| config["services"][0]["hash"] = json!("source-ip"));
        let mut counts = tally(&hold_from_both_cpus(&lab, 100));
        counts.sort_unstable();
        assert_near(counts, [0, 50, 50], 3);
    }
}

#[test]
fn idle_first_gives_each_connection_to_a_backend_with_none() {
    for mode in KINDS {
        let lab = start(mode, "idle-first", [1, 1, 100]);
        let mut held = lab.client.hold(lab.vip(), 3);
        assert_eq!(tally(&held), [1; 3]);
        held.extend(hold_from_both_cpus(&lab, 40));
        assert!(tally(&held)[2] > 35);
        for name in ["A", "B", "A"] {
            free(&lab, &mut held, name);
            held.push(lab.client.connect(lab.vip()));
            assert_eq!(held.last().unwrap().greeting.backend, name);
        }
    }
}

#[test]
fn schedulers_that_time_backends_avoid_a_slow_one() {
    for (mode, by_two) in
        [Mode::Dsr, Mode::Nat].into_iter().flat_map(|mode| [(mode, false), (mode, true)])
    {
        let mut lab = start(mode, if by_two { "two-choices" } else { "least-time" }, [1; 3]);
        lab.backends[0].set_delay(500);
        lab.weir.edit(|config| config["services"][0]["compare"] = json!(by_two.then_some("time")));
        eventually("A is known to be slow", || {
            lab.client.get(lab.vip()).unwrap();
            lab.weir.backend("web", lab.backends[0].address)["response_microseconds"].as_u64()
                > Some(200_000)
        });
        let answers =
            on_both_cpus(|_| (0..50).filter(|_| lab.client.get(lab.vip()).unwrap() == "A").count());
        assert!(answers[0] + answers[1] <= 5, "{answers:?}");
    }
}

#[test]
fn affinity_keeps_a_client_with_one_backend_and_after_a_drain_with_one_other() {
    for (setup, scheduler) in
        Setup::all().zip(["maglev", "round-robin", "least-connections"].into_iter().cycle())
    {
        let mut lab = setup.start_with(|lab| {
            lab.use_backends("AB");
            lab.weir.set("scheduler", scheduler);
            lab.weir.set("affinity", "10m");
        });
        let first = lab.answering(30);
        lab.use_backends("ABC");
        lab.weir.edit(|config| {
            (config["limits"]["flows"], config["services"][0]["name"]) =
                (json!(9000), json!("www"));
        });
        assert_eq!((first.len(), lab.answering(30)), (1, first.clone()));
        assert_eq!(
            (0..20).map(|_| lab.client.udp(None, lab.vip()).ask()).collect::<BTreeSet<_>>().len(),
            1
        );

        lab.weir.run(&format!("drain www {}", lab.backend(&first).address));
        let second = lab.answering(30);
        lab.weir.run(&format!("enable www {}", lab.backend(&first).address));
        assert!(second.len() == 1 && second != first && lab.answering(30) == second);
    }
}

#[test]
fn affinity_lasts_while_the_client_speaks_and_ends_when_it_has_been_idle() {
    let mut lab = start(Mode::Dsr, "round-robin", [1; 3]);
    lab.weir.edit(|config| config["services"][0]["affinity"] = json!("3s"));
    let held = lab.client.hold(lab.vip(), 1);
    for _ in 0..25 {
        weir_lab::wait::pause(std::time::Duration::from_millis(200));
        assert_alive(&held);
    }
    assert_eq!(lab.answering(3), held[0].greeting.backend);
    weir_lab::wait::pause(std::time::Duration::from_secs(5));
    assert_ne!(lab.answering(3), held[0].greeting.backend);
}

#[test]
fn a_full_backend_is_passed_over_and_a_full_pool_refuses() {
    for (mode, scheduler) in [(Mode::Dsr, "maglev"), (Mode::Nat, "round-robin")] {
        let mut lab = start(mode, scheduler, [1; 3]);
        lab.weir.edit(|config| {
            (0..3).for_each(|index| {
                config["services"][0]["backends"][index]["max_connections"] =
                    json!(5 * (index + 1));
            });
        });
        let mut held = lab.client.hold(lab.vip(), 30);
        assert_eq!(tally(&held), [5, 10, 15]);
        assert_eq!(
            lab.client.try_connect(None, lab.vip()).err().map(|error| error.kind()),
            Some(ErrorKind::ConnectionRefused)
        );
        free(&lab, &mut held, "A");
        assert_eq!(tally(&lab.client.hold(lab.vip(), 5)), [5, 0, 0]);
    }
}

#[test]
fn a_backend_that_returns_starts_slowly() {
    let mut lab = start(Mode::Dsr, "round-robin", [1; 3]);
    let weight = |lab: &Lab, index: usize| {
        lab.weir.backend("web", lab.backends[index].address)["weight"].as_f64().unwrap()
    };
    lab.weir.edit(|config| config["services"][0]["slow_start"] = json!("5s"));
    eventually("all are at full weight", || (0..3).all(|index| weight(&lab, index) >= 1.0));
    lab.set_health("A", "down");
    lab.set_health("A", "up");
    let spread: BTreeMap<_, _> = lab.client.spread(lab.vip(), 100);
    assert!(weight(&lab, 0) < 1.0 && spread.get("A").is_none_or(|&count| count < 30), "{spread:?}");
    eventually("A is at full weight", || weight(&lab, 0) >= 1.0);
}

#[test]
fn only_the_subset_is_served_and_probed() {
    let lab = Setup { backends: 6, ..Setup::new(Mode::FullNat, Family::V4) }.start_with(|lab| {
        lab.weir.set(
            "backends",
            lab.backends
                .iter()
                .enumerate()
                .map(|(index, it)| json!({"address": it.address, "index": index}))
                .collect::<Value>(),
        );
        lab.weir.set("subset", json!({"algorithm": "ringsteady", "size": 3, "index": 0}));
    });
    assert_eq!(lab.answering(90), "ACE");
    assert!(!lab.balancer().ip("neigh show").contains("10.0.0.12 "));
}
