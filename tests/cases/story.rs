//! Steps that many tests of single frames take.

use std::net::SocketAddr;

use weir_lab::{
    Family, Mode,
    frames::{ACK, Packet, SYN, Seen, ethernet, inspect},
    rig::Rig,
};

pub const ROUTED: [Mode; 3] = [Mode::Dsr, Mode::Nat, Mode::FullNat];
pub const NAT: [Mode; 2] = [Mode::Nat, Mode::FullNat];
pub const TUNNELS: [Mode; 2] = [Mode::Ipip, Mode::Gue];

/// A rig for each of these modes in each family, with a client and the VIP.
pub fn rigs(
    modes: impl IntoIterator<Item = Mode>,
) -> impl Iterator<Item = (Rig, Mode, SocketAddr, SocketAddr)> {
    modes.into_iter().flat_map(|mode| {
        Family::ALL.into_iter().map(move |family| {
            (Rig::new(mode, family), mode, Rig::client(family, 40_000), Rig::vip(family))
        })
    })
}

pub fn with_port(address: SocketAddr, port: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), port)
}

pub trait Story {
    /// Runs a frame, which must be sent on and be valid.
    fn forward_frame(&self, frame: &[u8]) -> Seen;

    #[track_caller]
    fn forward(&self, packet: &Packet) -> Seen {
        self.forward_frame(&packet.frame())
    }

    /// The index of the backend that a packet goes to.
    #[track_caller]
    fn backend_of(&self, packet: &Packet) -> u8 {
        backend(&self.forward(packet))
    }

    /// Has the backend that got `sent` answer it.
    #[track_caller]
    fn reply(&self, sent: &Seen, flags: u8) -> Seen {
        self.forward_frame(&ethernet(sent.macs.1, &Packet::tcp(sent.to, sent.from, flags).ip()))
    }

    /// Completes a handshake, and returns the client's ACK as it was sent on.
    #[track_caller]
    fn connect(&self, client: SocketAddr, vip: SocketAddr) -> Seen {
        let syn = self.forward(&Packet::tcp(client, vip, SYN));
        if syn.delivered().to != vip {
            self.reply(&syn, SYN | ACK);
        }
        self.forward(&Packet::tcp(client, vip, ACK))
    }
}

impl Story for Rig {
    #[track_caller]
    fn forward_frame(&self, frame: &[u8]) -> Seen {
        inspect(&self.run(frame).sent()).expect("the frame is valid")
    }
}

#[track_caller]
pub fn backend(sent: &Seen) -> u8 {
    sent.macs.1[5].checked_sub(11).unwrap_or_else(|| panic!("it went to no backend: {sent:?}"))
}
