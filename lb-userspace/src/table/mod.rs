//! The lookup tables that map a flow's hash, or its turn, to a backend.

mod cycle;
mod race;
mod ring;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use lb_common::{
    hash::mix,
    net::{Address, Family},
    schedule::Scheduler,
    service::SLOTS,
};

pub use race::Loan;
use race::Track;

use crate::config::Endpoint;

static TRACK: LazyLock<Track<SLOTS>> = LazyLock::new(Track::new);
const WINDOW: u64 = Track::<SLOTS>::WINDOW;

/// A backend, as far as the table is concerned.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Member {
    /// From [`identity`].
    pub identity: u64,
    /// Not zero.
    pub weight: u32,
    /// Whether it takes new flows. The others' slots are lent out, and nothing else moves.
    pub live: bool,
}

/// The same on every balancer and in every version.
pub fn identity(endpoint: Endpoint) -> u64 {
    let Address([first, second]) = endpoint.address.into();
    let rest = u64::from(endpoint.port.unwrap_or(0)) << 8 | Family::of(endpoint.address) as u64;
    mix(mix(mix(first ^ 0x5765_6972) ^ second) ^ rest)
}

/// For each slot, the position of its owner in `members`, which are sorted by identity. At least
/// one must be live.
pub fn build(members: &[Member]) -> Vec<u16> {
    let mut table = TRACK.fill(members, WINDOW);
    TRACK.lend(&mut table, members, WINDOW);
    table
}

/// A table as the data plane reads it, with what it takes to make its kin from it.
#[derive(Debug, Eq, PartialEq)]
pub struct Rendered {
    /// For each slot, the position of its owner among the live members, as a
    /// [`Field`](lb_common::schedule::Field) counts them. A cycle has only as many slots as turns.
    pub slots: Vec<u16>,
    pub loans: Vec<Loan>,
}

impl Rendered {
    fn new(mut slots: Vec<u16>, loans: Vec<Loan>, members: &[Member]) -> Self {
        let live_before: Vec<_> = members
            .iter()
            .scan(0, |count, member| {
                Some(std::mem::replace(count, *count + u16::from(member.live)))
            })
            .collect();
        for owner in &mut slots {
            *owner = live_before[usize::from(*owner)];
        }
        Self { slots, loans }
    }

    /// Turns the race of `before` into that of its [kin](are_kin), which spares the larger of two races.
    pub fn relend(self, before: &[Member], members: &[Member]) -> Self {
        let positions: Vec<u16> =
            (0..).zip(before).filter(|(_, it)| it.live).map(|(at, _)| at).collect();
        let mut table = self.slots;
        for owner in &mut table {
            *owner = positions[usize::from(*owner)];
        }
        for Loan { slot, owner } in self.loans {
            table[slot as usize] = owner;
        }
        Self::lent(table, members)
    }

    fn lent(mut table: Vec<u16>, members: &[Member]) -> Self {
        let loans = TRACK.lend(&mut table, members, WINDOW);
        Self::new(table, loans, members)
    }
}

/// Whether they differ only in who is live.
pub fn are_kin(ours: &[Member], theirs: &[Member]) -> bool {
    let entry = |member: &Member| (member.identity, member.weight);
    ours.iter().map(entry).eq(theirs.iter().map(entry))
}

/// The kinds of table. Schedulers of one kind share them.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Rendering {
    #[default]
    Race,
    Ring,
    Cycle,
}

impl Rendering {
    /// `None` for the schedulers that use no table.
    pub const fn of(scheduler: Scheduler) -> Option<Self> {
        match scheduler {
            Scheduler::Ring => Some(Self::Ring),
            Scheduler::RoundRobin => Some(Self::Cycle),
            Scheduler::Random | Scheduler::LeastConnections | Scheduler::LeastTime => None,
            Scheduler::Maglev
            | Scheduler::TwoChoices
            | Scheduler::TwoChoicesByTime
            | Scheduler::IdleFirst => Some(Self::Race),
        }
    }

    pub fn render(self, members: &[Member]) -> Rendered {
        match self {
            Self::Race => Rendered::lent(TRACK.fill(members, WINDOW), members),
            Self::Ring => Rendered::new(ring::fill(members), Vec::new(), members),
            Self::Cycle => Rendered::new(cycle::fill(members), Vec::new(), members),
        }
    }

    /// How many slots [`Self::render`] gives.
    pub fn length(self, members: &[Member]) -> u32 {
        if self == Self::Cycle { cycle::turns(members).iter().sum() } else { SLOTS }
    }
}
