//! The path of nearly every packet: one of a flow that lies where its hash points, or one that the
//! lookup table alone steers.
//!
//! `None` sends the packet the long way, unchanged. That gives the same result, only later.

use core::hint::cold_path;

use lb_common::{
    backend::{Backend, Shortcut},
    flow::{Flow, Key, Kind, LEASE, Place, State},
    gauge::Stopwatch,
    net::{Flags, Protocol, Tuple},
    service::Vip,
    settings::Features,
    time::Ticks,
};

use crate::{
    decide::{direct, schedule},
    ethernet::Ethernet,
    frame::Frame,
    ip::{Ip, TCP, UDP},
    maps::{self, Registry},
    modes,
    packet::Packet,
    verdict::Verdict,
};

/// Parses a packet, and gives each protocol its own copy of `path`, in which its table is a constant.
#[inline(always)]
fn by_protocol<I: Ip>(
    frame: &Frame,
    start: usize,
    ip: I,
    path: impl Fn(&Packet<I>) -> Option<Verdict>,
) -> Option<Verdict> {
    match ip.protocol() {
        TCP => path(&Packet::plain_as(Protocol::Tcp, frame, start, ip)?),
        UDP => path(&Packet::plain_as(Protocol::Udp, frame, start, ip)?),
        _ => None,
    }
}

#[inline(always)]
pub fn request<I: Ip>(frame: Frame, ethernet: &Ethernet, ip: I, vip: &Vip) -> Option<Verdict> {
    by_protocol(
        &frame,
        ethernet.length,
        ip,
        #[inline(always)]
        |packet| {
            let holds = |kind| !packet.flags.opens() && vip.tracks(kind, packet.protocol);
            if holds(Kind::Direct) && maps::uses(Features::DIRECT) {
                direct(frame, packet, vip)
            } else if holds(Kind::Nat) && maps::uses(Features::NAT) {
                translated(frame, ethernet, packet, vip)
            } else {
                fresh(frame, ethernet, packet, vip)
            }
        },
    )
}

#[inline(always)]
fn locate(tuple: &Tuple, vip: &Vip) -> (Key, Place) {
    let key = Key::new(tuple, vip.id);
    (key, key.place(&maps::settings().secret))
}

#[inline(always)]
fn step(kind: Kind, flags: Flags) -> impl Fn(State) -> Option<State> {
    move |state| state.after_request(kind, flags, false, Ticks(0))
}

#[inline(always)]
fn direct<I: Ip>(frame: Frame, packet: &Packet<I>, vip: &Vip) -> Option<Verdict> {
    let (kind, (key, place)) = (Kind::Direct, locate(&packet.tuple(), vip));
    let flow = maps::flows(kind, packet.protocol).glance(&key, place)?;
    let backend =
        settled(kind, packet, &flow, flow.meta.state().is_settled(), step(kind, packet.flags))?;
    Some(modes::direct(frame, packet, (flow.meta.backend(), backend), place.hash).into())
}

#[inline(always)]
fn translated<I: Ip>(
    frame: Frame,
    ethernet: &Ethernet,
    packet: &Packet<I>,
    vip: &Vip,
) -> Option<Verdict> {
    let (kind, tuple) = (Kind::Nat, packet.tuple());
    let (key, place) = locate(&tuple, vip);
    let flow = maps::flows(kind, packet.protocol).glance(&key, place)?;
    let unchanged =
        flow.meta.state().is_settled() && flow.hop.mac() == ethernet.source() && !is_timing(&flow);
    let backend = settled(kind, packet, &flow, unchanged, step(kind, packet.flags))?;
    let sent = flow.translation.apply(&key, backend, &Registry)?;
    Some(modes::translated(frame, packet, (flow.meta.backend(), backend), &tuple, &sent).into())
}

/// A SYN that surely has no flow, or any packet of a service that tracks none.
#[inline(always)]
fn fresh<I: Ip>(
    frame: Frame,
    ethernet: &Ethernet,
    packet: &Packet<I>,
    vip: &Vip,
) -> Option<Verdict> {
    let tuple = &packet.tuple();
    let (_, place) = locate(tuple, vip);
    let opens = packet.flags.opens();
    // The host's own connections and the replies of `full-nat` may also come to a VIP, but open nothing.
    let surely_ours = opens || !(vip.passes || maps::may_reply(tuple.source));
    if !maps::uses(Features::DIRECT)
        || maps::uses(Features::CARRYING)
        || !surely_ours
        || vip.tracks(Kind::Nat, packet.protocol)
    {
        return None;
    }
    if vip.tracks(Kind::Direct, packet.protocol)
        && maps::flows(Kind::Direct, packet.protocol).may_hold(place)
    {
        return None;
    }
    ethernet.sender(&frame)?;
    let (id, service) = maps::service(vip, tuple).filter(|(_, service)| service.plain)?;
    let by_table = #[inline(always)]
    || schedule::by_table(id, I::FAMILY, schedule::hash(service, tuple));
    let backend = if opens {
        direct::syn((id, service), place, packet.segment(&frame).sequence, maps::now(), by_table)
    } else {
        by_table()
    }
    .ok()?;
    Some(modes::direct(frame, packet, (backend, maps::backend(backend)?), place.hash).into())
}

#[inline(always)]
pub fn reply<I: Ip>(frame: Frame, ethernet: &Ethernet, ip: I) -> Option<Verdict> {
    by_protocol(
        &frame,
        ethernet.length,
        ip,
        #[inline(always)]
        |packet| {
            let tuple = packet.tuple();
            let (key, flow) = maps::flows(Kind::Nat, packet.protocol)
                .glance_sent(&tuple.reversed(), &Registry)?;
            let step = |state: State| Some(state.after_reply(packet.flags, Ticks(0)));
            settled(
                Kind::Nat,
                packet,
                &flow,
                flow.meta.state().is_active() && !is_timing(&flow),
                step,
            )?;
            let answer = key.request(&Registry)?.reversed();
            Some(modes::reply(frame, packet, flow.hop, &tuple, &answer).into())
        },
    )
}

#[inline(always)]
fn is_timing(flow: &Flow) -> bool {
    maps::uses(Features::GAUGES) && Stopwatch(flow.translation.mark()) != Stopwatch::STOPPED
}

/// The flow's backend, if the packet leaves the flow as it is, or takes an open one a `step` on.
#[inline(always)]
fn settled<I: Ip>(
    kind: Kind,
    packet: &Packet<I>,
    flow: &Flow,
    eligible: bool,
    step: impl Fn(State) -> Option<State>,
) -> Option<&'static Backend> {
    let backend = maps::backend(flow.meta.backend()).filter(|_| eligible)?;
    if backend.shortcut == Shortcut::Never {
        return None;
    }
    let now = maps::now();
    if !(packet.flags.is_ordinary() && now.within(LEASE, flow.meta.used())) {
        cold_path();
        if backend.shortcut != Shortcut::Always
            || flow.meta.state() != State::OPEN
            || !now.within(backend.idle, flow.meta.used())
        {
            return None;
        }
        maps::flows(kind, packet.protocol).renew(flow, step(State::OPEN)?, now)?;
    }
    Some(backend)
}
