//! The path of nearly every packet: one of a flow that lies where its hash points, or one that the
//! lookup table alone steers.
//!
//! `None` sends the packet the long way, unchanged. That gives the same result, only later.

use core::{
    hint::cold_path,
    ops::ControlFlow::{Break, Continue},
};

use lb_common::{
    backend::{Backend, Guess, Shortcut},
    flow::{Flow, Key, Kind, LEASE, Place, State},
    gauge::Stopwatch,
    ids::AddressId,
    memo::Memo,
    net::{Port, Ports, Protocol, Tuple},
    service::Vip,
    settings::Features,
    time::Ticks,
};

use crate::{
    arrays,
    decide::{direct, schedule},
    ethernet::Ethernet,
    frame::Frame,
    ip::{Ip, TCP, UDP},
    maps::{self, Memos, Registry},
    modes::{self, Chosen},
    packet::Packet,
    verdict::Verdict,
};

/// A backend in a direct mode, and the hash that spreads a tunnel's flows.
type Choice = (Chosen<'static>, u64);

/// Parses a packet, and gives each protocol its own copy of `path`, in which its table is a constant.
#[inline(always)]
fn by_protocol<I: Ip, T>(
    frame: &Frame,
    start: usize,
    ip: I,
    path: impl Fn(Packet<I>) -> Option<T>,
) -> Option<T> {
    match ip.protocol() {
        TCP => path(Packet::plain_as(Protocol::Tcp, frame, start, ip)?),
        UDP => path(Packet::plain_as(Protocol::Udp, frame, start, ip)?),
        _ => None,
    }
}

#[inline(always)]
pub fn request<I: Ip>(frame: Frame, ethernet: &Ethernet, ip: I, vip: &Vip) -> Option<Verdict> {
    let outcome = by_protocol(
        &frame,
        ethernet.length,
        ip,
        #[inline(always)]
        |packet| {
            let holds = |kind| !packet.flags.opens() && vip.tracks(kind, packet.protocol);
            Some(if holds(Kind::Direct) {
                Continue((packet, tracked(&packet, vip)?))
            } else if holds(Kind::Nat) && maps::uses(Features::NAT) {
                Break(translated(frame, ethernet, &packet, vip)?)
            } else {
                Continue((packet, fresh(&frame, ethernet, &packet, vip)?))
            })
        },
    );
    // The direct modes share one copy of their rewrites.
    Some(match outcome? {
        Continue((packet, (chosen, entropy))) => {
            modes::direct(frame, &packet, chosen, entropy).into()
        }
        Break(verdict) => verdict,
    })
}

#[inline(always)]
fn locate(tuple: &Tuple, vip: &Vip) -> (Key, Place) {
    let key = Key::new(tuple, vip.id);
    (key, key.place(&maps::settings().secret))
}

#[inline(always)]
fn tracked<I: Ip>(packet: &Packet<I>, vip: &Vip) -> Option<Choice> {
    let (kind, (key, place)) = (Kind::Direct, locate(&packet.tuple(), vip));
    let flow = maps::flows(kind, packet.protocol).glance(&key, place);
    let flow = flow.filter(|flow| flow.meta.state().is_settled())?;
    let step = || State::OPEN.after_request(kind, packet.flags, false, Ticks(0));
    Some(((flow.meta.backend(), proceed(kind, packet, &flow, step)?), place.hash))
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
    if !flow.meta.state().is_settled() || flow.hop.mac() != ethernet.source() || is_timing(&flow) {
        return None;
    }
    let step = || State::OPEN.after_request(kind, packet.flags, false, Ticks(0));
    let backend = proceed(kind, packet, &flow, step)?;
    let sent = flow.translation.apply(&key, backend, &Registry)?;
    Some(modes::translated(frame, packet, (flow.meta.backend(), backend), &tuple, &sent).into())
}

/// A SYN that surely has no flow, or any packet of a service that tracks none.
#[inline(always)]
fn fresh<I: Ip>(
    frame: &Frame,
    ethernet: &Ethernet,
    packet: &Packet<I>,
    vip: &Vip,
) -> Option<Choice> {
    let (tuple, opens) = (packet.tuple(), packet.flags.opens());
    // The host's own connections and the replies of `full-nat` may also come to a VIP, but open nothing.
    let surely_ours = opens || !(vip.passes || maps::may_reply(tuple.source));
    if maps::uses(Features::CARRYING) || !surely_ours || vip.tracks(Kind::Nat, packet.protocol) {
        return None;
    }
    let ((_, place), table) = (locate(&tuple, vip), maps::flows(Kind::Direct, packet.protocol));
    if opens {
        // These two and the lookup table each miss the cache, and so do it together.
        table.prefetch_tags(place);
        Memo::HANDSHAKES.prefetch(&Memos, place.hash);
    }
    let (id, service) = maps::service(vip, &tuple).filter(|(_, service)| service.plain)?;
    let chosen = schedule::by_table(id, I::FAMILY, schedule::hash(service, &tuple))?;
    ethernet.sender(frame)?;
    if !opens {
        return Some((chosen, place.hash));
    }
    if vip.tracks(Kind::Direct, packet.protocol) && table.may_hold(place) {
        return None;
    }
    let sequence = packet.segment(frame).sequence;
    let backend = direct::syn((id, service), place, sequence, maps::now(), || Ok(chosen.0)).ok()?;
    Some((
        if backend == chosen.0 { chosen } else { (backend, maps::backend(backend)?) },
        place.hash,
    ))
}

#[inline(always)]
pub fn reply<I: Ip>(frame: Frame, ethernet: &Ethernet, ip: I) -> Option<Verdict> {
    by_protocol(
        &frame,
        ethernet.length,
        ip,
        #[inline(always)]
        |packet| {
            let (table, tuple) = (maps::flows(Kind::Nat, packet.protocol), packet.tuple());
            let sent = tuple.reversed();
            let guess = arrays::guess(Guess::place(tuple.source))?;
            if guess.vip != AddressId::NONE {
                let port =
                    if guess.port == Port::SAME { sent.ports.destination() } else { guess.port };
                let request = Tuple { ports: Ports::new(sent.ports.source(), port), ..sent };
                table.prefetch_home(&Key::new(&request, guess.vip));
            }
            let (key, flow) = table.glance_sent(&sent, &Registry)?;
            if !flow.meta.state().is_active() || is_timing(&flow) {
                return None;
            }
            proceed(Kind::Nat, &packet, &flow, || {
                Some(State::OPEN.after_reply(packet.flags, Ticks(0)))
            })?;
            let answer = key.request(&Registry)?.reversed();
            Some(modes::reply(frame, &packet, flow.hop, &tuple, &answer).into())
        },
    )
}

#[inline(always)]
fn is_timing(flow: &Flow) -> bool {
    Stopwatch(flow.translation.mark()) != Stopwatch::STOPPED && maps::uses(Features::GAUGES)
}

/// The flow's backend, if the packet leaves the flow as it is, or takes an open one a `step` on.
#[inline(always)]
fn proceed<I: Ip>(
    kind: Kind,
    packet: &Packet<I>,
    flow: &Flow,
    step: impl Fn() -> Option<State>,
) -> Option<&'static Backend> {
    let now = maps::now();
    if packet.flags.is_ordinary() && now.within(LEASE, flow.meta.used()) {
        return maps::backend(flow.meta.backend()).filter(|it| it.shortcut != Shortcut::Never);
    }
    cold_path();
    let backend = maps::backend(flow.meta.backend())?;
    let may_step = backend.shortcut == Shortcut::Always
        && flow.meta.state() == State::OPEN
        && now.within(backend.idle, flow.meta.used());
    maps::flows(kind, packet.protocol).renew(flow, step().filter(|_| may_step)?, now)?;
    Some(backend)
}
