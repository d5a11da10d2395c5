//! `nat` and `full-nat`, in both directions: one tuple becomes another.

use core::mem::offset_of;

use lb_common::{
    checksum::{self, Sum},
    counters::Reason,
    net::{Address, Ports, Protocol, Tuple},
};
use network_types::{tcp::TcpHdr, udp::UdpHdr};

use crate::{
    ethernet::Exit,
    frame::Frame,
    icmp,
    ip::Ip,
    maps,
    packet::{Form, Packet},
    verdict::{Step, Verdict},
};

#[inline(always)]
pub fn send<I: Ip>(
    mut frame: Frame,
    packet: &Packet<I>,
    exit: Exit,
    mtu: usize,
    from: &Tuple,
    to: &Tuple,
) -> Step<Verdict> {
    super::check_size(packet, mtu)?;
    super::check_ttl(packet)?;
    if packet.form == Form::Error {
        error(&frame, packet, from, to)
    } else {
        message(&frame, packet, from, to)
    }
    .ok_or(Reason::Malformed)?;
    exit.make_room(&mut frame, packet.start, 0)?;
    exit.send(&frame, I::ETHER_TYPE)
}

#[inline(always)]
fn message<I: Ip>(frame: &Frame, packet: &Packet<I>, from: &Tuple, to: &Tuple) -> Option<()> {
    let mut change = readdress(packet.ip, to.source, to.destination);
    if packet.form.has_header() {
        let ports = rewrite_ports(frame, packet.transport, to.ports)?;
        rewrite_checksum(frame, packet.transport, packet.protocol, change + ports)?;
    }
    if packet.form != Form::Whole {
        // Senders that now share a source address may have chosen the same id.
        let secret = &maps::settings().secret;
        let id = frame.view::<u16>(packet.detail)?;
        let old: u16 = id.get(0);
        let new = old ^ secret.hash(secret.fold(from.source, I::FAMILY), 0) as u16;
        id.set(0, new);
        change = change + Sum::of(new) - Sum::of(old);
    }
    packet.ip.finish(1, change);
    Some(())
}

/// Translates an ICMP error and the packet that it quotes, which went the other way (RFC 5508).
#[inline(always)]
fn error<I: Ip>(frame: &Frame, packet: &Packet<I>, from: &Tuple, to: &Tuple) -> Option<()> {
    let header = frame.view::<icmp::Header>(packet.transport)?;
    let quoted = I::at(frame, packet.transport + icmp::LENGTH)?;
    let addresses = readdress(quoted, to.destination, to.source);
    let ports = rewrite_ports(frame, packet.detail, to.ports.reversed())?;
    let mut change = quoted.finish(0, addresses) + ports;
    // A quote may stop short of TCP's checksum.
    if packet.detail + checksum_offset(packet.protocol) + 2 <= packet.start + packet.length {
        change =
            change + rewrite_checksum(frame, packet.detail, packet.protocol, addresses + ports)?;
    }

    // A router keeps its own address only where the flow's far end does.
    let source = if from.source == to.source { packet.ip.source() } else { to.source };
    change = change + packet.ip.finish(1, readdress(packet.ip, source, to.destination));
    header.set(icmp::CHECKSUM, change.update(header.get(icmp::CHECKSUM)));
    Some(())
}

#[inline(always)]
pub fn readdress<I: Ip>(ip: I, source: Address, destination: Address) -> Sum {
    let change =
        I::address_sum(source, destination) - I::address_sum(ip.source(), ip.destination());
    ip.set_addresses(source, destination);
    change
}

#[inline(always)]
fn rewrite_ports(frame: &Frame, transport: usize, ports: Ports) -> Option<Sum> {
    let field = frame.view::<Ports>(transport)?;
    let change = Sum::of(ports.0) - Sum::of(field.get::<u32>(0));
    field.set(0, ports.0);
    Some(change)
}

#[inline(always)]
pub const fn checksum_offset(protocol: Protocol) -> usize {
    match protocol {
        Protocol::Tcp => offset_of!(TcpHdr, check),
        Protocol::Udp => offset_of!(UdpHdr, check),
    }
}

/// Returns the change to the checksum field itself.
#[inline(always)]
fn rewrite_checksum(
    frame: &Frame,
    transport: usize,
    protocol: Protocol,
    change: Sum,
) -> Option<Sum> {
    let field = frame.view::<u16>(transport + checksum_offset(protocol))?;
    let old: u16 = field.get(0);
    let new = match protocol {
        Protocol::Tcp => change.update(old),
        Protocol::Udp if old == 0 => 0,
        Protocol::Udp => checksum::nonzero(change.update(old)),
    };
    field.set(0, new);
    Some(Sum::of(new) - Sum::of(old))
}
