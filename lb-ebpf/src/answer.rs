//! The packets that Weir makes itself, each out of the packet that it answers.

use core::mem::offset_of;

use lb_common::{
    checksum::{self, Sum},
    counters::Reason,
    flow::Segment,
    link::Hop,
    memo::Note,
    net::{Family, Flags, Protocol},
    rate::Allowance,
    time::Tick,
};
use network_types::tcp::TcpHdr;

use crate::{
    case::Case,
    ethernet::Exit,
    frame::{Context, Frame},
    icmp::{self, Icmp},
    ip::{Fresh, Ip, TCP, V4, V6},
    maps,
    packet::Packet,
    subprogram::{Scalar, subprogram},
    sum::sum,
    verdict::{Step, Verdict},
};

/// ICMP errors a second from each CPU, as many as Linux allows itself.
const ERROR_RATE: u32 = 1000;
/// How much of a packet an error quotes, so that the error fits IPv4's 576 bytes.
const QUOTE: usize = 512;

/// Tells the sender of a dissected packet why it was dropped.
#[inline(always)]
pub fn refusal(context: Context, verdict: Verdict, case: &mut Case) -> Verdict {
    refuse(context, verdict.into_bits(), case)
}

subprogram! {
    weir_refuse: fn refuse(context: Context, verdict: u32; case: &mut Case) -> Verdict {
        let (frame, verdict) = (Frame::new(context), Verdict::from_bits(verdict));
        match case.tuple.family {
            Family::V4 => refusal_as::<V4>(frame, verdict, case).into(),
            Family::V6 => refusal_as::<V6>(frame, verdict, case).into(),
        }
    }
}

#[inline(always)]
fn refusal_as<I: Icmp>(frame: Frame, verdict: Verdict, case: &Case) -> Step<Verdict> {
    let packet = case.packet::<I>(&frame).ok_or(verdict)?;
    if !packet.form.has_header() || !packet.ip.is_from_unicast() {
        return Err(verdict);
    }
    let exit = Exit::new(&frame, case.sender)?;
    let message = if verdict.is(Reason::TooBig) {
        I::TOO_BIG
    } else if verdict.is(Reason::TtlExpired) {
        I::TTL_EXPIRED
    } else if packet.protocol == Protocol::Udp {
        I::PORT_UNREACHABLE
    } else if packet.flags.has(Flags::RST) {
        return Err(verdict);
    } else {
        return reset(frame, &packet, case, exit);
    };
    spend_allowance(case.now).ok_or(verdict)?;
    error(frame, &packet, case, exit, (message, verdict.mtu()))
}

#[inline(always)]
fn spend_allowance(now: Tick) -> Option<()> {
    let word = &maps::totals()?.errors;
    word.set(Allowance(Note(word.get())).spend(ERROR_RATE, now)?.0.0);
    Some(())
}

/// Writes the IP header of an answer to `case`, after the link's header.
#[inline(always)]
fn address<I: Ip>(frame: &Frame, case: &Case, exit: Exit, protocol: u8, payload: usize) -> Step<I> {
    let ip = I::at(frame, exit.length()).ok_or(Reason::NoRoom)?;
    let (source, destination) = (case.tuple.destination, case.tuple.source);
    ip.write(&Fresh { source, destination, protocol, payload, class: 0, id: None, label: 0 });
    Ok(ip)
}

