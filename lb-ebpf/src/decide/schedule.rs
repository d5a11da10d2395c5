//! Choosing a backend for a new flow.

use lb_common::{
    counters::Reason,
    ids::BackendId,
    service::{Service, slot_of},
    word::opaque,
};

use crate::{
    case::Case,
    maps::{self, MEMBERS, TABLES},
    verdict::Step,
};

#[inline(always)]
pub fn choose(service: &Service, case: &mut Case) -> Step {
    case.backend = look_up(service, case).ok_or(Reason::NoBackend)?;
    Ok(())
}

#[inline(always)]
fn look_up(service: &Service, case: &Case) -> Option<BackendId> {
    let pool = maps::pool(case.service.index(case.tuple.family));
    let slot = slot_of(service.hash.hash(maps::settings().seed, &case.tuple));
    let position = *TABLES.get(pool.table())?.get(opaque(slot))?;
    let id = BackendId(*MEMBERS.get(pool.members() + u32::from(position))? as u32);
    // A CPU that stalled here for long enough may have read a table that has since been reused.
    (maps::backend(id)?.service == case.service).then_some(id)
}

#[inline(always)]
pub fn count_connection(case: &Case) {
    if let Some(traffic) = maps::traffic(case.backend) {
        traffic.connections.bump(1);
    }
}
