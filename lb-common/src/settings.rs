//! What is fixed when a program is loaded. The verifier deletes the code that it turns off.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{
    array::Lengths,
    backend::Mode,
    directory::{Entry, Shape},
    flow::Geometry,
    hash::{Secret, Seed},
    link::Arrival,
};

/// The source ports of `full-nat`. They lie below those that Linux gives the host's connections.
pub const NAT_PORTS: core::ops::Range<u16> = 1024..32768;

/// A set of things that some service needs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Features(u32);

impl Features {
    pub const NAT: Self = Self::mode(Mode::Nat).with(Self::mode(Mode::FullNat));
    pub const TUNNELS: Self = Self::mode(Mode::Ipip).with(Self::mode(Mode::Gue));
    pub const DIRECT: Self = Self::mode(Mode::Dsr).with(Self::TUNNELS);
    pub const VLANS: Self = Self(1 << 8);
    pub const FILTERS: Self = Self(1 << 9);
    pub const RATE_LIMITS: Self = Self(1 << 10);
    /// Flows are moving in from a previous table.
    pub const CARRYING: Self = Self(1 << 11);

    /// Some service needs more than its hash to choose a backend.
    pub const SCHEDULERS: Self = Self(1 << 12);
    /// Some backend is [watched](crate::backend::Watch).
    pub const GAUGES: Self = Self(1 << 13);
    pub const AFFINITY: Self = Self(1 << 14);
    /// Changes to flows go into a [journal](crate::journal).
    pub const SYNC: Self = Self(1 << 15);
    /// Someone is capturing.
    pub const TAP: Self = Self(1 << 16);

    pub const fn mode(mode: Mode) -> Self {
        Self(1 << mode as u32)
    }

    /// These, or none.
    pub const fn when(self, wanted: bool) -> Self {
        Self(if wanted { self.0 } else { 0 })
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub const fn any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, Default, NoUninit, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub features: Features,
    /// Each CPU has counters for this many backends.
    pub backends: u32,
    /// See [`crate::time::Tick::scale`].
    pub tick_scale: u64,
    pub seed: Seed,
    pub secret: Secret,
    pub lengths: Lengths,
    pub vips: Shape,
    pub arrivals: Shape,
    /// Most hosts have no other, which spares them the directory.
    pub first_arrival: Entry<Arrival>,
    pub flows: Geometry,
    pub previous_flows: Geometry,
}

/// The entries of the map of programs.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    LongWay,
    /// The old program during an upgrade, and then the new one.
    Switched,
    /// The entry point that the tap stands before.
    Untapped,
}
