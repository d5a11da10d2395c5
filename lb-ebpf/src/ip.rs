//! The two IP headers, behind one trait.

use core::mem::offset_of;

use lb_common::{
    checksum::Sum,
    net::{Address, Family},
};
use network_types::{
    eth::EtherType,
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
};

use crate::frame::{Frame, View};

pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;

/// The TTL of packets that start here.
const TTL: u8 = 64;

/// Enough for a copy of either header.
pub type Room = [u64; 5];

/// The fields of a header that Weir makes.
pub struct Fresh {
    pub source: Address,
    pub destination: Address,
    pub protocol: u8,
    pub payload: usize,
    /// DSCP and ECN.
    pub class: u8,
    /// IPv4: the id, if routers may fragment the packet.
    pub id: Option<u16>,
    /// IPv6: the flow label.
    pub label: u16,
}

pub trait Ip: Copy {
    const FAMILY: Family;
    const LENGTH: usize = Self::FAMILY.header_length();
    /// In wire order.
    const ETHER_TYPE: u16;
    /// Its protocol number inside a tunnel.
    const NUMBER: u8;
    const ICMP: u8;

    fn at(frame: &Frame, offset: usize) -> Option<Self>;
    fn over(copy: &mut Room) -> Self;
    fn source(self) -> Address;
    fn destination(self) -> Address;
    fn protocol(self) -> u8;
    /// The length of the whole packet, as the header claims it.
    fn length(self) -> usize;
    fn class(self) -> u8;
    fn ttl(self) -> u8;
    /// Whether the version is right, and nothing lies before the header that `protocol` names.
    fn is_plain(self) -> bool;
    /// If routers may fragment the packet, a number that tells it from others of its flow.
    fn fragmentable(self) -> Option<u16>;

    /// The header's sum, for a checksum that covers it.
    fn sum(self) -> Sum;

    fn write(self, fields: &Fresh);
    fn set_addresses(self, source: Address, destination: Address);
    /// Lowers the TTL by `hops`, and mends the header's checksum for that and for `change`.
    /// Returns what is left of `change` for a checksum that covers the header.
    fn finish(self, hops: u8, change: Sum) -> Sum;

    #[inline(always)]
    fn address_sum(source: Address, destination: Address) -> Sum {
        Sum::of_address(source, Self::FAMILY) + Sum::of_address(destination, Self::FAMILY)
    }

    /// The sum of the pseudo-header that TCP, UDP and ICMPv6 include in their checksums.
    #[inline(always)]
    fn pseudo_header(self, protocol: u8, payload: usize) -> Sum {
        Self::address_sum(self.source(), self.destination())
            + Sum::of(u16::from(protocol).to_be())
            + Sum::of((payload as u16).to_be())
    }
}

#[derive(Clone, Copy)]
pub struct V4(pub View<Ipv4Hdr>);

impl V4 {
    const DONT_FRAGMENT: u16 = 0x4000;
    pub const MORE_FRAGMENTS: u16 = 0x2000;
    pub const OFFSET: u16 = 0x1fff;
    pub const ID: usize = offset_of!(Ipv4Hdr, id);
    const CHECKSUM: usize = offset_of!(Ipv4Hdr, check);

    #[inline(always)]
    pub fn version_and_length(self) -> u8 {
        self.0.get(offset_of!(Ipv4Hdr, vihl))
    }

    /// The flags and the fragment offset.
    #[inline(always)]
    pub fn fragment(self) -> u16 {
        u16::from_be(self.0.get(offset_of!(Ipv4Hdr, frags)))
    }
}

impl Ip for V4 {
    const FAMILY: Family = Family::V4;
    const ETHER_TYPE: u16 = EtherType::Ipv4 as u16;
    const NUMBER: u8 = IpProto::Ipv4 as u8;
    const ICMP: u8 = IpProto::Icmp as u8;

    #[inline(always)]
    fn at(frame: &Frame, offset: usize) -> Option<Self> {
        frame.view(offset).map(Self)
    }

    #[inline(always)]
    fn over(copy: &mut Room) -> Self {
        Self(View::over(copy))
    }

    #[inline(always)]
    fn source(self) -> Address {
        Address::v4(self.0.get(offset_of!(Ipv4Hdr, src_addr)))
    }

    #[inline(always)]
    fn destination(self) -> Address {
        Address::v4(self.0.get(offset_of!(Ipv4Hdr, dst_addr)))
    }

    #[inline(always)]
    fn protocol(self) -> u8 {
        self.0.get(offset_of!(Ipv4Hdr, proto))
    }

    #[inline(always)]
    fn length(self) -> usize {
        u16::from_be(self.0.get(offset_of!(Ipv4Hdr, tot_len))).into()
    }

    #[inline(always)]
    fn class(self) -> u8 {
        self.0.get(offset_of!(Ipv4Hdr, tos))
    }

    #[inline(always)]
    fn ttl(self) -> u8 {
        self.0.get(offset_of!(Ipv4Hdr, ttl))
    }

    #[inline(always)]
    fn is_plain(self) -> bool {
        self.version_and_length() == 0x45
            && self.fragment() & (Self::MORE_FRAGMENTS | Self::OFFSET) == 0
    }

