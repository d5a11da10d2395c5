//! The rules that choose a backend for a new connection. The XDP program and the simulator both
//! run them.

use bytemuck::{NoUninit, Zeroable};

use crate::{
    hash::{mix, reduce},
    service::slot_of,
    word::{opaque, rounds},
};

#[derive(Clone, Copy, Debug, Default, Eq, Hash, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Scheduler {
    #[default]
    Maglev = 0,
    Ring = 1,
    RoundRobin = 2,
    Random = 3,
    LeastConnections = 4,
    LeastTime = 5,
    TwoChoices = 6,
    TwoChoicesByTime = 7,
    IdleFirst = 8,
}

impl Scheduler {
    pub const ALL: [Self; 9] = [
        Self::Maglev,
        Self::Ring,
        Self::RoundRobin,
        Self::Random,
        Self::LeastConnections,
        Self::LeastTime,
        Self::TwoChoices,
        Self::TwoChoicesByTime,
        Self::IdleFirst,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Maglev => "maglev",
            Self::Ring => "ring",
            Self::RoundRobin => "round-robin",
            Self::Random => "random",
            Self::LeastConnections => "least-connections",
            Self::LeastTime => "least-time",
            Self::TwoChoices => "two-choices",
            Self::TwoChoicesByTime => "two-choices by time",
            Self::IdleFirst => "idle-first",
        }
    }

    /// Whether the packet alone decides, so that every balancer makes the same choice.
    #[inline(always)]
    pub const fn is_hashed(self) -> bool {
        self as u8 <= Self::Ring as u8
    }

    /// Whether it needs each backend's connections counted.
    #[inline(always)]
    pub const fn counts(self) -> bool {
        self as u8 >= Self::LeastConnections as u8
    }

    #[inline(always)]
    pub const fn times(self) -> bool {
        matches!(self, Self::LeastTime | Self::TwoChoicesByTime)
    }
}

/// How busy a backend is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Connections, with the handshakes under way.
    pub active: u32,
    /// Not zero.
    pub weight: u32,
    /// Its smoothed response time in microseconds, or zero before the first.
    pub time: u32,
    /// It takes no connection beyond this many.
    pub limit: u32,
}

impl Load {
    /// The cost of a backend that is full.
    const FULL: u64 = u64::MAX >> 8;

    /// What one more connection would cost here: the lower the better.
    #[inline(always)]
    fn cost(self, timed: bool) -> u64 {
        // A backend that has not been timed gets one connection to show its speed, and no crowd.
        let known = timed && (self.time > 0 || self.active == 0);
        let time = if known { u64::from(self.time) + 1 } else { 1 << 24 };
        let work = ((u64::from(self.active) + 1) * time).min(1 << 47);
        if self.active < self.limit {
            ((work << 16) / u64::from(self.weight.max(1))).min(Self::FULL - 1)
        } else {
            Self::FULL
        }
    }

    /// Takes in a response time, as TCP smooths its round trips.
    #[inline(always)]
    pub const fn smooth(time: u32, sample: u32) -> u32 {
        if time == 0 { sample } else { ((time as u64 * 7 + sample as u64) / 8) as u32 }
    }
}

/// A service's live backends, by position, as a scheduler sees them.
pub trait Field {
    /// Not zero.
    fn size(&self) -> u32;
    /// What the scheduler's table has in this slot.
    fn owner(&self, slot: usize) -> Option<u32>;
    /// `round-robin`: takes the next slot of the cycle that its table starts with.
    fn next_turn(&self) -> Option<usize>;
    /// The sum of the weights up to and including this backend's.
    fn weight_through(&self, position: u32) -> Option<u64>;
    fn load(&self, position: u32) -> Option<Load>;

    /// How often a second candidate is drawn, until it differs from the first.
    #[inline(always)]
    fn draws(&self) -> usize {
        DRAWS
    }
}

pub const DRAWS: usize = 4;

/// Rules that compare backends look at this many, so that a large pool costs no more.
pub const SAMPLE: u32 = 64;

/// The position of the backend for a connection whose key has this `hash`. `luck` is random.
/// There is none if every backend in the sample is full.
#[inline(always)]
pub fn choose(scheduler: Scheduler, field: &impl Field, hash: u64, luck: u64) -> Option<u32> {
    let favourite = match scheduler {
        Scheduler::Maglev | Scheduler::Ring => field.owner(slot_of(hash)),
        Scheduler::RoundRobin => field.owner(field.next_turn()?),
        Scheduler::Random => by_weight(field, luck),
        Scheduler::TwoChoices | Scheduler::TwoChoicesByTime => {
            better_of_two(field, hash, scheduler.times())
        }
        Scheduler::IdleFirst => idle(field, luck).or_else(|| better_of_two(field, hash, false)),
        Scheduler::LeastConnections | Scheduler::LeastTime => None,
    };
    match favourite {
        Some(position) if field.load(position)?.cost(false) != Load::FULL => favourite,
        _ => least(field, luck, scheduler.times()),
    }
}

#[inline(always)]
fn by_weight(field: &impl Field, luck: u64) -> Option<u32> {
    let point = luck.checked_rem(field.weight_through(field.size() - 1)?)?;
    // A binary search, one bit of the position at a time.
    let mut before = 0;
    for round in rounds(15) {
        let probe = before + (1 << 14 >> round);
        if probe < field.size() {
            let passed = field.weight_through(probe - 1)?.wrapping_sub(point + 1) >> 63;
            before += (opaque(passed as usize) as u32) << (14 - round);
        }
    }
    Some(before)
}

/// Both candidates follow from the key, so a heavy client is spread over two backends and no more.
#[inline(always)]
fn better_of_two(field: &impl Field, hash: u64, timed: bool) -> Option<u32> {
    let first = field.owner(slot_of(hash))?;
    let (mut second, mut other) = (first, hash);
    for _ in rounds(field.draws()) {
        other = mix(other);
        second = field.owner(slot_of(other))?;
        if second != first {
            break;
        }
    }
    Some(if field.load(second)?.cost(timed) < field.load(first)?.cost(timed) {
        second
    } else {
        first
    })
}

/// The position that is `step` into a sample. It starts anywhere, which also breaks ties fairly.
#[inline(always)]
fn sampled(field: &impl Field, luck: u64, step: usize) -> Option<u32> {
    (reduce(luck, field.size()) + step as u32).checked_rem(field.size())
}

#[inline(always)]
fn idle(field: &impl Field, luck: u64) -> Option<u32> {
    for step in rounds(SAMPLE as usize) {
        let position = sampled(field, luck, step).filter(|_| (step as u32) < field.size())?;
        if field.load(position)?.active == 0 {
            return Some(position);
        }
    }
    None
}

#[inline(always)]
fn least(field: &impl Field, luck: u64, timed: bool) -> Option<u32> {
    // The lowest cost so far and its step, as one number. Mixing in the luck hides its bounds from
    // the verifier, which would otherwise follow each history of the loop apart.
    let mut hidden = !luck as usize;
    let reveal = |hidden: usize| opaque(hidden) as u64 ^ luck;
    for step in rounds(SAMPLE as usize) {
        if step as u32 >= field.size() {
            break;
        }
        let cost = field.load(sampled(field, luck, step)?)?.cost(timed);
        hidden = opaque((reveal(hidden).min(cost << 8 | step as u64) ^ luck) as usize);
    }
    sampled(field, luck, reveal(hidden) as usize & 0xff)
        .filter(|_| reveal(hidden) >> 8 != Load::FULL)
}
