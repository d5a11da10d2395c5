//! New flows in `dsr`, `ipip` and `gue`, where the balancer sees only the client's half.
//!
//! A SYN leaves only a note, so that a flood never touches the flow table.

use lb_common::{
    backend::Takes,
    counters::{Pressure, Reason},
    flow::{Kind, Meta, Place, State},
    ids::{BackendId, ServiceId},
    memo::{Handshake, Memo, Page},
    net::{Flags, Protocol},
    service::Service,
    time::{Tick, Ticks},
};

use super::{schedule, track, watch};
use crate::{case::Case, maps, verdict::Step};

/// The handshake on a page, if its backend is the service's and takes this much.
#[inline(always)]
fn handshake(page: &Page, service: ServiceId, takes: Takes) -> Option<Handshake> {
    let handshake = Handshake(page.read()?.content());
    let backend = maps::backend(handshake.backend())?;
    (backend.takes >= takes && backend.service == service).then_some(handshake)
}

/// The backend for a SYN: the one that it went to before, or else the one that `choose` gives.
#[inline(always)]
pub fn syn(
    (id, service): (ServiceId, &Service),
    place: Place,
    sequence: u32,
    now: Tick,
    mut choose: impl FnMut() -> Step<BackendId>,
) -> Step<BackendId> {
    let page = maps::page(Memo::HANDSHAKES, place.hash, now).ok_or(Reason::NoBackend)?;
    let backend = match handshake(&page, id, Takes::New) {
        Some(repeated) if repeated.distance(sequence) == 0 => repeated.backend(),
        _ => {
            let backend = choose()?;
            watch::opened(backend, Protocol::Tcp, now);
            backend
        }
    };
    if service.tracked {
        page.write(Handshake::new(backend, sequence).0);
    }
    Ok(backend)
}

/// Sets `case.backend`, and `case.flow.meta` to that of the flow that it made, if any.
#[inline(always)]
pub fn start(service: &Service, case: &mut Case) -> Step {
    let (flags, sequence) = (case.segment.flags, case.segment.sequence);
    case.flow.meta = Meta::FREE;
    if flags.opens() {
        let (id, place, now) = (case.service, case.place, case.now);
        case.backend = syn((id, service), place, sequence, now, || {
            schedule::choose(true, case).map(|()| case.backend)
        })?;
        return Ok(());
    }

    let page = maps::page(Memo::HANDSHAKES, case.place.hash, case.now).ok_or(Reason::NoBackend)?;
    let (protocol, keeps) = (case.key.protocol, service.tracked && case.form.has_header());
    let handshake =
        handshake(&page, case.service, Takes::Existing).filter(|_| protocol == Protocol::Tcp);
    let mut state = State::SEEN;
    if let Some(handshake) = handshake {
        case.backend = handshake.backend();
        // The first ACK to arrive may follow lost data, or data in the SYN.
        if flags.has(Flags::ACK) && (1..1 << 14).contains(&handshake.distance(sequence)) {
            state = State::OPEN;
        }
    } else {
        // A TCP flow may have come from another balancer, where the same hash chose its backend.
        schedule::choose(keeps && protocol == Protocol::Udp, case)?;
    }

    let state = state.after_request(Kind::Direct, flags, false, Ticks(0)).unwrap_or(state);
    if !keeps || (state != State::CLOSED && !remember(state, case)) {
        return Ok(());
    }
    if protocol == Protocol::Udp {
        watch::opened(case.backend, protocol, case.now);
    } else if handshake.is_some() {
        page.erase();
        watch::answered(case.backend);
        watch::change(case.backend, protocol, State::ANSWERED, state, case.now);
    }
    Ok(())
}

/// Makes a flow if there is room. Without one, a hash still leads to the same backend.
#[inline(always)]
fn remember(state: State, case: &mut Case) -> bool {
    let admitted = track::admit(Kind::Direct as u32, case);
    match admitted {
        Ok(()) => {
            case.flow.meta = maps::flows(Kind::Direct, case.key.protocol).publish(
                &case.reservation,
                state,
                case.now,
            );
        }
        Err(verdict) if verdict.is(Reason::FlowsFull) => maps::count(Pressure::Untracked),
        Err(_) => {}
    }
    admitted.is_ok()
}
