//! The messages of ICMP (RFC 792) and ICMPv6 (RFC 4443) that concern a balancer.

use crate::{
    frame::Frame,
    ip::{Ip, V4, V6},
};

/// Type, code, checksum, and four bytes that depend on the type.
pub type Header = [u8; 8];
pub const LENGTH: usize = size_of::<Header>();
pub const CHECKSUM: usize = 2;
/// The MTU of a "too big", whose upper half is zero in both families.
pub const MTU: usize = 6;

/// A type and a code, as they lie in the header.
pub type Message = u16;

const fn message(kind: u8, code: u8) -> Message {
    u16::from_le_bytes([kind, code])
}

pub trait Icmp: Ip {
    const ECHO_REQUEST: Message;
    const ECHO_REPLY: Message;
    const TOO_BIG: Message;
    const TTL_EXPIRED: Message;
    const PORT_UNREACHABLE: Message;
    /// The least MTU to believe in.
    const LEAST_MTU: u16;

    /// Whether messages of this type quote a packet.
    fn is_error(kind: u8) -> bool;
    /// Whether the source is one host, as it must be to get an answer.
    fn is_from_unicast(self) -> bool;

    /// Whether it is neighbour discovery, which the host answers for a VIP that it announces.
    #[inline(always)]
    fn is_discovery(self, _: &Frame, _start: usize) -> bool {
        false
    }
}

impl Icmp for V4 {
    const ECHO_REQUEST: Message = message(8, 0);
    const ECHO_REPLY: Message = message(0, 0);
    const TOO_BIG: Message = message(3, 4);
    const TTL_EXPIRED: Message = message(11, 0);
    const PORT_UNREACHABLE: Message = message(3, 3);
    const LEAST_MTU: u16 = 576;

    #[inline(always)]
    fn is_error(kind: u8) -> bool {
        matches!(kind, 3 | 11 | 12)
    }

    #[inline(always)]
    fn is_from_unicast(self) -> bool {
        !matches!(self.source().0[0] as u8, 0 | 127 | 224..)
    }
}

impl Icmp for V6 {
    const ECHO_REQUEST: Message = message(128, 0);
    const ECHO_REPLY: Message = message(129, 0);
    const TOO_BIG: Message = message(2, 0);
    const TTL_EXPIRED: Message = message(3, 0);
    const PORT_UNREACHABLE: Message = message(1, 4);
    const LEAST_MTU: u16 = 1280;

    #[inline(always)]
    fn is_error(kind: u8) -> bool {
        matches!(kind, 1..=4)
    }

    #[inline(always)]
    fn is_from_unicast(self) -> bool {
        !matches!(self.source().0[0] as u8, 0 | 0xff)
    }

    /// No router passes such a hop limit on, so it cannot loop (RFC 4861).
    #[inline(always)]
    fn is_discovery(self, frame: &Frame, start: usize) -> bool {
        let header = frame.view::<Header>(start + Self::LENGTH);
        self.protocol() == Self::ICMP
            && self.ttl() == u8::MAX
            && header.is_some_and(|header| matches!(header.get::<u8>(0), 135 | 136))
    }
}
