//! Numbers that stand for things in maps. Zero stands for nothing.

use bytemuck::{Pod, Zeroable};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($repr:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[repr(transparent)]
        pub struct $name(pub $repr);

        impl $name {
            pub const NONE: Self = Self(0);
        }

        impl From<$name> for u32 {
            #[inline(always)]
            fn from(id: $name) -> Self {
                id.0.into()
            }
        }
    )*};
}

ids! {
    /// A backend of one service. Flows name it, so it lasts across restarts.
    BackendId(u32);
    /// A VIP or a source address of `full-nat`. Flows name it, so it lasts across restarts.
    AddressId(u16);
    /// An interface or VLAN. Flows name it, so it lasts across restarts.
    LinkId(u16);
    /// A service, within one loaded program.
    ServiceId(u32);
}

impl ServiceId {
    /// Where its record and its pool for one family lie.
    #[inline(always)]
    pub const fn index(self, family: crate::net::Family) -> u32 {
        self.0 * 2 + family as u32
    }
}

impl BackendId {
    /// A flow has this many bits to name its backend.
    pub const BITS: u32 = 19;
}
