//! The tc programs that send health probes to the VIP on one backend. See [`lb_common::diversion`].

use aya_ebpf::{
    bindings::{
        BPF_F_ADJ_ROOM_ENCAP_L3_IPV4, BPF_F_ADJ_ROOM_ENCAP_L3_IPV6, BPF_F_ADJ_ROOM_ENCAP_L4_UDP,
        BPF_F_MARK_MANGLED_0, BPF_F_NO_PREALLOC, BPF_F_PSEUDO_HDR, TC_ACT_UNSPEC,
        bpf_adj_room_mode::BPF_ADJ_ROOM_MAC,
    },
    helpers::{bpf_skb_load_bytes, bpf_skb_store_bytes},
    macros::{classifier, map},
    maps::HashMap,
    programs::TcContext,
};
use lb_common::{
    backend::Mode,
    checksum::Sum,
    diversion::{Diversion, key},
    net::{Address, Family, Port, Ports},
};

use crate::{
    ethernet::UNTAGGED,
    frame::View,
    icmp::{self, Icmp},
    ip::{Fresh, Ip, Room, UDP, V4, V6},
    modes::{gue, nat},
    packet,
};

#[map]
static DIVERSIONS: HashMap<u32, Diversion> = HashMap::with_max_entries(1 << 17, BPF_F_NO_PREALLOC);

#[classifier]
#[inline(always)]
fn weir_probe_out(context: TcContext) -> i32 {
    match context.skb.protocol() as u16 {
        V4::ETHER_TYPE => outgoing::<V4>(&context),
        V6::ETHER_TYPE => outgoing::<V6>(&context),
        _ => None,
    };
    // The host's other filters still get their say.
    TC_ACT_UNSPEC
}

#[classifier]
#[inline(always)]
fn weir_probe_in(context: TcContext) -> i32 {
    match context.skb.protocol() as u16 {
        V4::ETHER_TYPE => incoming::<V4>(&context),
        V6::ETHER_TYPE => incoming::<V6>(&context),
        _ => None,
    };
    TC_ACT_UNSPEC
}

/// Copies the IP header at `at`. A socket buffer's bytes need not lie in one piece.
#[inline(always)]
fn load<I: Ip>(context: &TcContext, at: usize, room: &mut Room) -> Option<I> {
    // SAFETY: the room is large enough.
    let failed = unsafe {
        bpf_skb_load_bytes(
            context.skb.skb.cast(),
            at as u32,
            room.as_mut_ptr().cast(),
            I::LENGTH as u32,
        )
    };
    Some(I::over(room)).filter(|ip| failed == 0 && ip.is_plain())
}

#[inline(always)]
fn store<const WORDS: usize>(context: &TcContext, at: usize, copy: &[u64; WORDS], length: usize) {
    // SAFETY: every caller's copy has that many bytes.
    unsafe {
        bpf_skb_store_bytes(context.skb.skb, at as u32, copy.as_ptr().cast(), length as u32, 0)
    };
}

/// The diversion that the packet with its IP header at `at` belongs to, if it went `out` from here.
#[inline(always)]
fn find<I: Ip>(context: &TcContext, at: usize, ip: I, out: bool) -> Option<&'static Diversion> {
    let [first, second]: [u32; 2] = context.load(at + I::LENGTH).ok()?;
    let ports = if out { Ports(first) } else { Ports(first).reversed() };
    let ports =
        if ip.protocol() == I::ICMP { Ports::new(Port(second as u16), Port(0)) } else { ports };
    // SAFETY: the daemon does not change an entry in place.
    unsafe { DIVERSIONS.get(key(I::FAMILY, ip.protocol(), ports.source())) }
        .filter(|diversion| diversion.port == ports.destination())
}

