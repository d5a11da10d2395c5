//! What a slot holds.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::State;
use crate::{
    backend::Backend,
    hash::Secret,
    ids::{AddressId, BackendId},
    link::Hop,
    net::{Address, Family, Port, Ports, Protocol, Tuple},
    time::Tick,
};

/// What a flow's ids stand for.
pub trait Peers {
    fn backend(&self, id: BackendId) -> Option<&Backend>;
    fn address(&self, id: AddressId) -> Option<Address>;
}

/// A flow as its client addresses it.
#[derive(Clone, Copy, Debug, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(C)]
pub struct Key {
    pub client: Address,
    pub ports: Ports,
    pub vip: AddressId,
    pub protocol: Protocol,
    pub family: Family,
}

impl Key {
    #[inline(always)]
    pub const fn new(request: &Tuple, vip: AddressId) -> Self {
        let &Tuple { source: client, ports, protocol, family, .. } = request;
        Self { client, ports, vip, protocol, family }
    }

    /// The key under which the direct table keeps the client's backend for a whole service.
    #[inline(always)]
    pub const fn affinity(&self, service: u32) -> Self {
        Self { ports: Ports(service), vip: AddressId::NONE, ..*self }
    }

    pub fn is_affinity(&self) -> bool {
        self.vip == AddressId::NONE
    }

    /// The tuple of the client's packets.
    #[inline(always)]
    pub fn request(&self, peers: &impl Peers) -> Option<Tuple> {
        let &Self { client: source, ports, protocol, family, .. } = self;
        Some(Tuple {
            source,
            destination: peers.address(self.vip)?,
            ports,
            protocol,
            family,
            padding: 0,
        })
    }

    #[inline(always)]
    pub const fn place(&self, secret: &Secret) -> Place {
        let client = secret.fold(self.client, self.family);
        let word = (self.ports.0 as u64) << 32 | client as u32 as u64;
        Place { word, hash: secret.hash(word, client >> 32 << 16 | self.vip.0 as u64) }
    }
}

/// A key, reduced for searching.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// A slot's first word: the ports, and the client's IPv4 address or half a hash of its IPv6
    /// one. The other half goes into `hash`.
    pub word: u64,
    pub hash: u64,
}

impl Place {
    /// Never zero, which is the tag of a free slot.
    #[inline(always)]
    pub(super) const fn tag(self) -> u64 {
        (((self.hash & 0xffff) * 255) >> 16) + 1
    }
}

/// A slot's second word, from the lowest bit: VIP (16), state (4), family (1), backend (19) and
/// time of last use (24).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Meta(pub u64);

impl Meta {
    pub const FREE: Self = Self(0);
    const OWNER: u64 = 0xff_fff0_ffff;

    #[inline(always)]
    pub const fn new(key: &Key, backend: BackendId, state: State, used: Tick) -> Self {
        Self(key.vip.0 as u64 | (key.family as u64) << 20 | (backend.0 as u64) << 21)
            .with(state, used)
    }

    #[inline(always)]
    pub const fn with(self, state: State, used: Tick) -> Self {
        Self(self.0 & Self::OWNER | (state.0 as u64) << 16 | (used.bits() as u64) << 40)
    }

    #[inline(always)]
    pub const fn vip(self) -> AddressId {
        AddressId(self.0 as u16)
    }

    #[inline(always)]
    pub const fn state(self) -> State {
        State((self.0 >> 16) as u8 & 15)
    }

    #[inline(always)]
    pub const fn family(self) -> Family {
        if self.0 & 1 << 20 == 0 { Family::V4 } else { Family::V6 }
    }

    #[inline(always)]
    pub const fn backend(self) -> BackendId {
        BackendId((self.0 >> 21) as u32 & ((1 << BackendId::BITS) - 1))
    }

    #[inline(always)]
    pub const fn used(self) -> Tick {
        Tick::from_bits((self.0 >> 40) as u32)
    }

    /// Whether the two could be one flow at different times.
    #[inline(always)]
    pub(super) const fn same_owner(self, other: Self) -> bool {
        (self.0 ^ other.0) & Self::OWNER == 0
    }
}

/// A NAT slot's third word: the source that the backend sees, and a number for the handshake.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Translation(pub u64);

impl Translation {
    /// With no `source`, the backend sees the client's address.
    #[inline(always)]
    pub const fn new(source: AddressId, port: Port) -> Self {
        Self(source.0 as u64 | (port.0 as u64) << 16)
    }

    #[inline(always)]
    pub const fn source(self) -> AddressId {
        AddressId(self.0 as u16)
    }

    #[inline(always)]
    pub const fn port(self) -> Port {
        Port((self.0 >> 16) as u16)
    }

    /// While the flow is [`State::ANSWERED`], the sequence number of the backend's SYN. After
    /// that, a [`Stopwatch`](crate::gauge::Stopwatch).
    #[inline(always)]
    pub const fn mark(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub const fn marked(self, mark: u32) -> Self {
        Self(self.0 as u32 as u64 | (mark as u64) << 32)
    }

    /// The tuple of the flow's packets as the backend gets them.
    #[inline(always)]
    pub fn apply(self, key: &Key, backend: &Backend, peers: &impl Peers) -> Option<Tuple> {
        let source = match self.source() {
            AddressId::NONE => key.client,
            id => peers.address(id)?,
        };
        let port = if backend.port == Port::SAME { key.ports.destination() } else { backend.port };
        Some(Tuple {
            source,
            destination: backend.address,
            ports: Ports::new(self.port(), port),
            protocol: key.protocol,
            family: key.family,
            padding: 0,
        })
    }
}

/// A copy of a slot, and where it came from.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub meta: Meta,
    pub translation: Translation,
    /// A NAT slot's fourth word: the neighbour that the client's packets come from.
    pub hop: Hop,
    pub slot: u64,
}

impl Flow {
    /// A slot that lies past the end of the largest map.
    pub const NOWHERE: u64 = u32::MAX as u64;

    /// The tuple of a NAT flow's packets as the backend gets them.
    #[inline(always)]
    pub fn sent(&self, key: &Key, peers: &impl Peers) -> Option<Tuple> {
        self.translation.apply(key, peers.backend(self.meta.backend())?, peers)
    }
}
