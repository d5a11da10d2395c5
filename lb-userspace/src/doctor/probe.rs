//! The packets that `doctor` sends, and what it makes of those that come back.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Icmpv4Type, Icmpv6Type, IpHeaders, IpNumber,
    NetHeaders, PacketBuilder, PacketBuilderStep, PacketHeaders, TransportHeader,
};
use lb_common::{backend::Mode, link::Mac, net::Family};

/// The largest packet that a client on the internet sends.
pub const CLIENT_MTU: usize = 1500;
pub const TTL: u8 = 64;
/// Above the ports of `full-nat` and of Linux's own connections, so that no flow can claim an answer.
const FIRST_PORT: u16 = 61_000;
/// UDP's header and GUE's.
const GUE_LENGTH: usize = 12;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Tunnel {
    Ipip,
    Gue { port: u16 },
}

impl Tunnel {
    pub fn of(mode: Mode, gue_port: u16) -> Option<Self> {
        match mode {
            Mode::Ipip => Some(Self::Ipip),
            Mode::Gue => Some(Self::Gue { port: gue_port }),
            _ => None,
        }
    }

    pub fn overhead(self, outer: Family) -> usize {
        outer.header_length() + if self == Self::Ipip { 0 } else { GUE_LENGTH }
    }
}

/// What follows the Ethernet header.
#[derive(Clone)]
pub struct Packet {
    pub ether_type: EtherType,
    pub bytes: Vec<u8>,
}

/// An IP header's addresses, which are of one family, and its TTL.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub from: IpAddr,
    pub to: IpAddr,
    pub ttl: u8,
}

impl Envelope {
    fn build<E: std::fmt::Debug>(
        self,
        fill: impl FnOnce(PacketBuilderStep<IpHeaders>, &mut Vec<u8>) -> Result<(), E>,
    ) -> Packet {
        let (header, ether_type) = match (self.from, self.to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                (PacketBuilder::ipv4(from.octets(), to.octets(), self.ttl), EtherType::IPV4)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                (PacketBuilder::ipv6(from.octets(), to.octets(), self.ttl), EtherType::IPV6)
            }
            _ => unreachable!("a source is chosen by its destination's family"),
        };
        let mut bytes = Vec::new();
        fill(header, &mut bytes).expect("a probe is small");
        Packet { ether_type, bytes }
    }

    pub fn ping(self, token: u32) -> Packet {
        let (id, sequence) = ((token >> 16) as u16, token as u16);
        self.build(|ip, out| match self.to {
            IpAddr::V4(_) => ip.icmpv4_echo_request(id, sequence).write(out, &[]),
            IpAddr::V6(_) => ip.icmpv6_echo_request(id, sequence).write(out, &[]),
        })
    }

    pub fn syn(self, token: u32, port: u16) -> Packet {
        let source = FIRST_PORT + (token % 4096) as u16;
        self.build(|ip, out| ip.tcp(source, port, token, 1024).syn().write(out, &[]))
    }

    /// A packet that no service can take, so that Weir counts it as `unserved`.
    pub fn stray(self) -> Packet {
        self.build(|ip, out| ip.write(out, IpNumber::EXPERIMENTAL_AND_TESTING_0, &[0; 8]))
    }

    pub fn wrap(self, tunnel: Tunnel, inner: &Packet) -> Packet {
        let inside =
            if inner.ether_type == EtherType::IPV4 { IpNumber::IPV4 } else { IpNumber::IPV6 };
        self.build(|ip, out| match tunnel {
            Tunnel::Ipip => ip.write(out, inside, &inner.bytes),
            Tunnel::Gue { port } => ip
                .udp(FIRST_PORT, port)
                .write(out, &[&[0, inside.0, 0, 0], &inner.bytes[..]].concat()),
        })
    }
}

/// Asks who has `target`, and gives the MAC address at which everyone concerned listens.
///
/// It tells only the truth about its sender, so no cache learns a wrong address from it.
pub fn solicitation(own: Mac, from: IpAddr, target: IpAddr) -> (Packet, Mac) {
    match target {
        IpAddr::V4(target) => {
            let from = if let IpAddr::V4(from) = from { from } else { Ipv4Addr::UNSPECIFIED };
            let request = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: own.octets(),
                sender_ipv4: from.octets(),
                target_mac: [0; 6],
                target_ipv4: target.octets(),
            };
            (
                Packet { ether_type: EtherType::ARP, bytes: request.to_bytes().into() },
                [0xff; 6].into(),
            )
        }
        IpAddr::V6(target) => {
            // RFC 4861, section 4.3, with the option that gives the source's link-layer address.
            let body = [&target.octets()[..], &[1, 1], &own.octets()].concat();
            let [.., x, y, z] = target.octets();
            let group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits();
            let to = Ipv6Addr::from_bits(group | target.to_bits() & 0xff_ffff).into();
            let packet = Envelope { from, to, ttl: 255 }
                .build(|ip, out| ip.icmpv6(Icmpv6Type::NeighborSolicitation).write(out, &body));
            (packet, [0x33, 0x33, 0xff, x, y, z].into())
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sign {
    /// Our own ping, which the network has brought back.
    Ping,
    Pong,
    /// A SYN-ACK or a RST.
    Segment,
}

pub enum Heard {
    Token(u32, Sign),
    /// A neighbour claims this address, for this MAC address if it names one.
    Claim(IpAddr, Option<Mac>),
}

pub fn read(ether_type: EtherType, bytes: &[u8]) -> Option<Heard> {
    let packet = PacketHeaders::from_ether_type(ether_type, bytes).ok()?;
    if let Some(NetHeaders::Arp(arp)) = packet.net {
        let arp = arp.try_eth_ipv4().ok().filter(|arp| arp.operation == ArpOperation::REPLY)?;
        return Some(Heard::Claim(arp.sender_ipv4.into(), Some(arp.sender_mac.into())));
    }
    let (echo, sign) = match packet.transport? {
        TransportHeader::Tcp(tcp) if tcp.ack && (tcp.syn || tcp.rst) => {
            return Some(Heard::Token(tcp.acknowledgment_number.wrapping_sub(1), Sign::Segment));
        }
        TransportHeader::Icmpv4(icmp) => match icmp.icmp_type {
            Icmpv4Type::EchoRequest(echo) => (echo, Sign::Ping),
            Icmpv4Type::EchoReply(echo) => (echo, Sign::Pong),
            _ => return None,
        },
        TransportHeader::Icmpv6(icmp) => match icmp.icmp_type {
            Icmpv6Type::EchoRequest(echo) => (echo, Sign::Ping),
            Icmpv6Type::EchoReply(echo) => (echo, Sign::Pong),
            Icmpv6Type::NeighborAdvertisement(_) => {
                let (&target, options) = packet.payload.slice().split_first_chunk::<16>()?;
                let mac = options.strip_prefix(&[2, 1]).and_then(<[u8]>::first_chunk::<6>);
                return Some(Heard::Claim(target.into(), mac.map(|&mac| mac.into())));
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(Heard::Token(u32::from(echo.id) << 16 | u32::from(echo.seq), sign))
}
