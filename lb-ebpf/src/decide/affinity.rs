//! Keeping a client with one backend.
//!
//! The choice is a flow of its own, so it is pinned, carried over and kept from floods as any other.

use lb_common::{
    backend::Takes,
    flow::{Kind, State},
    service::Service,
    settings::Features,
};

use super::{carry, track};
use crate::{
    case::Case,
    maps::{self, Registry},
};

const KIND: Kind = Kind::Direct;

/// The case of the client's affinity, if the service has any.
#[inline(always)]
fn affinity(service: &Service, case: &Case) -> Option<&'static mut Case> {
    let spare =
        Case::spare().filter(|_| maps::uses(Features::AFFINITY) && service.affinity != 0)?;
    (spare.key, spare.now, spare.backend) =
        (case.key.affinity(service.affinity), case.now, case.backend);
    spare.place = spare.key.place(&maps::settings().secret);
    Some(spare)
}

/// Sets `case.backend` to the client's, if it has one that still takes new flows.
#[inline(always)]
pub fn recall(service: &Service, case: &mut Case) -> bool {
    let Some(affinity) = affinity(service, case) else { return false };
    if !track::look_up(KIND, affinity) {
        return false;
    }
    let (table, meta) = (maps::flows(KIND, case.key.protocol), affinity.flow.meta);
    let serves = maps::backend(meta.backend())
        .is_some_and(|it| it.takes == Takes::New && it.service == case.service);
    if !serves || table.has_expired(meta, case.now, &Registry) {
        track::remove(KIND as u32, affinity);
        carry::forget(KIND, affinity);
        return false;
    }
    table.advance(&affinity.flow, case.now, |meta| Some(meta.state()));
    case.backend = meta.backend();
    true
}

/// Makes `case.backend` the client's. It is unconfirmed until one of the client's flows is confirmed.
#[inline(always)]
pub fn record(service: &Service, case: &Case) {
    if let Some(affinity) = affinity(service, case)
        && track::admit(KIND as u32, affinity).is_ok()
    {
        maps::flows(KIND, case.key.protocol).publish(&affinity.reservation, State::SEEN, case.now);
    }
}

/// Counts a packet of a confirmed flow as the client's use of its backend.
#[inline(always)]
pub fn keep(service: &Service, case: &Case) {
    let state = case.flow.meta.state();
    if let Some(affinity) =
        affinity(service, case).filter(|_| state.is_active() || state == State::FINISHED)
        && track::look_up(KIND, affinity)
        && affinity.flow.meta.backend() == case.backend
    {
        maps::flows(KIND, case.key.protocol)
            .advance(&affinity.flow, case.now, |_| Some(State::OPEN));
    }
}
