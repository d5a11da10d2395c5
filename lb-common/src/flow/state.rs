//! The life of a flow: what each packet does to it, and when it may be forgotten.

use bytemuck::{Pod, Zeroable};

use super::Kind;
use crate::{
    net::{Flags, Protocol},
    time::Ticks,
};

/// A flow's time of last use is rewritten once it is older than this, and not on every packet.
pub const LEASE: Ticks = Ticks::SECOND;

/// A reservation this old was left by a daemon that was killed.
pub(super) const ABANDONED: Ticks = Ticks::seconds(8);

/// What the flow table wants to know of a TCP header. It is all zeros for other packets.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub sequence: u32,
    pub acknowledged: u32,
    /// How many bytes of data it carries.
    pub data: u16,
    pub flags: Flags,
    pub padding: u8,
}

/// A state is a number rather than an enum because it is read from bits that others write.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct State(pub(super) u8);

impl State {
    pub const FREE: Self = Self(0);
    /// Someone is filling or emptying the slot.
    pub const RESERVED: Self = Self(1);
    /// NAT: the backend has answered the SYN.
    pub const ANSWERED: Self = Self(2);
    /// Unconfirmed, and not begun by a SYN.
    pub const SEEN: Self = Self(3);
    /// NAT: the client has sent a SYN.
    pub const CALLING: Self = Self(4);
    pub const OPEN: Self = Self(5);
    /// The client has sent its FIN, and the backend is still sending.
    pub const CLIENT_DONE: Self = Self(6);
    /// NAT: the backend has sent its FIN.
    pub const BACKEND_DONE: Self = Self(7);
    /// Direct: the client has sent its FIN, which most often ends the connection.
    pub const FINISHED: Self = Self(8);
    /// A confirmed flow has seen a RST, which the other end may yet ignore.
    pub const RESET: Self = Self(9);
    pub const CLOSED: Self = Self(10);

