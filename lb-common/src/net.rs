//! Addresses, ports and protocols, in wire order.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{NoUninit, Pod, Zeroable};

#[derive(Clone, Copy, Debug, Default, Eq, Hash, NoUninit, Ord, PartialEq, PartialOrd, Zeroable)]
#[repr(u8)]
pub enum Family {
    #[default]
    V4 = 0,
    V6 = 1,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub const fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    #[inline(always)]
    pub const fn bit(self) -> u8 {
        1 << self as u8
    }

    /// The length of an IP header without options.
    #[inline(always)]
    pub const fn header_length(self) -> usize {
        match self {
            Self::V4 => 20,
            Self::V6 => 40,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, NoUninit, Ord, PartialEq, PartialOrd, Zeroable)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "kebab-case")
)]
#[repr(u8)]
pub enum Protocol {
    #[default]
    Tcp = 0,
    Udp = 1,
}

impl Protocol {
    pub const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}

/// An address of a family that the context knows. IPv4 fills the first four bytes.
#[derive(Clone, Copy, Debug, Default, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub [u64; 2]);

// Comparing arrays calls `memcmp`, which BPF lacks.
impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0[0] == other.0[0] && self.0[1] == other.0[1]
    }
}

impl Address {
    #[inline(always)]
    pub const fn v4(wire: u32) -> Self {
        Self([wire as u64, 0])
    }

    pub fn to_ip(self, family: Family) -> IpAddr {
        match family {
            Family::V4 => Ipv4Addr::from((self.0[0] as u32).to_le_bytes()).into(),
            Family::V6 => Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(self)).into(),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::v4(u32::from_le_bytes(address.octets())),
            IpAddr::V6(address) => bytemuck::cast(address.octets()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Port(pub u16);

impl Port {
    /// On a backend: whichever port the client asked for.
    pub const SAME: Self = Self(0);

    #[inline(always)]
    pub const fn new(number: u16) -> Self {
        Self(number.to_be())
    }

    #[inline(always)]
    pub const fn number(self) -> u16 {
        u16::from_be(self.0)
    }
}

/// The first word of a TCP or UDP header.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ports(pub u32);

impl Ports {
    #[inline(always)]
    pub const fn new(source: Port, destination: Port) -> Self {
        Self(source.0 as u32 | (destination.0 as u32) << 16)
    }

    #[inline(always)]
    pub const fn source(self) -> Port {
        Port(self.0 as u16)
    }

    #[inline(always)]
    pub const fn destination(self) -> Port {
        Port((self.0 >> 16) as u16)
    }

    #[inline(always)]
    pub const fn reversed(self) -> Self {
        Self(self.0.rotate_left(16))
    }
}

/// Both ends of a packet.
#[derive(Clone, Copy, Debug, Eq, PartialEq, NoUninit, Zeroable)]
#[repr(C)]
pub struct Tuple {
    pub source: Address,
    pub destination: Address,
    pub ports: Ports,
    pub protocol: Protocol,
    pub family: Family,
    pub padding: u16,
}

impl Tuple {
    #[inline(always)]
    pub const fn reversed(&self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            ports: self.ports.reversed(),
            ..*self
        }
    }

    /// Its source and its destination.
    pub fn ends(&self) -> (core::net::SocketAddr, core::net::SocketAddr) {
        let end = |address: Address, port: Port| (address.to_ip(self.family), port.number()).into();
        (end(self.source, self.ports.source()), end(self.destination, self.ports.destination()))
    }

    /// The tuple of a packet between two socket addresses of one family.
    pub fn between(
        source: core::net::SocketAddr,
        destination: core::net::SocketAddr,
        protocol: Protocol,
    ) -> Self {
        Self {
            source: source.ip().into(),
            destination: destination.ip().into(),
            ports: Ports::new(Port::new(source.port()), Port::new(destination.port())),
            protocol,
            family: Family::of(source.ip()),
            padding: 0,
        }
    }
}

/// The flags of a TCP segment. Other packets have none.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flags(pub u8);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const FIN: Self = Self(0x01);
    pub const SYN: Self = Self(0x02);
    pub const RST: Self = Self(0x04);
    pub const ACK: Self = Self(0x10);
    pub const SYN_ACK: Self = Self::SYN.with(Self::ACK);
    const CONTROL: Self = Self::SYN.with(Self::FIN).with(Self::RST);

    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether the packet neither starts nor ends a connection.
    #[inline(always)]
    pub const fn is_ordinary(self) -> bool {
        self.0 & Self::CONTROL.0 == 0
    }

    /// Whether this is a client's request for a connection.
    #[inline(always)]
    pub const fn opens(self) -> bool {
        self.0 & Self::CONTROL.with(Self::ACK).0 == Self::SYN.0
    }
}
