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

use crate::config::Endpoint;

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
    static TRACK: LazyLock<race::Track<SLOTS>> = LazyLock::new(race::Track::new);
    TRACK.fill(members)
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

    /// For each slot, the position of its owner among the live members, as a
    /// [`Field`](lb_common::schedule::Field) counts them. A cycle has only as many slots as turns.
    pub fn render(self, members: &[Member]) -> Vec<u16> {
        let mut slots = match self {
            Self::Race => build(members),
            Self::Ring => ring::fill(members),
            Self::Cycle => cycle::fill(members),
        };
        let live_before: Vec<_> = members
            .iter()
            .scan(0, |count, member| {
                Some(std::mem::replace(count, *count + u16::from(member.live)))
            })
            .collect();
        for owner in &mut slots {
            *owner = live_before[usize::from(*owner)];
        }
        slots
    }

    /// How many slots [`Self::render`] gives.
    pub fn length(self, members: &[Member]) -> u32 {
        if self == Self::Cycle { cycle::turns(members).iter().sum() } else { SLOTS }
    }
}
