//! Parsing a frame, and verifying every checksum in it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use etherparse::{
    Ethernet2Header, IpNumber, NetSlice, SlicedPacket, TcpSlice, TransportSlice, UdpSlice,
    checksum::Sum16BitWords,
};

use super::{ACK, FIN, Mac, RST, SYN, Transport};

const GUE_PORT: u16 = 6080;

/// A valid packet.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Its frame's source and destination, if it had one.
    pub macs: (Mac, Mac),
    /// The ports are zero if it has none.
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub ttl: u8,
    pub class: u8,
    pub transport: Option<Transport>,
    pub icmp: Option<Icmp>,
    pub is_fragment: bool,
    /// What follows the transport header, or for a fragment the IP headers.
    pub payload: Vec<u8>,
    /// The whole IP packet.
    pub bytes: Vec<u8>,
    /// What it carries, if it is a tunnel's.
    pub inner: Option<Box<Seen>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Icmp {
    TooBig(u16),
    TtlExpired,
    PortUnreachable,
    Other(u8, u8),
}

impl Seen {
    /// The packet itself, or the one inside the tunnel.
    pub fn delivered(&self) -> &Self {
        self.inner.as_deref().unwrap_or(self)
    }

    pub fn flags(&self) -> u8 {
        if let Some(Transport::Tcp { flags, .. }) = self.transport { flags } else { 0 }
    }
}

pub fn inspect(frame: &[u8]) -> Result<Seen> {
    let (ethernet, ip) = Ethernet2Header::from_slice(frame)?;
    let version = match ethernet.ether_type {
        etherparse::EtherType::IPV4 => 4,
        etherparse::EtherType::IPV6 => 6,
        other => bail!("{other:?} is not IP"),
    };
    ensure!(
        ip.first().is_some_and(|first| first >> 4 == version),
        "the IP version is not the frame's"
    );
    Ok(Seen { macs: (ethernet.source, ethernet.destination), ..inspect_ip(ip)? })
}

pub fn inspect_ip(ip: &[u8]) -> Result<Seen> {
    let packet = SlicedPacket::from_ip(ip)?;
    let net = packet.net.as_ref().context("no IP header")?;
    let (from, to, ttl, class, length): (IpAddr, IpAddr, _, _, _) = match net {
        NetSlice::Ipv4(ip) => {
            let header = ip.header().to_header();
            // Summed as it came, since a parsed header has lost the reserved flag.
            let sum = Sum16BitWords::new().add_slice(ip.header().slice());
            ensure!(sum.ones_complement() == 0, "bad IPv4 header checksum");
            let class = header.dscp.value() << 2 | header.ecn.value();
            (
                header.source.into(),
                header.destination.into(),
                header.time_to_live,
                class,
                header.total_len.into(),
            )
        }
        NetSlice::Ipv6(ip) => {
            let header = ip.header().to_header();
            ensure!(header.payload_length != 0, "a jumbogram");
            (
                header.source.into(),
                header.destination.into(),
                header.hop_limit,
                header.traffic_class,
                40 + usize::from(header.payload_length),
            )
        }
        NetSlice::Arp(_) => bail!("not IP"),
    };
    let contents = net.ip_payload_ref().context("no IP payload")?;
    let mut seen = Seen {
        macs: Default::default(),
        from: (from, 0).into(),
        to: (to, 0).into(),
        ttl,
        class,
        transport: None,
        icmp: None,
        is_fragment: contents.fragmented,
        payload: contents.payload.to_vec(),
        bytes: ip[..length].to_vec(),
        inner: None,
    };
    match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) => seen.take_tcp(tcp)?,
        Some(TransportSlice::Udp(udp)) => seen.take_udp(udp)?,
        Some(TransportSlice::Icmpv4(icmp)) => {
            let sum = Sum16BitWords::new().add_slice(icmp.slice());
            ensure!(sum.ones_complement() == 0, "bad ICMP checksum");
            seen.take_icmp(icmp.slice());
        }
        Some(TransportSlice::Icmpv6(icmp)) => {
            let (IpAddr::V6(from), IpAddr::V6(to)) = (from, to) else { bail!("ICMPv6 in IPv4") };
            ensure!(icmp.is_checksum_valid(from.octets(), to.octets()), "bad ICMPv6 checksum");
            seen.take_icmp(icmp.slice());
        }
        None if !seen.is_fragment
            && [IpNumber::IPV4, IpNumber::IPV6].contains(&contents.ip_number) =>
        {
            seen.unwrap(contents.ip_number.0, contents.payload)?;
        }
        _ => {}
    }
    Ok(seen)
}

