//! `dsr`: only the MAC addresses change.

use lb_common::backend::Backend;

use crate::{
    ethernet::Exit,
    frame::Frame,
    ip::Ip,
    packet::Packet,
    verdict::{Step, Verdict},
};

#[inline(always)]
pub fn send<I: Ip>(
    mut frame: Frame,
    packet: &Packet<I>,
    backend: &Backend,
    exit: Exit,
) -> Step<Verdict> {
    super::check_size(packet, backend.mtu.into())?;
    exit.make_room(&mut frame, packet.start, 0)?;
    exit.send(&frame, I::ETHER_TYPE)
}
