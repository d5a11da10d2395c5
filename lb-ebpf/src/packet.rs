//! A parsed TCP or UDP packet.

use core::mem::offset_of;

use lb_common::{
    flow::Segment,
    net::{Flags, Ports, Protocol, Tuple},
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use crate::{
    frame::Frame,
    ip::{Ip, TCP, UDP},
};

/// Where TCP keeps its header's length and its flags.
const TCP_LENGTH: usize = offset_of!(TcpHdr, ack_seq) + 4;
const TCP_FLAGS: usize = TCP_LENGTH + 1;

/// How much of a transport's message a packet holds.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
#[repr(u8)]
pub enum Form {
    #[default]
    Whole,
    FirstFragment,
    LaterFragment,
    /// It is an ICMP error, and the transport header is in the packet that it quotes.
    Error,
}

impl Form {
    /// Whether the packet has a TCP or UDP header of its own.
    #[inline(always)]
    pub const fn has_header(self) -> bool {
        matches!(self, Self::Whole | Self::FirstFragment)
    }
}

#[derive(Clone, Copy)]
pub struct Packet<I> {
    pub ip: I,
    /// Where the IP header starts in the frame.
    pub start: usize,
    /// The length of the IP packet, which may be followed by padding.
    pub length: usize,
    /// Where the TCP, UDP or ICMP header starts in the frame.
    pub transport: usize,
    pub form: Form,
    /// Where a fragment's id, or an error's quoted transport header, lies in the frame.
    pub detail: usize,
    pub protocol: Protocol,
    pub ports: Ports,
    pub flags: Flags,
}

/// The protocol with this number, if Weir balances it.
#[inline(always)]
pub const fn protocol(number: u8) -> Option<Protocol> {
    match number {
        TCP => Some(Protocol::Tcp),
        UDP => Some(Protocol::Udp),
        _ => None,
    }
}

#[inline(always)]
pub const fn number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => TCP,
        Protocol::Udp => UDP,
    }
}

/// Reads the ports and flags at `at`, if the header there agrees that `payload` bytes follow.
#[inline(always)]
pub fn transport(
    frame: &Frame,
    at: usize,
    payload: usize,
    protocol: Protocol,
    form: Form,
) -> Option<(Ports, Flags)> {
    match protocol {
        Protocol::Tcp => {
            let tcp = frame.view::<TcpHdr>(at)?;
            let length = usize::from(tcp.get::<u8>(TCP_LENGTH) >> 4) * 4;
            (length >= size_of::<TcpHdr>() && length <= payload)
                .then(|| (Ports(tcp.get(0)), Flags(tcp.get(TCP_FLAGS))))
        }
        Protocol::Udp => {
            let udp = frame.view::<UdpHdr>(at)?;
            let claimed = usize::from(u16::from_be(udp.get(offset_of!(UdpHdr, len))));
            let length = if form == Form::Whole { claimed } else { size_of::<UdpHdr>() };
            (length >= size_of::<UdpHdr>() && length <= payload)
                .then(|| (Ports(udp.get(0)), Flags::NONE))
        }
    }
}

impl<I: Ip> Packet<I> {
    /// Parses the common kind: whole, in one buffer, and with no IP options or extensions.
    #[inline(always)]
    pub fn plain(frame: &Frame, start: usize, ip: I) -> Option<Self> {
        Self::plain_as(protocol(ip.protocol())?, frame, start, ip)
    }

    /// The same, for a caller that has looked at the protocol.
    #[inline(always)]
    pub fn plain_as(protocol: Protocol, frame: &Frame, start: usize, ip: I) -> Option<Self> {
        let length = ip.length();
        if !ip.is_plain() || start + length > frame.linear_length() {
            return None;
        }
        let at = start + I::LENGTH;
        let (ports, flags) =
            transport(frame, at, length.checked_sub(I::LENGTH)?, protocol, Form::Whole)?;
        Some(Self {
            ip,
            start,
            length,
            transport: at,
            form: Form::Whole,
            detail: 0,
            protocol,
            ports,
            flags,
        })
    }

    /// The length of the transport's header and data.
    #[inline(always)]
    pub fn payload(&self) -> usize {
        self.start + self.length - self.transport
    }

    #[inline(always)]
    pub fn tuple(&self) -> Tuple {
        Tuple {
            source: self.ip.source(),
            destination: self.ip.destination(),
            ports: self.ports,
            protocol: self.protocol,
            family: I::FAMILY,
            padding: 0,
        }
    }

    #[inline(always)]
    pub fn segment(&self, frame: &Frame) -> Segment {
        let present = self.protocol == Protocol::Tcp && self.form.has_header();
        match frame.view::<TcpHdr>(self.transport) {
            Some(tcp) if present => Segment {
                sequence: u32::from_be(tcp.get(offset_of!(TcpHdr, seq))),
                acknowledged: u32::from_be(tcp.get(offset_of!(TcpHdr, ack_seq))),
                data: (self.payload() - usize::from(tcp.get::<u8>(TCP_LENGTH) >> 4) * 4) as u16,
                flags: self.flags,
                padding: 0,
            },
            _ => Segment::default(),
        }
    }
}
