//! The full parser, which finds the flow of any packet that has one.

use lb_common::{
    counters::Reason,
    memo::Memo,
    net::{Flags, Ports, Protocol, Tuple},
};

use crate::{
    answer,
    case::Case,
    ethernet::Ethernet,
    frame::{Context, Frame},
    headers::Headers,
    icmp::{self, Icmp},
    ip::{Ip, V4, V6},
    maps,
    packet::{self, Form, Packet},
    path_mtu,
    subprogram::subprogram,
    verdict::{Step, Verdict},
};

subprogram! {
    weir_dissect: pub fn dissect(context: Context; case: &mut Case) -> Step {
        let frame = Frame::new(context);
        let ethernet = Ethernet::parse(&frame).ok_or(Verdict::PASS)?;
        case.sender = ethernet.sender(&frame).ok_or(Verdict::PASS)?;
        case.now = maps::now();
        if ethernet.ether_type == V4::ETHER_TYPE {
            family::<V4>(frame, ethernet.length, case)
        } else {
            family::<V6>(frame, ethernet.length, case)
        }
    }
}

#[inline(always)]
fn family<I: Icmp>(frame: Frame, start: usize, case: &mut Case) -> Step {
    let ip = I::at(&frame, start).ok_or(Verdict::PASS)?;
    if let Some(packet) = Packet::plain(&frame, start, ip) {
        case.describe(&frame, &packet);
        return Ok(());
    }
    // What has no flow is the host's, unless the host would route it back to us.
    let only_ours = maps::vip(ip.destination(), I::FAMILY).is_some_and(|vip| !vip.passes)
        && !ip.is_discovery(&frame, start);
    if only_ours && answer::is_ping(&frame, start, ip) {
        return Err(answer::echo(frame, start, ip, case.sender).into());
    }
    odd(&frame, start, ip, case)
        .map_err(|reason| if only_ours { reason.into() } else { Verdict::PASS })
}

#[inline(always)]
fn odd<I: Icmp>(frame: &Frame, start: usize, ip: I, case: &mut Case) -> Result<(), Reason> {
    let (length, headers) =
        (ip.length(), Headers::after::<I>(frame, start).ok_or(Reason::Malformed)?);
    let (transport, form, id_at) = (headers.transport(), headers.form, headers.id_at());
    if start + length > frame.length() || start + length < transport {
        return Err(Reason::Malformed);
    }
    let (protocol, ports, flags) = (Protocol::Udp, Ports(0), Flags::NONE);
    let mut packet =
        Packet { ip, start, length, transport, form, detail: id_at, protocol, ports, flags };
    if headers.protocol == I::ICMP && form == Form::Whole {
        return error(frame, packet, case);
    }

    // Only a datagram's first fragment shows its ports, so they are noted for the rest.
    let datagram = Tuple { ports: Ports(headers.id), ..packet.tuple() };
    let page = maps::page(Memo::FRAGMENTS, maps::settings().secret.tuple(&datagram), case.now);
    let page = page.ok_or(Reason::OrphanFragment)?;
    if form == Form::LaterFragment {
        let note = page.read().ok_or(Reason::OrphanFragment)?.content();
        packet.protocol = packet::protocol((note >> 32) as u8).ok_or(Reason::Unserved)?;
        packet.ports = Ports(note as u32);
    } else {
        packet.protocol = packet::protocol(headers.protocol).ok_or(Reason::Unserved)?;
        let header = packet::transport(frame, transport, packet.payload(), packet.protocol, form);
        (packet.ports, packet.flags) = header.ok_or(Reason::Malformed)?;
        if form == Form::FirstFragment {
            page.write(u64::from(headers.protocol) << 32 | u64::from(packet.ports.0));
        }
    }
    case.describe(frame, &packet);
    Ok(())
}

/// An ICMP error goes where a packet in answer to the quoted one would go.
#[inline(always)]
fn error<I: Icmp>(frame: &Frame, mut packet: Packet<I>, case: &mut Case) -> Result<(), Reason> {
    let icmp = frame.view::<icmp::Header>(packet.transport).ok_or(Reason::Malformed)?;
    if !I::is_error(icmp.get(0)) {
        return Err(Reason::Unserved);
    }
    let (quote, end) = (packet.transport + icmp::LENGTH, packet.start + packet.length);
    let quoted = I::at(frame, quote).ok_or(Reason::Malformed)?;
    let headers = Headers::after::<I>(frame, quote).ok_or(Reason::Malformed)?;
    let ports = frame.view::<[u8; 8]>(headers.transport()).ok_or(Reason::Malformed)?;
    if headers.transport() + 8 > end || quoted.source() != packet.ip.destination() {
        return Err(Reason::Malformed);
    }
    (packet.form, packet.detail) = (Form::Error, headers.transport());
    packet.ports = Ports(ports.get(0)).reversed();
    case.describe(frame, &packet);
    case.tuple.source = quoted.destination();

    if icmp.get::<icmp::Message>(0) == I::TOO_BIG {
        let mtu = u16::from_be(icmp.get(icmp::MTU)).max(I::LEAST_MTU);
        if path_mtu::unwrap(frame, &headers, case).is_some() {
            (case.tunnel_mtu, case.rewritten.destination) = (mtu.into(), quoted.destination());
            return Ok(());
        }
    }
    let protocol = packet::protocol(headers.protocol).filter(|_| headers.form.has_header());
    case.tuple.protocol = protocol.ok_or(Reason::Unserved)?;
    Ok(())
}
