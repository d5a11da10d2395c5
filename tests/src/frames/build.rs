//! Valid packets, described by what matters of them.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    EtherType, Ethernet2Header, IpDscp, IpEcn, IpFragOffset, IpHeaders, IpNumber, Ipv4Header,
    Ipv6Extensions, Ipv6FragmentHeader, Ipv6Header, Ipv6RawExtHeader, PacketBuilder, TcpHeader,
};

use super::Mac;
use crate::rig::{BALANCER_MAC, ROUTER_MAC};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Transport {
    Tcp { flags: u8, sequence: u32, acknowledged: u32 },
    Udp,
    Ping,
    Pong,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Packet {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub transport: Transport,
    pub ttl: u8,
    /// DSCP and ECN.
    pub class: u8,
    /// The length of IPv4's options or of IPv6's destination options.
    pub options: usize,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn new(from: SocketAddr, to: SocketAddr, transport: Transport) -> Self {
        Self { from, to, transport, ttl: 64, class: 0, options: 0, payload: Vec::new() }
    }

    pub fn udp(from: SocketAddr, to: SocketAddr) -> Self {
        Self::new(from, to, Transport::Udp).carrying(20)
    }

    /// Both ends start their sequence numbers at 1000.
    pub fn tcp(from: SocketAddr, to: SocketAddr, flags: u8) -> Self {
        let (sequence, acknowledged) =
            (if flags & SYN == 0 { 1001 } else { 1000 }, if flags & ACK == 0 { 0 } else { 1001 });
        Self::new(from, to, Transport::Tcp { flags, sequence, acknowledged })
    }

    pub fn carrying(self, length: usize) -> Self {
        Self { payload: (0..length).map(|position| (position * 7 + 3) as u8).collect(), ..self }
    }

    /// With as much payload as makes the IP packet this long.
    pub fn sized(self, length: usize) -> Self {
        let headers = self.clone().carrying(0).ip().len();
        self.carrying(length - headers)
    }

    /// The IP packet.
    pub fn ip(&self) -> Vec<u8> {
        let builder = PacketBuilder::ip(headers(
            self.from.ip(),
            self.to.ip(),
            self.ttl,
            self.class,
            self.options,
        ));
        let (from, to, mut bytes) = (self.from.port(), self.to.port(), Vec::new());
        match (self.transport, self.from.is_ipv4()) {
            (Transport::Tcp { flags, sequence, acknowledged }, _) => {
                let [fin, syn, rst, ack] = [FIN, SYN, RST, ACK].map(|flag| flags & flag != 0);
                let header = TcpHeader {
                    acknowledgment_number: acknowledged,
                    fin,
                    syn,
                    rst,
                    ack,
                    ..TcpHeader::new(from, to, sequence, 4000)
                };
                builder.tcp_header(header).write(&mut bytes, &self.payload)
            }
            (Transport::Udp, _) => builder.udp(from, to).write(&mut bytes, &self.payload),
            (Transport::Ping, true) => {
                builder.icmpv4_echo_request(from, to).write(&mut bytes, &self.payload)
            }
            (Transport::Ping, false) => {
                builder.icmpv6_echo_request(from, to).write(&mut bytes, &self.payload)
            }
            (Transport::Pong, true) => {
                builder.icmpv4_echo_reply(to, from).write(&mut bytes, &self.payload)
            }
            (Transport::Pong, false) => {
                builder.icmpv6_echo_reply(to, from).write(&mut bytes, &self.payload)
            }
        }
        .expect("a packet of a size that IP allows");
        bytes
    }

    /// As it comes from the router.
    pub fn frame(&self) -> Vec<u8> {
        ethernet(ROUTER_MAC, &self.ip())
    }
}

fn headers(from: IpAddr, to: IpAddr, ttl: u8, class: u8, options: usize) -> IpHeaders {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let mut header = Ipv4Header::new(0, ttl, IpNumber::UDP, from.octets(), to.octets())
                .expect("an empty packet");
            header.dscp = IpDscp::try_new(class >> 2).expect("six bits");
            header.ecn = IpEcn::try_new(class & 3).expect("two bits");
            // Each is the option that does nothing.
            header.options = vec![1; options][..].try_into().expect("whole words, and at most ten");
            IpHeaders::Ipv4(header, etherparse::Ipv4Extensions::default())
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let header = Ipv6Header {
                traffic_class: class,
                hop_limit: ttl,
                source: from.octets(),
                destination: to.octets(),
                ..Ipv6Header::default()
            };
            let padding = |length: usize| {
                Ipv6RawExtHeader::new_raw(IpNumber::UDP, &vec![0; length.next_multiple_of(8) - 2])
                    .expect("whole words")
            };
            IpHeaders::Ipv6(
                header,
                Ipv6Extensions {
                    destination_options: (options > 0).then(|| padding(options)),
                    ..Ipv6Extensions::default()
                },
            )
        }
        _ => panic!("{from} and {to} are of different families"),
    }
}

/// An IP packet in a frame for the balancer.
pub fn ethernet(source: Mac, ip: &[u8]) -> Vec<u8> {
    let ether_type = if ip[0] >> 4 == 4 { EtherType::IPV4 } else { EtherType::IPV6 };
    [&Ethernet2Header { source, destination: BALANCER_MAC, ether_type }.to_bytes(), ip].concat()
}

/// A "too big" if there is an `mtu`, and otherwise a "port unreachable".
pub fn icmp_error(from: IpAddr, to: IpAddr, mtu: Option<u16>, quote: &[u8]) -> Vec<u8> {
    let (builder, mut bytes) = (PacketBuilder::ip(headers(from, to, 64, 0, 0)), Vec::new());
    let rest = u32::from(mtu.unwrap_or(0)).to_be_bytes();
    match (from, mtu) {
        (IpAddr::V4(_), _) => {
            builder.icmpv4_raw(3, if mtu.is_some() { 4 } else { 3 }, rest).write(&mut bytes, quote)
        }
        (IpAddr::V6(_), Some(_)) => builder.icmpv6_raw(2, 0, rest).write(&mut bytes, quote),
        (IpAddr::V6(_), None) => builder.icmpv6_raw(1, 4, rest).write(&mut bytes, quote),
    }
    .expect("a quote of a size that IP allows");
    bytes
}

/// Cuts an IP packet with no options into pieces of `size` bytes of data.
pub fn fragments(ip: &[u8], size: usize, id: u16) -> Vec<Vec<u8>> {
    let (headers, payload) = IpHeaders::from_slice(ip).expect("a valid packet");
    let piece = |(index, data): (usize, &[u8])| {
        let offset =
            IpFragOffset::try_new((index * size / 8) as u16).expect("an offset that IP allows");
        let more = (index + 1) * size < payload.payload.len();
        let mut headers = headers.clone();
        match &mut headers {
            IpHeaders::Ipv4(header, _) => {
                (header.identification, header.dont_fragment) = (id, false);
                (header.fragment_offset, header.more_fragments) = (offset, more);
            }
            IpHeaders::Ipv6(_, extensions) => {
                extensions.fragment =
                    Some(Ipv6FragmentHeader::new(payload.ip_number, offset, more, id.into()));
            }
        }
        headers.set_next_headers(payload.ip_number);
        headers.set_payload_len(data.len()).expect("a smaller packet");
        let mut bytes = Vec::new();
        headers.write(&mut bytes).expect("valid headers");
        [&bytes, data].concat()
    };
    payload.payload.chunks(size).enumerate().map(piece).collect()
}