/// What a host does with a segment for a closed port (RFC 9293, section 3.10.7.1).
#[inline(always)]
fn reset<I: Ip>(mut frame: Frame, packet: &Packet<I>, case: &Case, exit: Exit) -> Step<Verdict> {
    const LENGTH: usize = size_of::<TcpHdr>();
    let Segment { sequence, acknowledged, data, flags, .. } = case.segment;
    let (sequence, acknowledged, flags) = if flags.has(Flags::ACK) {
        (acknowledged, 0, Flags::RST)
    } else {
        let span =
            u32::from(data) + u32::from(flags.has(Flags::SYN)) + u32::from(flags.has(Flags::FIN));
        (0, sequence.wrapping_add(span), Flags::RST.with(Flags::ACK))
    };
    let length_and_flags = u32::from_le_bytes([(LENGTH as u8 / 4) << 4, flags.0, 0, 0]);
    let words =
        [packet.ports.reversed().0, sequence.to_be(), acknowledged.to_be(), length_and_flags, 0];

    frame.resize(packet.start + I::LENGTH + LENGTH).ok_or(Reason::NoRoom)?;
    exit.make_room(&mut frame, packet.start, 0)?;
    let mut sum = address::<I>(&frame, case, exit, TCP, LENGTH)?.pseudo_header(TCP, LENGTH);
    let tcp = frame.view::<TcpHdr>(exit.length() + I::LENGTH).ok_or(Reason::NoRoom)?;
    for (index, word) in words.into_iter().enumerate() {
        tcp.set(index * 4, word);
        sum = sum + Sum::of(word);
    }
    tcp.set(offset_of!(TcpHdr, check), sum.checksum());
    exit.send(&frame, I::ETHER_TYPE)
}

#[inline(always)]
fn error<I: Ip>(
    mut frame: Frame,
    packet: &Packet<I>,
    case: &Case,
    exit: Exit,
    (message, mtu): (icmp::Message, u16),
) -> Step<Verdict> {
    let quote = packet.length.min(QUOTE);
    let payload = icmp::LENGTH + quote;
    frame.resize(packet.start + quote).ok_or(Reason::NoRoom)?;
    let contents = sum(&frame, packet.start, quote) + Sum::of(message) + Sum::of(mtu.to_be());
    exit.make_room(&mut frame, packet.start, I::LENGTH + icmp::LENGTH)?;

    let ip = address::<I>(&frame, case, exit, I::ICMP, payload)?;
    let pseudo_header =
        if I::FAMILY == Family::V6 { ip.pseudo_header(I::ICMP, payload) } else { Sum::ZERO };
    let header = frame.view::<icmp::Header>(exit.length() + I::LENGTH).ok_or(Reason::NoRoom)?;
    header.set(0, u64::from(message));
    header.set(icmp::MTU, mtu.to_be());
    header.set(icmp::CHECKSUM, (pseudo_header + contents).checksum());
    exit.send(&frame, I::ETHER_TYPE)
}

#[inline(always)]
pub fn is_ping<I: Icmp>(frame: &Frame, start: usize, ip: I) -> bool {
    let header = frame.view::<icmp::Header>(start + I::LENGTH);
    ip.protocol() == I::ICMP
        && ip.is_plain()
        && ip.is_from_unicast()
        && header.is_some_and(|header| header.get::<icmp::Message>(0) == I::ECHO_REQUEST)
        && ip.length() >= I::LENGTH + icmp::LENGTH
        && start + ip.length() <= frame.length()
}

/// Answers what [`is_ping`] accepts. Swapping addresses does not change the pseudo-header's sum.
#[inline(always)]
pub fn echo<I: Icmp>(mut frame: Frame, start: usize, ip: I, sender: Hop) -> Step<Verdict> {
    let exit = Exit::new(&frame, sender)?;
    let header = frame.view::<icmp::Header>(start + I::LENGTH).ok_or(Reason::Malformed)?;
    let change = Sum::of(I::ECHO_REPLY) - Sum::of(I::ECHO_REQUEST);
    header.set(0, I::ECHO_REPLY);
    // A reply may be all zeros, whose checksum is the other form of zero.
    header.set(icmp::CHECKSUM, checksum::nonzero(change.update(header.get(icmp::CHECKSUM))));
    ip.write(&Fresh {
        source: ip.destination(),
        destination: ip.source(),
        protocol: I::ICMP,
        payload: ip.length() - I::LENGTH,
        class: ip.class() & !3,
        id: ip.fragmentable(),
        label: 0,
    });
    exit.make_room(&mut frame, start, 0)?;
    exit.send(&frame, I::ETHER_TYPE)
}
