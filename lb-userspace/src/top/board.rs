//! From one status after another to rates and their history.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    time::Instant,
};

use crate::control::status::{Backend, Service, Status};

/// How many updates a row's graph remembers.
pub const TREND: usize = 24;
/// Enough for the graphs of the totals to fill a wide terminal.
const HISTORY: usize = 120;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Measure {
    Connections,
    Packets,
    Bits,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Connections, Self::Packets, Self::Bits];

    fn count(self, backend: &Backend) -> u64 {
        match self {
            Self::Connections => backend.connections,
            Self::Packets => backend.packets,
            Self::Bits => backend.bytes.saturating_mul(8),
        }
    }
}

/// The latest rates of one thing, newest first. It is empty until two statuses have had it.
#[derive(Default)]
pub struct History(pub VecDeque<f32>);

impl History {
    pub fn now(&self) -> Option<f32> {
        self.0.front().copied()
    }

    fn push(&mut self, rate: f32, length: usize) {
        self.0.truncate(length - 1);
        self.0.push_front(rate);
    }
}

#[derive(Default)]
pub struct Traffic([History; Measure::ALL.len()]);

impl Traffic {
    pub fn of(&self, measure: Measure) -> &History {
        &self.0[measure as usize]
    }

    fn push(&mut self, rate: impl Fn(Measure) -> f32, length: usize) {
        for (history, measure) in self.0.iter_mut().zip(Measure::ALL) {
            history.push(rate(measure), length);
        }
    }
}

fn sum<'a>(parts: impl Iterator<Item = &'a Traffic>, measure: Measure) -> f32 {
    parts.filter_map(|part| part.of(measure).now()).fold(0.0, |sum, rate| sum + rate)
}

/// A counter that has fallen began again at zero.
fn rate(before: u64, now: u64, seconds: f32) -> f32 {
    now.checked_sub(before).unwrap_or(now) as f32 / seconds
}

/// A service's traffic, and its backends' in their order.
struct Pool {
    whole: Traffic,
    backends: Vec<Traffic>,
}

impl Pool {
    fn new(service: &Service) -> Self {
        let backends = service.backends.iter().map(|_| Traffic::default()).collect();
        Self { whole: Traffic::default(), backends }
    }

    fn advance(mut self, old: &Service, new: &Service, seconds: f32) -> Self {
        let known = old.backends.iter().zip(self.backends);
        let mut known: HashMap<_, _> = known.map(|it| (it.0.endpoint(), it)).collect();
        let advance = |now: &Backend| {
            let (before, mut traffic) = known.remove(&now.endpoint())?;
            traffic.push(|it| rate(it.count(before), it.count(now), seconds), TREND);
            Some(traffic)
        };
        self.backends = new.backends.iter().map(advance).map(Option::unwrap_or_default).collect();
        self.whole.push(|measure| sum(self.backends.iter(), measure), TREND);
        self
    }
}

/// A service or one of its backends, by its place in the present status.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Row {
    pub service: usize,
    pub backend: Option<usize>,
}

pub struct Board {
    pub status: Status,
    pub taken: Instant,
    /// Why there is no newer status, if one is due.
    pub outage: Option<String>,
    pub total: Traffic,
    pub drops: History,
    pub drops_by_reason: BTreeMap<String, f32>,
    pools: Vec<Pool>,
}

impl Board {
    pub fn new(status: Status, taken: Instant) -> Self {
        Self {
            pools: status.services.iter().map(Pool::new).collect(),
            status,
            taken,
            outage: None,
            total: Traffic::default(),
            drops: History::default(),
            drops_by_reason: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, status: Status, taken: Instant) {
        let seconds = (taken - mem::replace(&mut self.taken, taken)).as_secs_f32();
        let old = mem::replace(&mut self.status, status);
        let known = old.services.iter().zip(mem::take(&mut self.pools));
        let mut known: HashMap<_, _> = known.map(|it| (&it.0.name, it)).collect();
        let advance = |new: &Service| match known.remove(&new.name) {
            Some((old, pool)) => pool.advance(old, new, seconds),
            None => Pool::new(new),
        };
        self.pools = self.status.services.iter().map(advance).collect();
        self.total.push(|measure| sum(self.pools.iter().map(|it| &it.whole), measure), HISTORY);

        let drops = self.status.drops.iter().filter_map(|(reason, &now)| {
            Some((reason.clone(), rate(*old.drops.get(reason)?, now, seconds)))
        });
        self.drops_by_reason = drops.collect();
        self.drops.push(self.drops_by_reason.values().sum(), HISTORY);
        self.outage = None;
    }

    pub fn service(&self, row: Row) -> &Service {
        &self.status.services[row.service]
    }

    pub fn backend(&self, row: Row) -> Option<&Backend> {
        row.backend.map(|index| &self.service(row).backends[index])
    }

    /// The backends that a row stands for.
    pub fn members(&self, row: Row) -> &[Backend] {
        self.backend(row).map_or(&self.service(row).backends, std::slice::from_ref)
    }

    pub fn active(&self, row: Row) -> u64 {
        self.members(row).iter().map(|backend| backend.active).sum()
    }

    pub fn traffic(&self, row: Row) -> &Traffic {
        let pool = &self.pools[row.service];
        row.backend.map_or(&pool.whole, |index| &pool.backends[index])
    }

    /// A backend's part of its service's traffic, or a service's part of all.
    pub fn share(&self, row: Row, measure: Measure) -> Option<f32> {
        let whole = row.backend.map_or(&self.total, |_| &self.pools[row.service].whole);
        let whole = whole.of(measure).now().filter(|&rate| rate > 0.0)?;
        Some(self.traffic(row).of(measure).now()? / whole)
    }
}
