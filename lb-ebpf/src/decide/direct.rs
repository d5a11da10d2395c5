//! New flows in `dsr`, `ipip` and `gue`, where the balancer sees only the client's half.
//!
//! A SYN leaves only a note, so that a flood never touches the flow table.

use lb_common::{
    backend::Takes,
    counters::{Pressure, Reason},
    flow::{Kind, State},
    ids::BackendId,
    memo::{Memo, Note},
    net::{Flags, Protocol},
    service::Service,
    time::Ticks,
};

use super::{access, schedule, track};
use crate::{case::Case, maps, verdict::Step};

/// A SYN's backend, and the low bits of its sequence number.
#[derive(Clone, Copy)]
struct Handshake(u64);

impl Handshake {
    const SEQUENCE: u32 = (1 << 20) - 1;

    #[inline(always)]
    fn new(case: &Case) -> Self {
        Self(u64::from(case.backend.0) << 20 | u64::from(case.segment.sequence & Self::SEQUENCE))
    }

    /// The handshake in a note, if its backend is the service's and takes this much.
    #[inline(always)]
    fn read(note: Option<Note>, case: &Case, takes: Takes) -> Option<Self> {
        let handshake = Self(note?.content());
        let backend = maps::backend(handshake.backend())?;
        (backend.takes >= takes && backend.service == case.service).then_some(handshake)
    }

    #[inline(always)]
    const fn backend(self) -> BackendId {
        BackendId((self.0 >> 20) as u32)
    }

    /// How far past the SYN this packet lies.
    #[inline(always)]
    const fn distance(self, case: &Case) -> u32 {
        case.segment.sequence.wrapping_sub(self.0 as u32) & Self::SEQUENCE
    }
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
    if let Some(handshake) = Handshake::read(page.read(), case, Takes::Existing) {
        case.backend = handshake.backend();
        // The first ACK to arrive may follow lost data, or data in the SYN.
        if flags.has(Flags::ACK) && (1..1 << 14).contains(&handshake.distance(case)) {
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
    match Handshake::read(page.read(), case, Takes::New) {
        Some(repeated) if repeated.distance(case) == 0 => case.backend = repeated.backend(),
        _ => {
            access::charge(service, case)?;
            schedule::choose(service, case)?;
            schedule::count_connection(case);
        }
    }
    if service.tracked {
        page.write(Handshake::new(case).0);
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
