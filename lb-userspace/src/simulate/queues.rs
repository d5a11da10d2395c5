//! The model. Requests arrive at random, one to a connection. Each backend serves its own in
//! order, in exponentially distributed times whose mean at speed 1 is the unit of time.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    net::{Ipv4Addr, SocketAddr},
};

use fastrand::Rng;
use lb_common::{
    hash::{Seed, mix},
    net::{Protocol, Tuple},
    schedule::Scheduler,
};

use super::{
    balancer::{Balancer, Tables},
    scenario::{Backend, Clients, Scenario},
};

/// The rules take response times in microseconds. Only their ratios matter.
const MICROSECONDS_IN_UNIT: f64 = 10_000.0;

pub struct Request {
    pub backend: usize,
    pub arrival: f64,
    /// How long its backend worked on it.
    pub work: f64,
    /// That, and its wait.
    pub time: f64,
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Departure {
    /// The bits of a positive float, which sort as it does.
    at: u64,
    balancer: u16,
    backend: u16,
    microseconds: u32,
}

/// Tells `observe` of each request, in order of arrival. All schedulers get the same requests.
pub fn play(scenario: &Scenario, scheduler: Scheduler, mut observe: impl FnMut(Request)) {
    let members: Vec<_> = scenario.backends.iter().map(Backend::member).collect();
    let mut tables = Tables::new(scheduler, &members);
    if scenario.independent {
        tables.draws = 1;
    }
    let mut balancers: Vec<_> = (0..scenario.balancers).map(|_| Balancer::new(&tables)).collect();
    let period = |at: f64| (scenario.stale > 0.0).then(|| (at / scenario.stale).floor().to_bits());
    let (keys, rate) = (Keys::new(scenario), scenario.load * scenario.capacity());
    let mut traffic = Rng::with_seed(mix(scenario.seed));
    // A replay on another pool has the same clients, but must not have the same luck.
    let mut luck = Rng::with_seed(mix(!scenario.seed) ^ mix(members.len() as u64));

    let mut departures = BinaryHeap::<Reverse<Departure>>::new();
    let mut busy_until = vec![0.0_f64; members.len()];
    let mut now = 0.0_f64;
    for _ in 0..scenario.requests {
        now += exponential(&mut traffic) / rate;
        while departures.peek().is_some_and(|next| next.0.at <= now.to_bits())
            && let Some(Reverse(done)) = departures.pop()
        {
            let balancer = &mut balancers[usize::from(done.balancer)];
            balancer.period = period(f64::from_bits(done.at));
            balancer.close(done.backend.into(), done.microseconds);
        }

        let router = traffic.usize(..balancers.len());
        balancers[router].period = period(now);
        let backend = balancers[router]
            .open(keys.draw(&mut traffic), luck.u64(..))
            .expect("no backend has a limit");
        let work = exponential(&mut traffic) / scenario.backends[backend].speed;
        let end = busy_until[backend].max(now) + work;
        busy_until[backend] = end;
        departures.push(Reverse(Departure {
            at: end.to_bits(),
            balancer: router as u16,
            backend: backend as u16,
            microseconds: whole((end - now) * MICROSECONDS_IN_UNIT).clamp(1, u32::MAX.into())
                as u32,
        }));
        observe(Request { backend, arrival: now, work, time: end - now });
    }
}

#[expect(clippy::cast_sign_loss, reason = "times are not negative")]
fn whole(time: f64) -> u64 {
    time as u64
}

fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// Where connections come from.
struct Keys<'a> {
    scenario: &'a Scenario,
    /// For each client, its popularity and that of all before it.
    popularity: Vec<f64>,
}

impl<'a> Keys<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let sums = |Clients { count, zipf }| {
            (1..=count).scan(0.0, move |sum, rank| {
                *sum += f64::from(rank).powf(-zipf);
                Some(*sum)
            })
        };
        Self { scenario, popularity: scenario.clients.into_iter().flat_map(sums).collect() }
    }

    /// The hash of the next connection.
    fn draw(&self, random: &mut Rng) -> u64 {
        let address = match self.popularity.last() {
            Some(total) => {
                let point = random.f64() * total;
                let rank = self.popularity.partition_point(|&sum| sum < point);
                mix(mix(self.scenario.seed) ^ rank as u64) as u32
            }
            None => random.u32(..),
        };
        let client = SocketAddr::from((Ipv4Addr::from_bits(address), random.u16(1024..)));
        let tuple = Tuple::between(client, ([198, 51, 100, 1], 80).into(), Protocol::Tcp);
        self.scenario.hash.hash(Seed::new(self.scenario.hash_seed), &tuple)
    }
}
