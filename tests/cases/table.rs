//! The lookup table, beside classic Maglev.

use weir_lab::maglev::{Permutation, classic, evaluate, populate, race};

#[test]
fn the_baseline_reproduces_the_example_in_the_maglev_paper() {
    let [first, second, third] =
        [(3, 4), (0, 2), (3, 1)].map(|(offset, skip)| Permutation { offset, skip, weight: 1 });
    assert_eq!(populate(7, &[first, second, third]), [1, 0, 1, 0, 2, 2, 0]);
    assert_eq!(populate(7, &[first, third]), [0, 0, 0, 0, 1, 1, 1]);
}

#[test]
fn changes_move_fewer_slots_than_in_maglev_and_failures_move_none() {
    for (backends, share_error) in [(10, 1.02), (100, 1.2), (1000, 2.4)] {
        let [old, new] = [classic, race].map(|build| evaluate(build, backends, 12));
        assert!(
            new.one_removed < old.one_removed * 0.7 && new.tenth_removed < old.tenth_removed * 0.7,
            "{old:?} {new:?}"
        );
        assert!(
            new.one_fails + new.tenth_fail == 0.0 && new.another_fails < old.another_fails * 0.4,
            "{old:?} {new:?}"
        );
        assert!(new.worst_share_error <= share_error, "{new:?}");
    }
}
