//! The path of nearly every packet: one of a flow that lies where its hash points, or one that the
//! lookup table alone steers.
//!
//! `None` sends the packet the long way, unchanged. That gives the same result, only later.

use core::hint::cold_path;

use lb_common::{
    backend::{Backend, Shortcut, Takes},
    flow::{Flow, Key, Kind, LEASE, Place, State},
    gauge::Stopwatch,
    net::Tuple,
    service::Vip,
    settings::Features,
    time::Ticks,
};

use crate::{
    decide::{direct, schedule},
    ethernet::Ethernet,
    frame::Frame,
    ip::Ip,
    maps::{self, Registry},
    modes,
    packet::Packet,
    verdict::Verdict,
};

#[inline(always)]
pub fn request<I: Ip>(
    frame: Frame,
    ethernet: &Ethernet,
    packet: &Packet<I>,
    vip: &Vip,
) -> Option<Verdict> {
    let tuple = packet.tuple();
    let key = Key::new(&tuple, vip.id);
    let place = key.place(&maps::settings().secret);
    let holds = |kind| vip.tracks(kind, packet.protocol);
    let step = |kind| move |state: State| state.after_request(kind, packet.flags, false, Ticks(0));

    if !packet.flags.opens() {
        if maps::uses(Features::DIRECT) && holds(Kind::Direct) {
            let flow = maps::flows(Kind::Direct, packet.protocol).glance(&key, place)?;
            let backend = settled(
                Kind::Direct,
                packet,
                &flow,
                flow.meta.state().is_settled(),
                step(Kind::Direct),
            )?;
            return Some(
                modes::direct(frame, packet, (flow.meta.backend(), backend), place.hash).into(),
            );
        }
        if maps::uses(Features::NAT) && holds(Kind::Nat) {
            let flow = maps::flows(Kind::Nat, packet.protocol).glance(&key, place)?;
            let unchanged = flow.meta.state().is_settled()
                && flow.hop.mac() == ethernet.source()
                && !is_timing(&flow);
            let backend = settled(Kind::Nat, packet, &flow, unchanged, step(Kind::Nat))?;
            let sent = flow.translation.apply(&key, backend, &Registry)?;
            return Some(
                modes::translated(frame, packet, (flow.meta.backend(), backend), &tuple, &sent)
                    .into(),
            );
        }
    }
    fresh(frame, ethernet, packet, vip, (&tuple, place))
}

/// A SYN that surely has no flow, or any packet of a service that tracks none.
#[inline(always)]
fn fresh<I: Ip>(
    frame: Frame,
    ethernet: &Ethernet,
    packet: &Packet<I>,
    vip: &Vip,
    (tuple, place): (&Tuple, Place),
) -> Option<Verdict> {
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
pub fn reply<I: Ip>(frame: Frame, packet: &Packet<I>) -> Option<Verdict> {
    let tuple = packet.tuple();
    let (key, flow) =
        maps::flows(Kind::Nat, packet.protocol).glance_sent(&tuple.reversed(), &Registry)?;
    let step = |state: State| Some(state.after_reply(packet.flags, Ticks(0)));
    settled(Kind::Nat, packet, &flow, flow.meta.state().is_active() && !is_timing(&flow), step)?;
    let answer = key.request(&Registry)?.reversed();
    Some(modes::reply(frame, packet, flow.hop, &tuple, &answer).into())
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
    if backend.shortcut == Shortcut::Never || backend.takes == Takes::Nothing {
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
