//! Rewriting a packet for its backend, or a reply for its client, and sending it.

mod dsr;
pub mod gue;
pub mod nat;
mod tunnel;

use lb_common::{
    backend::{Backend, Mode},
    counters::Reason,
    flow::Kind,
    ids::BackendId,
    link::Hop,
    net::{Family, Tuple},
    settings::Features,
};

use crate::{
    case::Case,
    ethernet::Exit,
    frame::{Context, Frame},
    ip::{Ip, V4, V6},
    maps,
    packet::Packet,
    subprogram::subprogram,
    verdict::{Step, Verdict},
};

pub type Chosen<'a> = (BackendId, &'a Backend);

/// Sends a packet where the long way decided.
#[inline(always)]
pub fn deliver(context: Context, case: &mut Case) -> Verdict {
    match case.tuple.family {
        Family::V4 => deliver_v4(context, case),
        Family::V6 => deliver_v6(context, case),
    }
}

subprogram! {
    weir_deliver_v4: fn deliver_v4(context: Context; case: &mut Case) -> Verdict {
        deliver_as::<V4>(Frame::new(context), case).into()
    }
}

subprogram! {
    weir_deliver_v6: fn deliver_v6(context: Context; case: &mut Case) -> Verdict {
        deliver_as::<V6>(Frame::new(context), case).into()
    }
}

#[inline(always)]
fn deliver_as<I: Ip>(frame: Frame, case: &Case) -> Step<Verdict> {
    let packet = case.packet::<I>(&frame).ok_or(Reason::Malformed)?;
    if maps::uses(Features::NAT) && case.backend == BackendId::NONE {
        return reply(frame, &packet, case.flow.hop, &case.tuple, &case.rewritten);
    }
    let backend = maps::backend(case.backend).ok_or(Reason::NoBackend)?;
    if maps::uses(Features::NAT) && backend.mode.kind() == Kind::Nat {
        translated(frame, &packet, (case.backend, backend), &case.tuple, &case.rewritten)
    } else {
        direct(frame, &packet, (case.backend, backend), case.place.hash)
    }
}

/// `entropy` is the same for all packets of a flow, and lets routers spread a tunnel's flows.
#[inline(always)]
pub fn direct<I: Ip>(
    frame: Frame,
    packet: &Packet<I>,
    (id, backend): Chosen,
    entropy: u64,
) -> Step<Verdict> {
    let exit = Exit::new(&frame, backend.hop)?;
    let is = |mode| backend.mode == mode && maps::uses(Features::mode(mode));
    let wrap = #[inline(always)]
    |mode| match backend.family {
        Family::V4 => tunnel::send::<I, V4>(frame, packet, (mode, backend), exit, entropy as u16),
        Family::V6 => tunnel::send::<I, V6>(frame, packet, (mode, backend), exit, entropy as u16),
    };
    let verdict = if backend.mode == Mode::Dsr {
        dsr::send(frame, packet, backend, exit)
    } else if is(Mode::Ipip) {
        wrap(Mode::Ipip)
    } else if is(Mode::Gue) {
        wrap(Mode::Gue)
    } else {
        Err(Reason::NoBackend.into())
    }?;
    count(id, packet.length);
    Ok(verdict)
}

#[inline(always)]
pub fn translated<I: Ip>(
    frame: Frame,
    packet: &Packet<I>,
    (id, backend): Chosen,
    from: &Tuple,
    to: &Tuple,
) -> Step<Verdict> {
    let verdict =
        nat::send(frame, packet, Exit::new(&frame, backend.hop)?, backend.mtu.into(), from, to)?;
    count(id, packet.length);
    Ok(verdict)
}

#[inline(always)]
pub fn reply<I: Ip>(
    frame: Frame,
    packet: &Packet<I>,
    hop: Hop,
    from: &Tuple,
    to: &Tuple,
) -> Step<Verdict> {
    let exit = Exit::new(&frame, hop)?;
    nat::send(frame, packet, exit, exit.link.mtu.into(), from, to)
}

#[inline(always)]
fn count(backend: BackendId, bytes: usize) {
    if let Some(traffic) = maps::traffic(backend) {
        traffic.packets.bump(1);
        traffic.bytes.bump(bytes as u64);
    }
}

#[inline(always)]
fn check_size<I>(packet: &Packet<I>, mtu: usize) -> Step {
    if packet.length <= mtu { Ok(()) } else { Err(Verdict::too_big(mtu)) }
}

#[inline(always)]
fn check_ttl<I: Ip>(packet: &Packet<I>) -> Step {
    if packet.ip.ttl() > 1 { Ok(()) } else { Err(Reason::TtlExpired.into()) }
}
