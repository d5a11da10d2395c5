use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn pool(weights: &[(u32, bool)]) -> Vec<Member> {
    let member = |(host, &(weight, live)): (u8, _)| Member {
        identity: identity(Endpoint { address: [10, 0, 0, host].into(), port: None }),
        weight,
        live,
    };
    let mut members: Vec<_> = (1..).zip(weights).map(member).collect();
    members.sort_unstable();
    members[0].live = true;
    members
}

fn digest(table: &[u16]) -> u64 {
    table.iter().fold(0, |hash, &owner| mix(hash ^ u64::from(owner)).wrapping_add(1))
}

/// Balancers of different versions share traffic, so these never change.
#[test]
fn tables_are_the_same_in_every_version() {
    let weighted: Vec<_> = (1..=100).map(|n| (n * n, n % 7 != 0)).collect();
    assert_eq!(
        [&[(1, true); 3][..], &weighted].map(|weights| digest(&build(&pool(weights)))),
        [4_176_171_245_087_128_558, 16_285_158_026_213_236_813]
    );
    assert_eq!(digest(&ring::fill(&pool(&weighted))), 13_698_511_924_847_444_984);
    assert_eq!(identity("[2001:db8::1]:8080".parse().unwrap()), 4_458_631_810_565_804_938);
}

#[test]
fn extreme_pools_fill_the_table() {
    let many: Vec<_> =
        (0..16_384).map(|n| Member { identity: n << 40, weight: 1, live: n % 2 == 0 }).collect();
    for members in [pool(&[(1, true)]), pool(&[(65_535, false), (1, true), (65_535, false)]), many]
    {
        assert!(build(&members).iter().all(|&owner| members[usize::from(owner)].live));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn windows_give_what_sorting_every_probe_gives(weights in prop::collection::vec((1..1000_u32, any::<bool>()), 1..30)) {
        let even: Vec<_> = weights.iter().map(|&(_, live)| (weights[0].0, live)).collect();
        let track = Track::<251>::new();
        for members in [pool(&weights), pool(&even)] {
            let [windowed, sorted] = [Track::<251>::WINDOW, u64::MAX].map(|window| {
                let mut table = track.fill(&members, window);
                (track.lend(&mut table, &members, window), table)
            });
            prop_assert_eq!(windowed, sorted);
        }
    }

    #[test]
    fn a_table_made_from_its_kin_is_the_one_made_afresh(backends in prop::collection::vec((1..3_u32, any::<[bool; 2]>()), 1..20)) {
        let [before, after] = [0, 1].map(|when| pool(&backends.iter().map(|&(weight, live)| (weight, live[when])).collect::<Vec<_>>()));
        prop_assert!(Rendering::Race.render(&before).relend(&before, &after) == Rendering::Race.render(&after));
    }

    #[test]
    fn shares_follow_weights_and_live_backends_keep_their_slots(weights in prop::collection::vec((1..100_u32, any::<bool>()), 1..40)) {
        let members = pool(&weights);
        let whole = build(&members.iter().map(|member| Member { live: true, ..*member }).collect::<Vec<_>>());
        let table = build(&members);
        prop_assert!(whole.iter().zip(&table).all(|(old, new)| old == new || !members[usize::from(*old)].live));

        let total: u32 = members.iter().filter(|member| member.live).map(|member| member.weight).sum();
        for (position, member) in (0..).zip(&members) {
            let ideal = if member.live { f64::from(SLOTS) * f64::from(member.weight) / f64::from(total) } else { 0.0 };
            let owned = table.iter().filter(|&&owner| owner == position).count() as f64;
            prop_assert!((owned - ideal).abs() <= (ideal * 0.03).max(1.0) + 1.0, "{owned} for {ideal}");
        }
    }
}
