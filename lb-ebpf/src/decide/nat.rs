//! New flows in `nat` and `full-nat`, which need a tuple of their own on the backend's side.

use lb_common::{
    backend::Mode,
    counters::Reason,
    flow::{Kind, State, Translation},
    gauge::Stopwatch,
    hash::reduce,
    ids::AddressId,
    net::{Port, Protocol},
    settings::{Features, NAT_PORTS},
};

use super::{carry, host, schedule, track, watch};
use crate::{
    arrays,
    case::Case,
    frame::Context,
    maps::{self, Registry},
    subprogram::subprogram,
    verdict::Step,
};

/// With two thirds of the ports in use, this many random tries all fail twice in a million.
const ATTEMPTS: u32 = 32;

#[inline(always)]
pub fn start(context: Context, case: &mut Case) -> Step {
    let protocol = case.key.protocol;
    if !case.form.has_header() || (protocol == Protocol::Tcp && !case.segment.flags.opens()) {
        return Err(Reason::NoFlow.into());
    }
    schedule::choose(true, case)?;
    track::admit(Kind::Nat as u32, case)?;

    let bound = (0..ATTEMPTS)
        .any(|attempt| propose(context, attempt, case).is_some() && claim(attempt, case));
    let table = maps::flows(Kind::Nat, protocol);
    if !bound {
        table.release(case.reservation.slot);
        return Err(Reason::PortsExhausted.into());
    }
    let state = if protocol == Protocol::Tcp { State::CALLING } else { State::SEEN };
    table.publish(&case.reservation, state, case.now);
    watch::opened(case.backend, protocol, case.now);
    Ok(())
}

subprogram! {
    /// Picks a source, and binds the reservation to it.
    weir_propose: fn propose(context: Context, attempt: u32; case: &mut Case) -> Option<()> {
        let (service, backend) = (case.service()?, maps::backend(case.backend)?);
        let luck = maps::settings().secret.hash(case.place.hash, u64::from(case.now.bits() << 8 | attempt));
        let port = Port::new(NAT_PORTS.start + reduce(luck, NAT_PORTS.len() as u32) as u16);
        let translation = match backend.mode {
            // The client keeps its port, unless it reaches this backend from there by another VIP.
            Mode::Nat if attempt == 0 => Translation::new(AddressId::NONE, case.key.ports.source()),
            Mode::Nat => Translation::new(AddressId::NONE, port),
            _ if service.sources.count == 0 => Translation::new(backend.source_id, port),
            _ => {
                let source = arrays::source(service.sources.first + reduce(luck << 32, service.sources.count))?;
                Translation::new(AddressId(*source as u16), port)
            }
        };
        case.rewritten = translation.apply(&case.key, backend, &Registry)?;
        if backend.mode == Mode::FullNat && host::would_take_replies(context, case) {
            return None;
        }
        let table = maps::flows(Kind::Nat, case.key.protocol);
        // A UDP flow's first packet is its first request.
        let stopwatch = if case.key.protocol == Protocol::Udp { watch::start(watch::armed(backend)) } else { Stopwatch::STOPPED };
        table.bind(&case.reservation, translation.marked(stopwatch.0), case.sender, &case.rewritten).then_some(())
    }
}

/// Keeps the proposed source if no other flow needs it, and unbinds it otherwise.
#[inline(always)]
fn claim(attempt: u32, case: &mut Case) -> bool {
    let carried = maps::uses(Features::CARRYING) && carry::holds_rewritten(case);
    let free = !carried
        && (!find_rival(case) || (yields(attempt, case) && track::remove(Kind::Nat as u32, case)));
    if !free {
        unbind(case);
    }
    free
}

subprogram! {
    weir_find_rival: fn find_rival(; case: &mut Case) -> bool {
        let table = maps::flows(Kind::Nat, case.key.protocol);
        let rival = table.find_sent(&case.rewritten, Some(case.reservation.slot), &Registry);
        rival.map(|(_, flow)| case.flow = flow).is_some()
    }
}

subprogram! {
    weir_yields: fn yields(attempt: u32; case: &mut Case) -> bool {
        maps::flows(Kind::Nat, case.key.protocol).yields_port(&case.flow, attempt, case.now, &Registry)
    }
}

subprogram! {
    weir_unbind: fn unbind(; case: &mut Case) -> bool {
        maps::flows(Kind::Nat, case.key.protocol).unbind(case.reservation.slot, &case.rewritten)
    }
}
