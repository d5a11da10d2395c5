//! Choosing a backend for a new flow.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use lb_common::{
    backend::Takes,
    counters::Reason,
    hash::mix,
    ids::ServiceId,
    net::{Family, Tuple},
    schedule::{self, Field, Load},
    service::{Pool, Roll, Service, slot_of},
    settings::Features,
    time::Tick,
    word::{opaque, rounds},
};

use super::{access, affinity};
use crate::{
    arrays,
    case::Case,
    maps::{self, GAUGES, TABLES},
    modes::Chosen,
    subprogram::subprogram,
    verdict::Step,
};

const TRIES: usize = 16;

/// Sets `case.backend`. A packet that `opens` a connection counts against its client's rate.
#[inline(always)]
pub fn choose(opens: bool, case: &mut Case) -> Step {
    pick(opens.into(), case)
}

subprogram! {
    weir_pick: fn pick(opens: u32; case: &mut Case) -> Step {
        let service = case.service().ok_or(Reason::Unserved)?;
        if opens != 0 {
            access::charge(service, case)?;
        }
        if affinity::recall(service, case) {
            return Ok(());
        }
        if maps::uses(Features::SCHEDULERS) && !service.by_table {
            by_rule(case).ok_or(Reason::NoBackend)?;
        } else {
            by_rehashing(service, case)?;
        }
        affinity::record(service, case);
        Ok(())
    }
}

/// A backend that fails is marked at once, and its many tables may take a while to follow.
#[inline(always)]
fn by_rehashing(service: &Service, case: &mut Case) -> Step {
    let mut hash = hash(service, &case.tuple);
    for _ in rounds(TRIES) {
        if let Some((backend, _)) = by_table(case.service, case.tuple.family, hash) {
            case.backend = backend;
            return Ok(());
        }
        hash = mix(hash);
    }
    Err(Reason::NoBackend.into())
}

/// The backend that the service's table gives for this hash, if it takes new flows.
#[inline(always)]
pub fn by_table(service: ServiceId, family: Family, hash: u64) -> Option<Chosen<'static>> {
    let pool = maps::pool(service.index(family));
    member(pool, owner(pool, slot_of(hash))?, service, Takes::New)
}

#[inline(always)]
pub fn hash(service: &Service, tuple: &Tuple) -> u64 {
    service.hash.hash(maps::settings().seed, tuple)
}

#[inline(always)]
fn owner(pool: Pool, slot: usize) -> Option<u32> {
    Some((*TABLES.get(pool.table())?.get(opaque(slot))?).into())
}

#[inline(always)]
fn member(pool: Pool, position: u32, service: ServiceId, takes: Takes) -> Option<Chosen<'static>> {
    let id = arrays::member(pool.members() + position)?.backend;
    // A CPU that stalled here for long enough may have read a table that has since been reused.
    let backend = maps::backend(id)?;
    (backend.service == service && backend.takes >= takes).then_some((id, backend))
}

subprogram! {
    weir_by_rule: fn by_rule(; case: &mut Case) -> Option<()> {
        let (service, index) = (case.service()?, case.service.index(case.tuple.family));
        let pool = maps::pool(index);
        let roll: Roll = bytemuck::cast(*arrays::member(pool.members().wrapping_sub(1))?);
        // SAFETY: the helper has no preconditions.
        let luck = mix(unsafe { bpf_get_prandom_u32() }.into());
        let position = schedule::choose(service.scheduler, &Live { index, pool, roll, now: case.now }, hash(service, &case.tuple), luck)?;
        // A backend that has gone out during the choice is better than none.
        case.backend = member(pool, position, case.service, Takes::Existing)?.0;
        Some(())
    }
}

/// A pool, as its maps have it.
struct Live {
    index: u32,
    pool: Pool,
    roll: Roll,
    now: Tick,
}

impl Field for Live {
    #[inline(always)]
    fn size(&self) -> u32 {
        self.roll.members
    }

    #[inline(always)]
    fn owner(&self, slot: usize) -> Option<u32> {
        owner(self.pool, slot)
    }

    #[inline(always)]
    fn next_turn(&self) -> Option<usize> {
        Some(arrays::turns(self.index)?.add(1).checked_rem(self.roll.slots.into())? as usize)
    }

    #[inline(always)]
    fn weight_through(&self, position: u32) -> Option<u64> {
        Some(arrays::weight(self.pool.members() + position)?.through())
    }

    #[inline(always)]
    fn load(&self, position: u32) -> Option<Load> {
        let at = self.pool.members() + position;
        let (member, weight) = (arrays::member(at)?, arrays::weight(at)?.own());
        Some(GAUGES.get(member.backend.0)?.load(weight, member.max_connections, self.now))
    }
}
