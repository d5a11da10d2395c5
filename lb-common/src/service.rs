//! From a packet's destination to its service, and from there to a backend.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    backend::Mode,
    directory::{Entry, Listed},
    flow::Kind,
    hash::{Seed, reduce},
    ids::{AddressId, BackendId, ServiceId},
    net::{Address, Family, Port, Protocol, Tuple},
    schedule::Scheduler,
    word::{opaque, rounds},
};

/// A run of entries in another map.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub first: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(C)]
pub struct Vip {
    pub id: AddressId,
    /// The bit of its family. A blank entry has none, so one test tells both.
    pub families: u8,
    /// Whether packets that no service claims go to the host.
    pub passes: bool,
    /// Which flow tables may hold its flows, by [`Vip::table`].
    pub tables: u32,
    /// Its listeners, in order.
    pub listeners: Span,
    /// A copy of each protocol's first listener, which is most often its only one.
    pub firsts: [Listener; 2],
}

impl Vip {
    #[inline(always)]
    pub const fn table(kind: Kind, protocol: Protocol) -> u32 {
        1 << (kind as u32 * 2 + protocol as u32)
    }

    #[inline(always)]
    pub const fn tracks(&self, kind: Kind, protocol: Protocol) -> bool {
        self.tables & Self::table(kind, protocol) != 0
    }

    /// The service that listens on this port.
    #[inline(always)]
    pub fn service<'a>(
        &self,
        protocol: Protocol,
        port: Port,
        listener: impl Fn(u32) -> Option<&'a Listener>,
    ) -> Option<ServiceId> {
        let point = Listener::point(protocol, port.number());
        let likely = &self.firsts[opaque(protocol as usize) % 2];
        if likely.service != ServiceId::NONE && likely.covers(point) {
            return Some(likely.service);
        }
        let Span { mut first, mut count } = self.listeners;
        // A binary search for the last that starts at or before it. A VIP has at most 2^17.
        for _ in rounds(17) {
            if count <= 1 {
                break;
            }
            let half = count / 2;
            let is_past = listener(first + half)?.first.wrapping_sub(point + 1).cast_signed() >> 31;
            first += half & opaque(is_past.cast_unsigned() as usize) as u32;
            count -= half;
        }
        listener(first).filter(|it| count > 0 && it.covers(point)).map(|it| it.service)
    }
}

impl Entry<Vip> {
    #[inline(always)]
    pub fn is(&self, address: Address, family: Family) -> bool {
        let is_same =
            if family == Family::V4 { self.key.0[0] == address.0[0] } else { self.key == address };
        is_same && self.value.families == family.bit()
    }
}

impl Listed for Vip {
    #[inline(always)]
    fn is_blank(&self) -> bool {
        self.id == AddressId::NONE
    }
}

/// A range of one protocol's ports on a VIP.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub struct Listener {
    pub first: u32,
    pub last: u32,
    pub service: ServiceId,
    pub padding: u32,
}

impl Listener {
    #[inline(always)]
    const fn covers(&self, point: u32) -> bool {
        self.first <= point && point <= self.last
    }

    /// Puts the ports of both protocols on one line.
    #[inline(always)]
    pub const fn point(protocol: Protocol, port: u16) -> u32 {
        (protocol as u32) << 16 | port as u32
    }
}

/// The part of a packet that chooses its backend.
#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
#[repr(u8)]
pub enum HashKey {
    #[default]
    Flow = 0,
    SourceIp = 1,
}

impl HashKey {
    #[inline(always)]
    pub const fn hash(self, seed: Seed, tuple: &Tuple) -> u64 {
        match self {
            Self::Flow => seed.tuple(tuple),
            Self::SourceIp => seed.address(tuple.source, tuple.family),
        }
    }
}

/// One family of a service. It does not change while its program runs.
#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(C)]
pub struct Service {
    /// The source addresses of `full-nat`.
    pub sources: Span,
    /// New connections a second from one client, or zero for any number.
    pub rate_limit: u32,
    /// Stands for the service in the keys of its clients' affinity, or zero if it has none.
    pub affinity: u32,
    pub mode: Mode,
    pub scheduler: Scheduler,
    pub hash: HashKey,
    pub tracked: bool,
    /// Whether it has `allow` or `deny` rules.
    pub filtered: bool,
    /// Whether its table alone chooses, with no scheduler or limit to ask.
    pub by_table: bool,
    /// Whether that is all there is to a new flow's first packet, in a direct mode.
    pub plain: bool,
    pub padding: u8,
}

/// A service's choice of backends, in one word so that it is switched at once.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Pool(pub u64);

impl Pool {
    /// No backend takes new flows.
    pub const EMPTY: Self = Self(0);

    pub fn new(table: Option<u32>, members: u32) -> Self {
        Self(u64::from(members) << 32 | table.map_or(0, |table| u64::from(table) + 1))
    }

    /// Its lookup table. If it has none, this lies past every real one.
    #[inline(always)]
    pub const fn table(self) -> u32 {
        (self.0 as u32).wrapping_sub(1)
    }

    /// Where the list starts that the table's slots point into.
    #[inline(always)]
    pub const fn members(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A live backend of a pool. Before a pool's first comes a [`Roll`].
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    pub backend: BackendId,
    pub max_connections: u32,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Roll {
    pub members: u32,
    /// How many slots of the pool's table are filled.
    pub slots: u32,
}

/// A member's weight, and the sum of the weights up to and including it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Weight(u64);

impl Weight {
    pub const HEAVIEST: u32 = (1 << 25) - 1;

    pub const fn new(own: u32, through: u64) -> Self {
        Self(through << 25 | own as u64)
    }

    #[inline(always)]
    pub const fn own(self) -> u32 {
        self.0 as u32 & Self::HEAVIEST
    }

    #[inline(always)]
    pub const fn through(self) -> u64 {
        self.0 >> 25
    }
}

/// The number of slots in a lookup table, a prime.
pub const SLOTS: u32 = 65_537;

/// For each slot, the position of its owner among the pool's members. Pools with the same
/// backends share one.
pub type LookupTable = [u16; SLOTS.next_multiple_of(4) as usize];

#[inline(always)]
pub const fn slot_of(hash: u64) -> usize {
    reduce(hash, SLOTS) as usize
}

/// A key in the trie of `allow` and `deny` rules, after its prefix length.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Subject {
    /// From [`ServiceId::index`].
    pub service: u32,
    pub client: [u32; 4],
}

impl Subject {
    #[inline(always)]
    pub const fn new(service: u32, Address([first, second]): Address) -> Self {
        let client = [first as u32, (first >> 32) as u32, second as u32, (second >> 32) as u32];
        Self { service, client }
    }

    /// The prefix length of a rule for a network of `bits` bits.
    #[inline(always)]
    pub const fn prefix(bits: u8) -> u32 {
        u32::BITS + bits as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_port_finds_its_own_listener_and_no_other() {
        let listeners: Vec<_> = (0..1000)
            .map(|n| Listener {
                first: n * 100,
                last: n * 100 + 9,
                service: ServiceId(n),
                padding: 0,
            })
            .collect();
        let vip = Vip { listeners: Span { first: 1, count: 998 }, ..Vip::default() };
        for protocol in Protocol::ALL {
            for port in 0..=u16::MAX {
                let point = Listener::point(protocol, port);
                let served = point % 100 < 10 && (1..999).contains(&(point / 100));
                let found = vip.service(protocol, Port::new(port), |n| listeners.get(n as usize));
                assert_eq!(found, served.then_some(ServiceId(point / 100)));
            }
        }
    }
}
