//! Short forms of the long runs, and the oldest kernel.

use weir_lab::{flood, fuzz, guest, soak};

use crate::story::ROUTED;

#[test]
fn connections_live_through_random_changes() {
    for (seed, mode) in (1..).zip(ROUTED) {
        let report = soak::run(mode, soak::Options { connections: 500, events: 30, seed }).unwrap();
        assert!(report.exchanges >= 500 && report.connects > 0);
    }
}

#[test]
fn connections_live_and_are_made_during_a_syn_flood() {
    for mode in ROUTED {
        let report =
            flood::run(mode, flood::Options { rate: 200_000, seconds: 3, connections: 100 })
                .unwrap();
        assert!(
            report.connects > 0 && report.at_first_try * 100 >= report.connects * 99,
            "{report:?}"
        );
    }
}

#[test]
fn mutated_frames_are_handled_as_the_model_allows() {
    let report = fuzz::run(fuzz::Options { frames: 100_000, seed: 1 }).unwrap();
    assert!(
        [report.valid, report.forwarded, report.passed, report.dropped]
            .iter()
            .all(|&count| count > 10_000),
        "{report:?}"
    );
}

#[test]
fn linux_6_1_runs_every_feature_with_its_own_tunnels_vlans_and_bonds() {
    let console = guest::boot();
    assert!(console.contains("Linux 6.1.") && console.contains(guest::SUCCESS), "{console}");
}
