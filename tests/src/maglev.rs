//! Classic Maglev (Eisenbud and others, NSDI 2016), and how it compares with Weir's table.

use std::{net::Ipv4Addr, time::Instant};

use lb_common::{hash::mix, service::SLOTS};
use lb_userspace::{
    config::Endpoint,
    table::{self, Member},
};

/// A backend's preferences, and how many turns it gets.
#[derive(Clone, Copy, Debug)]
pub struct Permutation {
    pub offset: usize,
    pub skip: usize,
    pub weight: u32,
}

/// Backends take turns at claiming their best free slot. Returns each slot's owner.
pub fn populate(slots: usize, backends: &[Permutation]) -> Vec<usize> {
    let heaviest = backends.iter().map(|backend| backend.weight).max().expect("a backend");
    let (mut table, mut free) = (vec![usize::MAX; slots], slots);
    let mut turns: Vec<_> = backends.iter().map(|backend| (backend.offset, 0)).collect();
    loop {
        for (owner, (backend, (next, credit))) in backends.iter().zip(&mut turns).enumerate() {
            *credit += backend.weight;
            if *credit < heaviest {
                continue;
            }
            *credit -= heaviest;
            while table[*next] != usize::MAX {
                *next = (*next + backend.skip) % slots;
            }
            (table[*next], free) = (owner, free - 1);
            if free == 0 {
                return table;
            }
        }
    }
}

/// Gives the identity of each slot's owner.
pub type Builder = fn(&[Member]) -> Vec<u64>;

pub fn classic(members: &[Member]) -> Vec<u64> {
    let slots = u64::from(SLOTS);
    let live: Vec<_> = members.iter().filter(|member| member.live).collect();
    let permutation = |member: &&Member| Permutation {
        offset: (member.identity % slots) as usize,
        skip: (mix(member.identity) % (slots - 1) + 1) as usize,
        weight: member.weight,
    };
    populate(SLOTS as usize, &live.iter().map(permutation).collect::<Vec<_>>())
        .into_iter()
        .map(|owner| live[owner].identity)
        .collect()
}

pub fn race(members: &[Member]) -> Vec<u64> {
    table::build(members).into_iter().map(|owner| members[usize::from(owner)].identity).collect()
}

/// Means over many pools. All but the last two count slots that moved needlessly.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub one_removed: f64,
    pub tenth_removed: f64,
    pub one_heavier: f64,
    pub one_fails: f64,
    pub tenth_fail: f64,
    pub another_fails: f64,
    /// In per cent of the ideal share.
    pub worst_share_error: f64,
    pub build_milliseconds: f64,
}

pub fn evaluate(build: Builder, backends: usize, pools: u64) -> Figures {
    let mut sums = Figures::default();
    let mean = |count: usize| count as f64 / pools as f64;
    for seed in 0..pools {
        let mut random = fastrand::Rng::with_seed(seed);
        let first = random.u32(..1 << 31);
        let member = |n| Member {
            identity: table::identity(Endpoint {
                address: Ipv4Addr::from(first + n).into(),
                port: None,
            }),
            weight: 10,
            live: true,
        };
        // They are changed in the order of their addresses, which is no order of their identities.
        let members: Vec<_> = (0..backends as u32).map(member).collect();
        let table = |members: &[Member]| {
            let mut sorted = members.to_vec();
            sorted.sort_unstable();
            build(&sorted)
        };
        let failing = |count| {
            members
                .iter()
                .enumerate()
                .map(|(n, member)| Member { live: n >= count, ..*member })
                .collect::<Vec<_>>()
        };
        let needless = |before: &[u64], after: &[u64], changed: &[Member]| {
            let involved =
                |identity: &u64| changed.iter().any(|member| member.identity == *identity);
            mean(
                before
                    .iter()
                    .zip(after)
                    .filter(|(old, new)| old != new && !involved(old) && !involved(new))
                    .count(),
            )
        };

        let began = Instant::now();
        let whole = table(&members);
        sums.build_milliseconds += began.elapsed().as_secs_f64() * 1e3 / pools as f64;
        let (one, tenth) = (&members[..1], &members[..backends / 10]);
        sums.one_removed += needless(&whole, &table(&members[1..]), one);
        sums.tenth_removed += needless(&whole, &table(&members[tenth.len()..]), tenth);
        sums.one_heavier += needless(
            &whole,
            &table(&[&[Member { weight: 11, ..members[0] }], &members[1..]].concat()),
            one,
        );
        sums.one_fails += needless(&whole, &table(&failing(1)), one);
        let weakened = table(&failing(tenth.len()));
        sums.tenth_fail += needless(&whole, &weakened, tenth);
        sums.another_fails +=
            needless(&weakened, &table(&failing(tenth.len() + 1)), &members[..=tenth.len()]);

        let mut owners = whole;
        owners.sort_unstable();
        let ideal = f64::from(SLOTS) / backends as f64;
        let worst = owners
            .chunk_by(u64::eq)
            .map(|share| (share.len() as f64 / ideal - 1.0).abs())
            .fold(0.0, f64::max);
        sums.worst_share_error += worst * 100.0 / pools as f64;
    }
    sums
}