/// Gives the packet these addresses, and mends its checksums.
#[inline(always)]
fn readdress<I: Ip>(
    context: &TcContext,
    ip: I,
    room: &Room,
    (source, destination): (Address, Address),
    out: bool,
) {
    let change = nat::readdress(ip, source, destination);
    ip.finish(0, change);
    store(context, UNTAGGED, room, I::LENGTH);
    let offset = match packet::protocol(ip.protocol()) {
        Some(protocol) => nat::checksum_offset(protocol),
        None if I::FAMILY == Family::V6 => icmp::CHECKSUM,
        None => return,
    };
    // On the way in, the flag makes the kernel adjust the card's sum of the packet, which is right
    // only where a header checksum has already made up for the addresses.
    let pseudo = if out || I::FAMILY == Family::V4 { BPF_F_PSEUDO_HDR } else { 0 };
    let flags = pseudo | if ip.protocol() == UDP { BPF_F_MARK_MANGLED_0 } else { 0 };
    _ = context.l4_csum_replace(
        UNTAGGED + I::LENGTH + offset,
        0,
        change.fold().into(),
        flags.into(),
    );
}

#[inline(always)]
fn outgoing<I: Ip>(context: &TcContext) -> Option<()> {
    let mut room = Room::default();
    let ip = load::<I>(context, UNTAGGED, &mut room)?;
    let diversion = find(context, UNTAGGED, ip, true)
        .filter(|diversion| diversion.backend == ip.destination())?;
    readdress(context, ip, &room, (ip.source(), diversion.vip), true);
    if diversion.mode == Mode::Dsr {
        return Some(());
    }

    let in_udp = diversion.mode == Mode::Gue;
    let (between, udp) = if in_udp { (gue::LENGTH, BPF_F_ADJ_ROOM_ENCAP_L4_UDP) } else { (0, 0) };
    let outer = if I::FAMILY == Family::V4 {
        BPF_F_ADJ_ROOM_ENCAP_L3_IPV4
    } else {
        BPF_F_ADJ_ROOM_ENCAP_L3_IPV6
    };
    context
        .adjust_room((I::LENGTH + between) as i32, BPF_ADJ_ROOM_MAC, (outer | udp).into())
        .ok()?;

    let (length, contents) =
        (ip.length(), ip.sum() - ip.pseudo_header(ip.protocol(), ip.length() - I::LENGTH));
    let protocol = if in_udp { UDP } else { I::NUMBER };
    ip.write(&Fresh {
        source: ip.source(),
        destination: diversion.backend,
        protocol,
        payload: between + length,
        class: 0,
        id: None,
        label: 0,
    });
    store(context, UNTAGGED, &room, I::LENGTH);
    if in_udp {
        let mut header = [0; 2];
        gue::write::<I, I>(View::over(&mut header), ip, (0, diversion.gue_port), length, contents);
        store(context, UNTAGGED + I::LENGTH, &header, gue::LENGTH);
    }
    Some(())
}

#[inline(always)]
fn incoming<I: Icmp>(context: &TcContext) -> Option<()> {
    let mut room = Room::default();
    let ip = load::<I>(context, UNTAGGED, &mut room)?;
    let transport = UNTAGGED + I::LENGTH;
    if ip.protocol() == I::ICMP && I::is_error(context.load(transport).ok()?) {
        return error::<I>(context, transport);
    }
    let diversion =
        find(context, UNTAGGED, ip, false).filter(|diversion| diversion.vip == ip.source())?;
    readdress(context, ip, &room, (diversion.backend, ip.destination()), false);
    Some(())
}

/// An error finds its socket by the packet that it quotes.
#[inline(always)]
fn error<I: Ip>(context: &TcContext, transport: usize) -> Option<()> {
    let (mut room, at) = (Room::default(), transport + icmp::LENGTH);
    let quoted = load::<I>(context, at, &mut room)?;
    let diversion = find(context, at, quoted, true)
        .filter(|diversion| diversion.vip == quoted.destination())?;
    let change: Sum = quoted.finish(0, nat::readdress(quoted, quoted.source(), diversion.backend));
    store(context, at, &room, I::LENGTH);
    context.l4_csum_replace(transport + icmp::CHECKSUM, 0, change.fold().into(), 0).ok()
}
