//! `gue`: UDP, and the four-byte header of Generic UDP Encapsulation's variant 0.

use core::mem::offset_of;

use lb_common::{
    checksum::{self, Sum},
    net::{Family, Port, Ports, Protocol},
};
use network_types::udp::UdpHdr;

use crate::{
    frame::{Frame, View},
    ip::{Ip, UDP},
    packet::{self, Form, Packet},
    sum::sum,
};

const GUE: usize = size_of::<UdpHdr>();
pub const LENGTH: usize = GUE + 4;
type Header = [u8; LENGTH];

/// The protocol inside, if the UDP header at `at` is followed by one of our GUE headers.
#[inline(always)]
pub fn protocol(frame: &Frame, at: usize) -> Option<u8> {
    let header: u32 = frame.view::<Header>(at)?.get(GUE);
    (header & !0xff00 == 0).then_some((header >> 8) as u8)
}

/// The sum of the inner packet, which IPv6 needs since its UDP checksum is not optional.
#[inline(always)]
pub fn contents<Inner: Ip, Outer: Ip>(frame: &Frame, packet: &Packet<Inner>) -> Sum {
    if Outer::FAMILY == Family::V4 {
        return Sum::ZERO;
    }
    let covered = packet.protocol == Protocol::Tcp
        || frame.view::<UdpHdr>(packet.transport).is_some_and(|udp| {
            let length = u16::from_be(udp.get(offset_of!(UdpHdr, len)));
            udp.get::<u16>(offset_of!(UdpHdr, check)) != 0
                && usize::from(length) == packet.payload()
        });
    if covered && packet.form == Form::Whole && packet.transport == packet.start + Inner::LENGTH {
        // A transport's checksum makes its bytes cancel the pseudo-header, so they need no reading.
        packet.ip.sum() - packet.ip.pseudo_header(packet::number(packet.protocol), packet.payload())
    } else {
        sum(frame, packet.start, packet.length)
    }
}

#[inline(always)]
pub fn write<Inner: Ip, Outer: Ip>(
    header: View<Header>,
    outer: Outer,
    (entropy, port): (u16, Port),
    inner_length: usize,
    contents: Sum,
) {
    let ports = Ports::new(Port::new(entropy | 0xc000), port).0;
    let length = ((LENGTH + inner_length) as u16).to_be();
    let gue = u32::from(Inner::NUMBER) << 8;
    let checksum = match Outer::FAMILY {
        Family::V4 => 0,
        Family::V6 => {
            let headers = Sum::of(ports) + Sum::of(length) + Sum::of(gue);
            checksum::nonzero(
                (outer.pseudo_header(UDP, LENGTH + inner_length) + headers + contents).checksum(),
            )
        }
    };
    header.set(0, ports);
    header.set(offset_of!(UdpHdr, len), length);
    header.set(offset_of!(UdpHdr, check), checksum);
    header.set(GUE, gue);
}
