//! What the data plane counts. Each CPU has its own counters, and readers add them up.

use crate::word::Word;

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $label:literal $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[repr(u8)]
        pub enum $name {
            $(#[doc = $meaning] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in `status`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }

            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }
        }
    };
}

named! {
    /// Why a packet was dropped. Pinned counters are in this order, so new reasons go last.
    Reason {
        Malformed "malformed" "A header is cut short, or its lengths are wrong",
        Unserved "unserved" "No service listens on that port or protocol of the VIP",
        NoBackend "no_backend" "No backend takes new flows",
        NoNextHop "no_next_hop" "The next hop's MAC address or interface is not known",
        NoFlow "no_flow" "In a NAT mode, the packet belongs to no flow and cannot start one",
        FlowsFull "flows_full" "In a NAT mode, the flow table has no room",
        PortsExhausted "ports_exhausted" "In a NAT mode, no source port to that backend is free",
        Contended "contended" "Another CPU was making the same flow",
        Denied "denied" "An `allow` or `deny` rule excludes the client",
        RateLimited "rate_limited" "The client is over its `rate_limit`",
        TooBig "too_big" "The packet does not fit the next hop's MTU",
        TtlExpired "ttl_expired" "The packet's TTL ran out",
        OrphanFragment "orphan_fragment" "A fragment came before its datagram's first, or long after",
        BackendCut "backend_cut" "A reply came from a backend that is disabled or gone",
        NoRoom "no_room" "The driver left no room for a header",
        Replaced "replaced" "The program was unloaded while it held the packet",
    }
}

named! {
    /// Signs of a full flow table that cost no packet. New ones go last.
    Pressure {
        Evicted "evicted" "An unconfirmed, finished or long idle flow made room for a new one",
        Untracked "untracked" "A packet was forwarded by its hash alone, for lack of room",
    }
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct Totals {
    pub drops: [Word; 32],
    pub pressure: [Word; 7],
    /// This CPU's [`crate::rate::Allowance`] of ICMP errors.
    pub errors: Word,
}

/// What was sent to a backend.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Traffic {
    pub packets: Word,
    pub bytes: Word,
    pub connections: Word,
    /// Connections that it is known to have answered.
    pub answered: Word,
}