    pub const fn name(self) -> &'static str {
        match self {
            Self::SEEN => "unconfirmed",
            Self::CALLING => "syn-sent",
            Self::ANSWERED => "syn-received",
            Self::OPEN => "established",
            Self::CLIENT_DONE | Self::BACKEND_DONE => "half-closed",
            Self::FINISHED => "finished",
            Self::RESET => "reset",
            _ => "closed",
        }
    }

    #[inline(always)]
    pub const fn holds_flow(self) -> bool {
        self.0 > Self::RESERVED.0
    }

    /// Whether an ordinary packet from the client, within the lease, changes nothing.
    #[inline(always)]
    pub const fn is_settled(self) -> bool {
        self.0 >= Self::SEEN.0
    }

    /// Whether it is confirmed, and has not ended.
    #[inline(always)]
    pub const fn is_active(self) -> bool {
        self.0 >= Self::OPEN.0 && self.0 <= Self::BACKEND_DONE.0
    }

    /// Whether it is confirmed, or has ended.
    pub const fn was_confirmed(self) -> bool {
        self.0 >= Self::OPEN.0
    }

    /// Whether it is confirmed, and its backend may have more to send.
    pub const fn may_go_on(self) -> bool {
        self.is_active() || self.0 == Self::FINISHED.0
    }

    /// Whether other balancers should hear that a flow has gone from this state to `next`.
    #[inline(always)]
    pub const fn is_news(self, next: Self) -> bool {
        self.0 != next.0 && (self.is_active() || next.is_active())
    }

    /// Its number, which pinned state and `sync` both hold.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// The state of a flow, by its [number](Self::bits).
    pub fn of_flow(bits: u8) -> Option<Self> {
        (Self::ANSWERED.0..=Self::CLOSED.0).contains(&bits).then_some(Self(bits))
    }

    #[inline(always)]
    pub const fn is_handshake(self) -> bool {
        matches!(self, Self::CALLING | Self::ANSWERED)
    }

    /// Whether a SYN on its tuple belongs with it, rather than to a connection to be scheduled.
    #[inline(always)]
    pub const fn owns_syn(self) -> bool {
        matches!(self, Self::CALLING | Self::ANSWERED | Self::OPEN)
    }

    /// The state after a packet from the client, `age` after the flow was last written, or `None`
    /// if the packet must not count as use. `acknowledges` says that it matches the backend's SYN.
    #[inline(always)]
    pub fn after_request(
        self,
        kind: Kind,
        flags: Flags,
        acknowledges: bool,
        age: Ticks,
    ) -> Option<Self> {
        let direct = kind == Kind::Direct;
        let confirms = self == Self::ANSWERED && acknowledges;
        let state = if confirms { Self::OPEN } else { self };
        if flags.has(Flags::RST) {
            return Some(state.reset());
        }
        if flags.has(Flags::FIN) {
            return Some(match state {
                Self::OPEN if direct => Self::FINISHED,
                Self::OPEN => Self::CLIENT_DONE,
                Self::BACKEND_DONE | Self::SEEN => Self::CLOSED,
                _ => state,
            });
        }
        match state {
            Self::CALLING | Self::ANSWERED => flags.has(Flags::SYN).then_some(state),
            _ if age <= LEASE => Some(state),
            // Traffic that goes on for over a second is a real flow, or one that did not end.
            Self::SEEN if direct => Some(Self::OPEN),
            Self::FINISHED => Some(Self::CLIENT_DONE),
            Self::RESET => Some(Self::OPEN),
            _ => Some(state),
        }
    }

    /// The state after a packet from a NAT backend.
    #[inline(always)]
    pub fn after_reply(self, flags: Flags, age: Ticks) -> Self {
        if flags.has(Flags::RST) {
            return self.reset();
        }
        match self {
            Self::CALLING if flags.has(Flags::SYN_ACK) => Self::ANSWERED,
            Self::OPEN if flags.has(Flags::FIN) => Self::BACKEND_DONE,
            Self::CLIENT_DONE if flags.has(Flags::FIN) => Self::CLOSED,
            Self::SEEN => Self::OPEN,
            Self::RESET if age > LEASE => Self::OPEN,
            _ => self,
        }
    }

    #[inline(always)]
    const fn reset(self) -> Self {
        if self.is_active() || self.0 == Self::RESET.0 { Self::RESET } else { Self::CLOSED }
    }

    /// How long a flow may be silent in this state, given the service's timeout.
    #[inline(always)]
    pub fn patience(self, kind: Kind, protocol: Protocol, idle: Ticks) -> Ticks {
        let direct = kind == Kind::Direct;
        let limit = match self {
            Self::OPEN | Self::BACKEND_DONE => idle,
            Self::SEEN if protocol == Protocol::Udp => idle,
            Self::CLIENT_DONE if !direct => idle,
            Self::RESET | Self::CLOSED if direct => Ticks::seconds(10),
            // Among others, a NAT port rests as long as its backend stays in TIME-WAIT.
            _ => Ticks::seconds(60),
        };
        Ticks(limit.min(idle).0 + LEASE.0)
    }

    /// The least dispensability of a connection that ended, or failed to begin, some time ago.
    pub(super) const DEBRIS: u32 = 4 << 24;

    /// How readily a living flow gives up its slot: the higher the sooner, and zero for never.
    #[inline(always)]
    pub(super) fn dispensability(self, protocol: Protocol, age: Ticks) -> u32 {
        let quiet = age > Ticks::seconds(2);
        let class = match self {
            Self::RESERVED => return 0,
            _ if self.is_active() && age <= Ticks::seconds(15 * 60) => return 0,
            _ if self.is_active() => 1 << 24,
            Self::FINISHED if !quiet => return 0,
            Self::FINISHED => 2 << 24,
            _ if quiet && protocol == Protocol::Tcp => Self::DEBRIS,
            _ => 3 << 24,
        };
        class | age.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: Ticks = Ticks(LEASE.0 + 1);

    fn request(state: State, kind: Kind, flags: Flags, age: Ticks) -> State {
        state.after_request(kind, flags, false, age).unwrap_or(state)
    }

    #[test]
    fn a_nat_connection_is_confirmed_only_by_the_matching_ack() {
        assert_eq!(State::CALLING.after_request(Kind::Nat, Flags::ACK, true, LATER), None);
        let answered = State::CALLING.after_reply(Flags::SYN_ACK, Ticks(0));
        assert_eq!(answered.after_request(Kind::Nat, Flags::ACK, false, LATER), None);
        assert_eq!(
            answered.after_request(Kind::Nat, Flags::ACK, true, Ticks(0)),
            Some(State::OPEN)
        );
    }

    #[test]
    fn no_flags_confirm_a_nat_connection_without_its_backend() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let flags = [(); 6].map(|()| Flags(random.u8(..)));
            let end =
                flags.iter().fold(State::CALLING, |state, &f| request(state, Kind::Nat, f, LATER));
            assert!(!end.is_active(), "{flags:?}");
        }
    }

    #[test]
    fn a_direct_flow_is_confirmed_by_traffic_that_goes_on() {
        assert_eq!(request(State::SEEN, Kind::Direct, Flags::NONE, LEASE), State::SEEN);
        assert_eq!(request(State::SEEN, Kind::Direct, Flags::NONE, LATER), State::OPEN);
        assert_eq!(request(State::SEEN, Kind::Nat, Flags::NONE, LATER), State::SEEN);
    }

    #[test]
    fn a_download_outlives_the_clients_fin_and_a_stray_reset() {
        for flags in [Flags::FIN, Flags::RST] {
            let ended = request(State::OPEN, Kind::Direct, flags, Ticks(0));
            assert!(!request(ended, Kind::Direct, Flags::ACK, Ticks(1)).is_active());
            assert!(request(ended, Kind::Direct, Flags::ACK, LATER).is_active());
        }
    }

    #[test]
    fn a_nat_connection_closes_on_both_fins_in_either_order() {
        let client_first = request(State::OPEN, Kind::Nat, Flags::FIN, Ticks(0));
        let backend_first = State::OPEN.after_reply(Flags::FIN, Ticks(0));
        assert!(client_first.is_active() && backend_first.is_active());
        assert_eq!(client_first.after_reply(Flags::FIN, Ticks(0)), State::CLOSED);
        assert_eq!(request(backend_first, Kind::Nat, Flags::FIN, Ticks(0)), State::CLOSED);
    }
}
