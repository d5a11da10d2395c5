//! What `weir capture` asks of the data plane, and what it gets back.

use bytemuck::{Pod, Zeroable};

use crate::{
    backend::Backend,
    flow::{Key, Kind},
    ids::{BackendId, ServiceId},
    net::{Address, Port},
};

/// A choice of flows. A field that is zero matches any.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Filter {
    pub client: Address,
    pub client_mask: Address,
    pub backend: Address,
    pub service: ServiceId,
    pub client_port: Port,
    pub backend_port: Port,
    /// A bit for each [`Family`](crate::net::Family) of clients that is left out.
    pub other_families: u64,
}

impl Filter {
    #[inline(always)]
    pub fn matches(&self, key: &Key, service: ServiceId, backend: &Backend) -> bool {
        let ([first, second], [first_mask, second_mask]) = (key.client.0, self.client_mask.0);
        let has_own_port = backend.mode.kind() == Kind::Nat && backend.port != Port::SAME;
        let port = if has_own_port { backend.port } else { key.ports.destination() };
        self.other_families & u64::from(key.family.bit()) == 0
            && Address([first & first_mask, second & second_mask]) == self.client
            && (self.client_port == Port::SAME || self.client_port == key.ports.source())
            && (self.service == ServiceId::NONE || self.service == service)
            && (self.backend == Address::default() || self.backend == backend.address)
            && (self.backend_port == Port::SAME || self.backend_port == port)
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    /// The [`Tick`](crate::time::Tick) at which the daemon last vouched for a reader.
    pub renewed: u64,
    /// How many reports have found no room.
    pub missed: u64,
    pub filter: Filter,
    /// How many bytes of each frame to keep. It is less than [`Tap::ROOM`].
    pub length: u32,
    /// Not zero to keep only what is dropped.
    pub drops_only: u32,
}

impl Tap {
    pub const ROOM: usize = 1 << 14;
}

/// One of a packet's two looks: as it came, or as it left.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Look {
    pub ifindex: u32,
    /// Zero if nothing left.
    pub length: u32,
    pub kept: u32,
}

/// What became of a packet. The bytes of its two looks follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    /// The monotonic clock, in nanoseconds.
    pub time: u64,
    pub before: Look,
    pub after: Look,
    pub service: ServiceId,
    pub backend: BackendId,
    /// Not zero if it came from the backend.
    pub is_reply: u32,
    /// A position in [`Reason::ALL`](crate::counters::Reason::ALL), or past them if it was not dropped.
    pub reason: u32,
}
