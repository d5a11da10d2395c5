//! A client's packet and the flow table.

use lb_common::{
    backend::{Backend, Takes},
    counters::{Pressure, Reason},
    flow::{Kind, Refusal, State},
    gauge::Stopwatch,
    ids::ServiceId,
    net::Flags,
    settings::Features,
};

use super::{carry, watch};
use crate::{
    case::Case,
    maps::{self, Registry},
    subprogram::subprogram,
    verdict::Step,
};

/// Subprograms take integers.
#[inline(always)]
pub const fn kind_from(number: u32) -> Kind {
    if number == Kind::Direct as u32 { Kind::Direct } else { Kind::Nat }
}

/// Whether `case.key` has a flow, which is then `case.flow`.
#[inline(always)]
pub fn look_up(kind: Kind, case: &mut Case) -> bool {
    let found =
        maps::flows(kind, case.key.protocol).may_hold(case.place) && find(kind as u32, case);
    found || (maps::uses(Features::CARRYING) && carry::request(kind, case))
}

/// Continues the packet's flow, if it has one that may go on.
#[inline(always)]
pub fn resume(kind: Kind, case: &mut Case) -> bool {
    if !look_up(kind, case) {
        return false;
    }
    // A SYN for a service that is gone starts nothing, so it must end nothing.
    if case.segment.flags.opens() && case.service == ServiceId::NONE {
        return false;
    }
    if proceed(kind as u32, case).is_some() {
        return true;
    }
    let ended = case.flow.meta;
    if remove(kind as u32, case) {
        watch::change(ended.backend(), case.key.protocol, ended.state(), State::CLOSED, case.now);
    }
    carry::forget(kind, case);
    false
}

subprogram! {
    weir_find: pub fn find(kind: u32; case: &mut Case) -> bool {
        let flow = maps::flows(kind_from(kind), case.key.protocol).find(&case.key, case.place);
        flow.map(|flow| case.flow = flow).is_some()
    }
}

subprogram! {
    weir_proceed: fn proceed(kind: u32; case: &mut Case) -> Option<()> {
        let table = maps::flows(kind_from(kind), case.key.protocol);
        let backend = maps::backend(case.flow.meta.backend())?;
        if table.has_expired(case.flow.meta, case.now, &Registry) || starts_afresh(backend, case) {
            return None;
        }
        case.backend = case.flow.meta.backend();
        if table.kind == Kind::Nat {
            case.rewritten = case.flow.translation.apply(&case.key, backend, &Registry)?;
        }
        if case.form.has_header() {
            advance(table.kind, backend, case);
        }
        Some(())
    }
}

/// Whether the packet is a SYN that must be scheduled, although its tuple has a flow.
#[inline(always)]
fn starts_afresh(backend: &Backend, case: &Case) -> bool {
    let stays = case.flow.meta.state().owns_syn()
        && backend.takes == Takes::New
        && backend.service == case.service;
    case.segment.flags.opens() && !stays
}

#[inline(always)]
fn advance(kind: Kind, backend: &Backend, case: &mut Case) {
    let (table, flow, segment) = (maps::flows(kind, case.key.protocol), &case.flow, &case.segment);
    // A backend that speaks first may have sent a window of data by the time that we see an ACK.
    let beyond_syn = segment.acknowledged.wrapping_sub(flow.translation.mark()).wrapping_sub(1);
    let acknowledges = segment.flags.has(Flags::ACK) && beyond_syn < 1 << 16;
    let change = table.advance(flow, case.now, |meta| {
        meta.state().after_request(kind, segment.flags, acknowledges, case.now.since(meta.used()))
    });
    let (before, after) = change.unwrap_or((flow.meta.state(), flow.meta.state()));
    watch::change(case.backend, table.protocol, before, after, case.now);
    if kind == Kind::Nat {
        if flow.hop != case.sender {
            table.set_hop(flow, case.sender);
        }
        if !after.is_handshake() {
            let stopwatch = if before.is_handshake() {
                watch::armed(backend)
            } else {
                Stopwatch(flow.translation.mark())
            };
            table.set_mark(flow, watch::request(stopwatch, segment).0);
        }
    }
    case.flow.meta = case.flow.meta.with(after, case.now);
}

subprogram! {
    /// Removes `case.flow`.
    weir_remove: pub fn remove(kind: u32; case: &mut Case) -> bool {
        maps::flows(kind_from(kind), case.key.protocol).remove(&case.flow, case.now, &Registry)
    }
}

subprogram! {
    /// Reserves a slot for `case.key` and `case.backend`.
    weir_admit: pub fn admit(kind: u32; case: &mut Case) -> Step {
        let table = maps::flows(kind_from(kind), case.key.protocol);
        case.reservation = table.admit(&case.key, case.backend, case.now, &Registry).map_err(|refusal| {
            if refusal == Refusal::Full { Reason::FlowsFull } else { Reason::Contended }
        })?;
        if case.reservation.evicted != 0 {
            maps::count(Pressure::Evicted);
        }
        Ok(())
    }
}
