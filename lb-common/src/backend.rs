//! All that forwarding needs to know of a backend, in one cache line.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    flow::Kind,
    ids::{AddressId, ServiceId},
    link::Hop,
    net::{Address, Family, Port},
    time::Ticks,
};

#[derive(Clone, Copy, Debug, Default, Eq, Hash, NoUninit, Ord, PartialEq, PartialOrd, Zeroable)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
#[repr(u8)]
pub enum Mode {
    #[default]
    Dsr = 0,
    Ipip = 1,
    Gue = 2,
    Nat = 3,
    FullNat = 4,
}

impl Mode {
    pub const ALL: [Self; 5] = [Self::Dsr, Self::Nat, Self::FullNat, Self::Ipip, Self::Gue];

    #[inline(always)]
    pub const fn kind(self) -> Kind {
        if self as u8 >= Self::Nat as u8 { Kind::Nat } else { Kind::Direct }
    }

    /// The mode's name in config files.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Dsr => "dsr",
            Self::Ipip => "ipip",
            Self::Gue => "gue",
            Self::Nat => "nat",
            Self::FullNat => "full-nat",
        }
    }
}

/// Which packets a backend gets. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, Ord, PartialEq, PartialOrd, Zeroable)]
#[repr(u8)]
pub enum Takes {
    #[default]
    Nothing = 0,
    /// The flows that it already has.
    Existing = 1,
    New = 2,
}

/// Which packets of a backend's flows may skip its service's rules. None may, if it takes nothing.
#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Shortcut {
    #[default]
    Never = 0,
    /// Those that leave their flow as it is.
    Unchanging = 1,
    /// Also those that renew or end it.
    Always = 2,
}

/// What the data plane measures of a backend, in its [`Gauge`](crate::gauge::Gauge).
#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(u8)]
pub enum Watch {
    #[default]
    Nothing = 0,
    Connections = 1,
    /// Connections too.
    ResponseTime = 2,
}

#[derive(Clone, Copy, Debug, Default, Eq, NoUninit, PartialEq, Zeroable)]
#[repr(C)]
pub struct Backend {
    pub address: Address,
    /// The source of a tunnel's outer header.
    pub source: Address,
    pub hop: Hop,
    /// How long one of its flows may be silent.
    pub idle: Ticks,
    pub service: ServiceId,
    /// In the NAT modes its own port, and in `gue` that of its listener.
    pub port: Port,
    /// The source address of `full-nat` where the service names none.
    pub source_id: AddressId,
    pub mode: Mode,
    pub family: Family,
    pub takes: Takes,
    pub shortcut: Shortcut,
    /// The largest IP packet that its path carries. The data plane lowers it when a router
    /// complains of a tunnel packet.
    pub mtu: u16,
    pub watch: Watch,
    pub padding: u8,
    /// How long a client stays with it after going idle.
    pub affinity: Ticks,
}

/// A coarse set of the NAT backends' addresses, which spares other traffic a search of the flows.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Repliers(pub u64);

impl Repliers {
    pub const WORDS: u32 = 4096;

    /// Which word stands for `address`, and which bit of it.
    #[inline(always)]
    pub const fn place(address: Address) -> (u32, u64) {
        let hash = scatter(address);
        ((hash >> 52) as u32, 1 << (hash >> 46 & 63))
    }
}

#[inline(always)]
const fn scatter(Address([first, second]): Address) -> u64 {
    first.wrapping_add(second.swap_bytes()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Where a `nat` backend's clients have most likely sent their packets. A reply shows the rest of its
/// flow's key, so the flow can be fetched while the index is. A wrong guess costs only time.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Guess {
    pub vip: AddressId,
    /// The VIP's port, if the backend has another.
    pub port: Port,
    pub padding: u32,
}

impl Guess {
    pub const COUNT: u32 = 1 << 15;

    #[inline(always)]
    pub const fn place(backend: Address) -> u32 {
        (scatter(backend) >> 49) as u32
    }
}
