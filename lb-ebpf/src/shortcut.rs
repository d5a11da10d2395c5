//! The path of nearly every packet: an ordinary one, of a flow that lies where its hash points.
//!
//! `None` sends the packet the long way, unchanged. That gives the same result, only later.

use lb_common::{
    backend::{Backend, Takes},
    flow::{Flow, Key, Kind, LEASE, State},
    service::Vip,
    settings::Features,
};

use crate::{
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
    if !packet.flags.is_ordinary() {
        return None;
    }
    let tuple = packet.tuple();
    let key = Key::new(&tuple, vip.id);
    let place = key.place(&maps::settings().secret);
    let holds = |features, kind| maps::uses(features) && vip.tracks(kind, packet.protocol);

    if holds(Features::DIRECT, Kind::Direct)
        && let Some(flow) = maps::flows(Kind::Direct, packet.protocol).glance(&key, place)
    {
        let backend = settled(Kind::Direct, packet, &flow, flow.meta.state().is_settled())?;
        return Some(
            modes::direct(frame, packet, (flow.meta.backend(), backend), place.hash).into(),
        );
    }
    if holds(Features::NAT, Kind::Nat) {
        let flow = maps::flows(Kind::Nat, packet.protocol).glance(&key, place)?;
        let unchanged = flow.meta.state().is_settled() && flow.hop.mac() == ethernet.source();
        let backend = settled(Kind::Nat, packet, &flow, unchanged)?;
        let sent = flow.translation.apply(&key, backend, &Registry)?;
        return Some(
            modes::translated(frame, packet, (flow.meta.backend(), backend), &tuple, &sent).into(),
        );
    }
    None
}

#[inline(always)]
pub fn reply<I: Ip>(frame: Frame, packet: &Packet<I>) -> Option<Verdict> {
    if !packet.flags.is_ordinary() {
        return None;
    }
    let tuple = packet.tuple();
    let (key, flow) =
        maps::flows(Kind::Nat, packet.protocol).glance_sent(&tuple.reversed(), &Registry)?;
    settled(Kind::Nat, packet, &flow, flow.meta.state().is_active())?;
    let answer = key.request(&Registry)?.reversed();
    Some(modes::reply(frame, packet, flow.hop, &tuple, &answer).into())
}

/// The flow's backend, if the packet leaves the flow as it is but for its time of last use.
#[inline(always)]
fn settled<I: Ip>(
    kind: Kind,
    packet: &Packet<I>,
    flow: &Flow,
    unchanged: bool,
) -> Option<&'static Backend> {
    let backend = maps::backend(flow.meta.backend()).filter(|_| unchanged)?;
    if !backend.shortcut || backend.takes == Takes::Nothing {
        return None;
    }
    let now = maps::now();
    if !now.within(LEASE, flow.meta.used()) {
        if flow.meta.state() != State::OPEN || !now.within(backend.idle, flow.meta.used()) {
            return None;
        }
        maps::flows(kind, packet.protocol).renew(flow, now);
    }
    Some(backend)
}
