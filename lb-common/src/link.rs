//! The host's interfaces, and the neighbours on them.

use bytemuck::{Pod, Zeroable};

use crate::{ids::LinkId, net::Address};

/// Larger MTUs count as this.
pub const LARGEST_MTU: u16 = 16_384;

/// A MAC address, in the first six bytes of a word.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Mac(pub u64);

impl Mac {
    pub const fn octets(self) -> [u8; 6] {
        let [octets @ .., _, _] = self.0.to_le_bytes();
        octets
    }
}

impl From<[u8; 6]> for Mac {
    fn from(octets: [u8; 6]) -> Self {
        let mut word = [0; 8];
        word[..6].copy_from_slice(&octets);
        Self(u64::from_le_bytes(word))
    }
}

impl core::fmt::Display for Mac {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        let octets = self.octets();
        write!(f, "{:02x}", octets[0])?;
        octets[1..].iter().try_for_each(|octet| write!(f, ":{octet:02x}"))
    }
}

/// A neighbour and the link that it is on, in one word so that both change at once.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Hop(pub u64);

impl Hop {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn new(link: LinkId, mac: Mac) -> Self {
        Self((link.0 as u64) << 48 | mac.0)
    }

    #[inline(always)]
    pub const fn link(self) -> LinkId {
        LinkId((self.0 >> 48) as u16)
    }

    #[inline(always)]
    pub const fn mac(self) -> Mac {
        Mac(self.0 << 16 >> 16)
    }
}

/// How to send on an interface, or on one of its VLANs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    pub mac: Mac,
    /// The device that carries the frames, or zero if it is gone.
    pub ifindex: u32,
    /// Zero for untagged frames.
    pub vlan: u16,
    pub mtu: u16,
}

/// What the directory of arrivals holds for a key made by [`Arrival::key`].
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Arrival {
    pub link: LinkId,
    pub padding: [u16; 3],
}

impl Arrival {
    /// A frame is the host's if it came in on this device and VLAN, to this address.
    #[inline(always)]
    pub const fn key(ifindex: u32, vlan: u16, to: Mac) -> Address {
        Address([to.0 | (vlan as u64) << 48, ifindex as u64])
    }
}

impl crate::directory::Listed for Arrival {
    #[inline(always)]
    fn is_blank(&self) -> bool {
        self.link == LinkId::NONE
    }
}
