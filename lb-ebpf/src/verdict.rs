//! What becomes of a packet.

use aya_ebpf::bindings::xdp_action;
use lb_common::counters::Reason;

use crate::subprogram::Scalar;

/// An XDP action, or a drop with its reason. It is an integer so that subprograms can return it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Verdict(u32);

/// A stage either lets the packet go on, or settles its fate.
pub type Step<T = ()> = Result<T, Verdict>;

impl Verdict {
    pub const PASS: Self = Self(xdp_action::XDP_PASS);
    pub const TRANSMIT: Self = Self(xdp_action::XDP_TX);
    const FIRST_REASON: u32 = 8;

    #[inline(always)]
    pub const fn of_action(action: u32) -> Self {
        Self(action)
    }

    #[inline(always)]
    pub const fn drop(reason: Reason) -> Self {
        Self(Self::FIRST_REASON + reason as u32)
    }

    /// The sender is to be told that `mtu` bytes would fit.
    #[inline(always)]
    pub const fn too_big(mtu: usize) -> Self {
        Self((mtu as u32) << 16 | Self::drop(Reason::TooBig).0)
    }

    /// The XDP action, unless the packet is to be dropped.
    #[inline(always)]
    pub fn action(self) -> Option<u32> {
        (self.0 < Self::FIRST_REASON).then_some(self.0)
    }

    /// Whether a frame goes out.
    #[inline(always)]
    pub const fn sends(self) -> bool {
        matches!(self.0, xdp_action::XDP_TX | xdp_action::XDP_REDIRECT)
    }

    /// The position of a drop's reason in [`Reason::ALL`].
    #[inline(always)]
    pub const fn reason(self) -> usize {
        (self.0 as u8).wrapping_sub(Self::FIRST_REASON as u8) as usize
    }

    #[inline(always)]
    pub const fn is(self, reason: Reason) -> bool {
        self.reason() == reason as usize
    }

    #[inline(always)]
    pub const fn mtu(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

impl From<Reason> for Verdict {
    #[inline(always)]
    fn from(reason: Reason) -> Self {
        Self::drop(reason)
    }
}

impl From<Step<Self>> for Verdict {
    /// The outcome of a series of stages whose last one sends the packet.
    #[inline(always)]
    fn from(outcome: Step<Self>) -> Self {
        let (Ok(verdict) | Err(verdict)) = outcome;
        verdict
    }
}

impl Scalar for Verdict {
    #[inline(always)]
    fn into_bits(self) -> u32 {
        self.0
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

impl Scalar for Step {
    #[inline(always)]
    fn into_bits(self) -> u32 {
        self.err().map_or(0, Scalar::into_bits)
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        if bits == 0 { Ok(()) } else { Err(Verdict(bits)) }
    }
}
