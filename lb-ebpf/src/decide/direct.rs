//! New flows in `dsr`, `ipip` and `gue`, where the balancer sees only the client's half.
//!
//! A SYN leaves only a note, so that a flood never touches the flow table.

use lb_common::{
    backend::Takes,
    counters::{Pressure, Reason},
    flow::{Kind, State},
    memo::{Handshake, Memo, Note},
    net::{Flags, Protocol},
    service::Service,
    time::Ticks,
};

use super::{access, schedule, track};
use crate::{case::Case, maps, verdict::Step};

/// The handshake in a note, if its backend is the service's and takes this much.
#[inline(always)]
fn handshake(note: Option<Note>, case: &Case, takes: Takes) -> Option<Handshake> {
    let handshake = Handshake(note?.content());
    let backend = maps::backend(handshake.backend())?;
    (backend.takes >= takes && backend.service == case.service).then_some(handshake)
}

#[inline(always)]
pub fn start(service: &Service, case: &mut Case) -> Step {
    let flags = case.segment.flags;
    if flags.opens() {
        return syn(service, case);
    }
    if !service.tracked {
        return schedule::choose(service, case);
    }
    if case.key.protocol == Protocol::Udp {
        let opens = case.form.has_header();
        if opens {
            access::charge(service, case)?;
        }
        schedule::choose(service, case)?;
        if opens && remember(State::SEEN, case) {
            schedule::count_connection(case);
        }
        return Ok(());
    }

    let page = maps::page(Memo::HANDSHAKES, case.place.hash, case.now).ok_or(Reason::NoBackend)?;
    let mut state = State::SEEN;
    if let Some(handshake) = handshake(page.read(), case, Takes::Existing) {
        case.backend = handshake.backend();
        // The first ACK to arrive may follow lost data, or data in the SYN.
        if flags.has(Flags::ACK)
            && (1..1 << 14).contains(&handshake.distance(case.segment.sequence))
        {
            state = State::OPEN;
        }
    } else {
        // It may have come from another balancer, where the same hash chose its backend.
        schedule::choose(service, case)?;
    }
    let state = state.after_request(Kind::Direct, flags, false, Ticks(0)).unwrap_or(state);
    if case.form.has_header() && (state == State::CLOSED || remember(state, case)) {
        page.erase();
    }
    Ok(())
}

#[inline(always)]
fn syn(service: &Service, case: &mut Case) -> Step {
    let page = maps::page(Memo::HANDSHAKES, case.place.hash, case.now).ok_or(Reason::NoBackend)?;
    match handshake(page.read(), case, Takes::New) {
        Some(repeated) if repeated.distance(case.segment.sequence) == 0 => {
            case.backend = repeated.backend()
        }
        _ => {
            access::charge(service, case)?;
            schedule::choose(service, case)?;
            schedule::count_connection(case);
        }
    }
    if service.tracked {
        page.write(Handshake::new(case.backend, case.segment.sequence).0);
    }
    Ok(())
}

/// Makes a flow if there is room. Without one, the hash still leads to the same backend.
#[inline(always)]
fn remember(state: State, case: &mut Case) -> bool {
    let admitted = track::admit(Kind::Direct as u32, case);
    match admitted {
        Ok(()) => {
            _ = maps::flows(Kind::Direct, case.key.protocol).publish(
                &case.reservation,
                state,
                case.now,
            )
        }
        Err(verdict) if verdict.is(Reason::FlowsFull) => maps::count(Pressure::Untracked),
        Err(_) => {}
    }
    admitted.is_ok()
}
