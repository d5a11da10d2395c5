//! The lookup table that maps a flow's hash to a backend.

mod race;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use lb_common::{
    hash::mix,
    net::{Address, Family},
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