    #[inline(always)]
    fn fragmentable(self) -> Option<u16> {
        // The checksum covers the id and the offset, so fragments of one datagram differ in it.
        (self.fragment() & Self::DONT_FRAGMENT == 0).then(|| self.0.get(Self::CHECKSUM))
    }

    #[inline(always)]
    fn sum(self) -> Sum {
        Sum::ZERO
    }

    #[inline(always)]
    fn write(self, fields: &Fresh) {
        let length = ((Self::LENGTH + fields.payload) as u16).to_be();
        let first = 0x45 | u32::from(fields.class) << 8 | u32::from(length) << 16;
        // An id means nothing in a packet that is never fragmented (RFC 6864).
        let second = fields.id.map_or(u32::from(Self::DONT_FRAGMENT.to_be()) << 16, u32::from);
        let third = u16::from(TTL) | u16::from(fields.protocol) << 8;
        let addresses = Self::address_sum(fields.source, fields.destination);
        let checksum = (Sum::of(first) + Sum::of(second) + Sum::of(third) + addresses).checksum();
        self.0.set(0, first);
        self.0.set(Self::ID, second);
        self.0.set(offset_of!(Ipv4Hdr, ttl), third);
        self.0.set(Self::CHECKSUM, checksum);
        self.set_addresses(fields.source, fields.destination);
    }

    #[inline(always)]
    fn set_addresses(self, source: Address, destination: Address) {
        self.0.set(offset_of!(Ipv4Hdr, src_addr), source.0[0] as u32);
        self.0.set(offset_of!(Ipv4Hdr, dst_addr), destination.0[0] as u32);
    }

    #[inline(always)]
    fn finish(self, hops: u8, change: Sum) -> Sum {
        self.0.set(offset_of!(Ipv4Hdr, ttl), self.ttl() - hops);
        self.0.set(Self::CHECKSUM, (change - Sum::of(hops)).update(self.0.get(Self::CHECKSUM)));
        Sum::ZERO
    }
}

#[derive(Clone, Copy)]
pub struct V6(pub View<Ipv6Hdr>);

impl V6 {
    #[inline(always)]
    fn address(self, offset: usize) -> Address {
        Address([self.0.get(offset), self.0.get(offset + 8)])
    }

    #[inline(always)]
    fn set_address(self, offset: usize, address: Address) {
        self.0.set(offset, address.0[0]);
        self.0.set(offset + 8, address.0[1]);
    }
}

impl Ip for V6 {
    const FAMILY: Family = Family::V6;
    const ETHER_TYPE: u16 = EtherType::Ipv6 as u16;
    const NUMBER: u8 = IpProto::Ipv6 as u8;
    const ICMP: u8 = IpProto::Ipv6Icmp as u8;

    #[inline(always)]
    fn at(frame: &Frame, offset: usize) -> Option<Self> {
        frame.view(offset).map(Self)
    }

    #[inline(always)]
    fn over(copy: &mut Room) -> Self {
        Self(View::over(copy))
    }

    #[inline(always)]
    fn source(self) -> Address {
        self.address(offset_of!(Ipv6Hdr, src_addr))
    }

    #[inline(always)]
    fn destination(self) -> Address {
        self.address(offset_of!(Ipv6Hdr, dst_addr))
    }

    #[inline(always)]
    fn protocol(self) -> u8 {
        self.0.get(offset_of!(Ipv6Hdr, next_hdr))
    }

    #[inline(always)]
    fn length(self) -> usize {
        Self::LENGTH + usize::from(u16::from_be(self.0.get(offset_of!(Ipv6Hdr, payload_len))))
    }

    #[inline(always)]
    fn class(self) -> u8 {
        (u16::from_be(self.0.get(0)) >> 4) as u8
    }

    #[inline(always)]
    fn ttl(self) -> u8 {
        self.0.get(offset_of!(Ipv6Hdr, hop_limit))
    }

    #[inline(always)]
    fn is_plain(self) -> bool {
        self.0.get::<u8>(0) >> 4 == 6
    }

    #[inline(always)]
    fn fragmentable(self) -> Option<u16> {
        None
    }

    #[inline(always)]
    fn sum(self) -> Sum {
        Sum::of_word(self.0.get(0)) + Self::address_sum(self.source(), self.destination())
    }

    #[inline(always)]
    fn write(self, fields: &Fresh) {
        self.0.set(0, (6 << 28 | u32::from(fields.class) << 20 | u32::from(fields.label)).to_be());
        self.0.set(offset_of!(Ipv6Hdr, payload_len), (fields.payload as u16).to_be());
        self.0.set(offset_of!(Ipv6Hdr, next_hdr), u16::from(fields.protocol) | u16::from(TTL) << 8);
        self.set_addresses(fields.source, fields.destination);
    }

    #[inline(always)]
    fn set_addresses(self, source: Address, destination: Address) {
        self.set_address(offset_of!(Ipv6Hdr, src_addr), source);
        self.set_address(offset_of!(Ipv6Hdr, dst_addr), destination);
    }

    #[inline(always)]
    fn finish(self, hops: u8, change: Sum) -> Sum {
        self.0.set(offset_of!(Ipv6Hdr, hop_limit), self.ttl() - hops);
        change
    }
}
