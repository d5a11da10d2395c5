//! `ipip`, and the outer header of `gue` (RFC 2003, RFC 2473, and RFC 6040 for ECN).

use lb_common::{
    backend::{Backend, Mode},
    checksum::Sum,
    counters::Reason,
};

use super::gue;
use crate::{
    ethernet::Exit,
    frame::Frame,
    ip::{Fresh, Ip, UDP},
    packet::Packet,
    verdict::{Step, Verdict},
};

#[inline(always)]
pub fn send<Inner: Ip, Outer: Ip>(
    mut frame: Frame,
    packet: &Packet<Inner>,
    (mode, backend): (Mode, &Backend),
    exit: Exit,
    entropy: u16,
) -> Step<Verdict> {
    let in_udp = mode == Mode::Gue;
    let between = if in_udp { gue::LENGTH } else { 0 };
    super::check_size(packet, usize::from(backend.mtu).wrapping_sub(Outer::LENGTH + between))?;
    super::check_ttl(packet)?;

    packet.ip.finish(1, Sum::ZERO);
    let (class, id) = (packet.ip.class(), packet.ip.fragmentable());
    let contents = if in_udp { gue::contents::<Inner, Outer>(&frame, packet) } else { Sum::ZERO };

    exit.make_room(&mut frame, packet.start, Outer::LENGTH + between)?;
    let outer = Outer::at(&frame, exit.length()).ok_or(Reason::NoRoom)?;
    outer.write(&Fresh {
        source: backend.source,
        destination: backend.address,
        protocol: if in_udp { UDP } else { Inner::NUMBER },
        payload: between + packet.length,
        class,
        id: id.map(|id| id ^ entropy),
        label: entropy,
    });
    if in_udp {
        let header = frame.view(exit.length() + Outer::LENGTH).ok_or(Reason::NoRoom)?;
        gue::write::<Inner, Outer>(header, outer, (entropy, backend.port), packet.length, contents);
    }
    exit.send(&frame, Outer::ETHER_TYPE)
}
