//! Where the tables lie in the one map that holds them all.

use bytemuck::{Pod, Zeroable};

use crate::net::Protocol;

/// Whether replies come back through the balancer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    Direct,
    Nat,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Direct, Self::Nat];

    /// A slot is `1 << shift` words.
    #[inline(always)]
    pub(super) const fn shift(self) -> u32 {
        1 + self as u32
    }
}

pub(super) const REGION: u32 = 64;
pub(super) const BUCKET: u32 = 4;
/// The mean number of flows in a region at the table's limit. One region in 700 million then
/// gets more than it can hold.
const REGION_LOAD: u32 = 28;
/// The index of replies has this many lines for each region: two entries a slot. At the table's
/// limit, one line in five million is full.
const REPLY_BUCKETS: u32 = 8;

/// What a table must hold.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Needs {
    pub flows: u32,
    pub ipv6: bool,
}

/// One table: its size, and the first line of each of its arrays.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    pub(super) buckets: u32,
    pub(super) slots: u32,
    pub(super) tags: u32,
    /// Whole IPv6 addresses of clients, or zero if the table has no room for them.
    pub(super) clients: u32,
    pub(super) replies: u32,
    pub(super) reply_buckets: u32,
    /// The bits of an entry in the index of replies that name a slot.
    pub(super) slot_mask: u32,
    padding: u32,
}

impl Part {
    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        self.buckets * BUCKET
    }
}

/// A table for each kind and protocol, so that none can crowd out another.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Geometry {
    parts: [Part; 4],
    lines: u32,
    padding: u32,
}

impl Geometry {
    /// The position of a table among the four.
    #[inline(always)]
    pub const fn index(kind: Kind, protocol: Protocol) -> usize {
        kind as usize * 2 + protocol as usize
    }

    pub fn new(needs: &[Needs; 4]) -> Self {
        let mut geometry = Self::default();
        for kind in Kind::ALL {
            for protocol in Protocol::ALL {
                let index = Self::index(kind, protocol);
                geometry.parts[index] = geometry.append(kind, needs[index]);
            }
        }
        geometry
    }

    fn append(&mut self, kind: Kind, Needs { flows, ipv6 }: Needs) -> Part {
        let regions = flows.div_ceil(REGION_LOAD);
        let slots = regions * REGION;
        let reply_buckets = if kind == Kind::Nat { regions * REPLY_BUCKETS } else { 0 };
        let mut take = |words: u32| {
            let first = self.lines;
            // Arrays start on even lines, so that a bucket of two shares a page.
            self.lines += words.div_ceil(16) * 2;
            first
        };
        Part {
            buckets: slots / BUCKET,
            slots: take(slots << kind.shift()),
            tags: take(slots / 8),
            clients: if ipv6 { take(slots * 2) } else { 0 },
            replies: take(reply_buckets * 8),
            reply_buckets,
            slot_mask: (slots + 1).next_power_of_two() - 1,
            padding: 0,
        }
    }

    #[inline(always)]
    pub fn part(&self, kind: Kind, protocol: Protocol) -> &Part {
        &self.parts[crate::word::opaque(Self::index(kind, protocol)) % 4]
    }

    /// The size of the map, which cannot be empty.
    pub fn lines(&self) -> u32 {
        self.lines.max(1)
    }
}