/// One's complement has two zeros.
fn same_checksum(one: u16, other: u16) -> bool {
    one % 0xffff == other % 0xffff
}

impl Seen {
    fn take_ports(&mut self, from: u16, to: u16, payload: &[u8]) {
        self.from.set_port(from);
        self.to.set_port(to);
        self.payload = payload.to_vec();
    }

    fn take_tcp(&mut self, tcp: &TcpSlice) -> Result<()> {
        let expected = match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                tcp.calc_checksum_ipv4(from.octets(), to.octets())?
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                tcp.calc_checksum_ipv6(from.octets(), to.octets())?
            }
            _ => bail!("mixed families"),
        };
        ensure!(same_checksum(tcp.checksum(), expected), "bad TCP checksum");
        let flags = [(tcp.fin(), FIN), (tcp.syn(), SYN), (tcp.rst(), RST), (tcp.ack(), ACK)];
        let flags = flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum();
        self.transport = Some(Transport::Tcp {
            flags,
            sequence: tcp.sequence_number(),
            acknowledged: tcp.acknowledgment_number(),
        });
        self.take_ports(tcp.source_port(), tcp.destination_port(), tcp.payload());
        Ok(())
    }

    fn take_udp(&mut self, udp: &UdpSlice) -> Result<()> {
        let header = udp.to_header();
        ensure!(header.length >= 8, "a UDP length that is too short");
        let expected = match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(_), _) if header.checksum == 0 => 0,
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                header.calc_checksum_ipv4_raw(from.octets(), to.octets(), udp.payload())?
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                header.calc_checksum_ipv6_raw(from.octets(), to.octets(), udp.payload())?
            }
            _ => bail!("mixed families"),
        };
        ensure!(header.checksum == expected, "bad UDP checksum");
        self.transport = Some(Transport::Udp);
        self.take_ports(header.source_port, header.destination_port, udp.payload());
        match udp.payload() {
            [0, protocol, 0, 0, inner @ ..] if header.destination_port == GUE_PORT => {
                self.unwrap(*protocol, inner)
            }
            _ => Ok(()),
        }
    }

    fn take_icmp(&mut self, message: &[u8]) {
        let mtu = u16::from_be_bytes([message[6], message[7]]);
        self.payload = message[8..].to_vec();
        match (self.from.is_ipv4(), message[0], message[1]) {
            (true, 8, 0) | (false, 128, 0) => self.transport = Some(Transport::Ping),
            (true, 0, 0) | (false, 129, 0) => self.transport = Some(Transport::Pong),
            (true, 3, 4) | (false, 2, 0) => self.icmp = Some(Icmp::TooBig(mtu)),
            (true, 11, 0) | (false, 3, 0) => self.icmp = Some(Icmp::TtlExpired),
            (true, 3, 3) | (false, 1, 4) => self.icmp = Some(Icmp::PortUnreachable),
            (_, kind, code) => self.icmp = Some(Icmp::Other(kind, code)),
        }
    }

    fn unwrap(&mut self, protocol: u8, inner: &[u8]) -> Result<()> {
        let inner = inspect_ip(inner).context("inside the tunnel")?;
        ensure!(
            IpNumber(protocol) == if inner.to.is_ipv4() { IpNumber::IPV4 } else { IpNumber::IPV6 },
            "the tunnel names the other family"
        );
        self.inner = Some(inner.into());
        Ok(())
    }
}
