//! Choosing a backend for a new flow.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use lb_common::{
    counters::Reason,
    hash::mix,
    ids::{BackendId, ServiceId},
    net::Tuple,
    schedule::{self, Field, Load},
    service::{Pool, Roll, Service, slot_of},
    settings::Features,
    time::Tick,
    word::opaque,
};

use super::{access, affinity};
use crate::{
    case::Case,
    maps::{self, GAUGES, MEMBERS, TABLES, TURNS, WEIGHTS},
    subprogram::subprogram,
    verdict::Step,
};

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
            case.backend = by_table(case.service, service, &case.tuple)?;
        }
        affinity::record(service, case);
        Ok(())
    }
}

#[inline(always)]
pub fn by_table(id: ServiceId, service: &Service, tuple: &Tuple) -> Step<BackendId> {
    let pool = maps::pool(id.index(tuple.family));
    let position = owner(pool, slot_of(service.hash.hash(maps::settings().seed, tuple)));
    Ok(position.and_then(|position| member(pool, position, id)).ok_or(Reason::NoBackend)?)
}

#[inline(always)]
fn owner(pool: Pool, slot: usize) -> Option<u32> {
    Some((*TABLES.get(pool.table())?.get(opaque(slot))?).into())
}

#[inline(always)]
fn member(pool: Pool, position: u32, service: ServiceId) -> Option<BackendId> {
    let id = MEMBERS.get(pool.members() + position)?.backend;
    // A CPU that stalled here for long enough may have read a table that has since been reused.
    (maps::backend(id)?.service == service).then_some(id)
}

subprogram! {
    weir_by_rule: fn by_rule(; case: &mut Case) -> Option<()> {
        let (service, index) = (case.service()?, case.service.index(case.tuple.family));
        let pool = maps::pool(index);
        let roll: Roll = bytemuck::cast(*MEMBERS.get(pool.members().wrapping_sub(1))?);
        let hash = service.hash.hash(maps::settings().seed, &case.tuple);
        // SAFETY: the helper has no preconditions.
        let luck = mix(unsafe { bpf_get_prandom_u32() }.into());
        let position = schedule::choose(service.scheduler, &Live { index, pool, roll, now: case.now }, hash, luck)?;
        case.backend = member(pool, position, case.service)?;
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
        Some(TURNS.get(self.index)?.add(1).checked_rem(self.roll.slots.into())? as usize)
    }

    #[inline(always)]
    fn weight_through(&self, position: u32) -> Option<u64> {
        Some(WEIGHTS.get(self.pool.members() + position)?.through())
    }

    #[inline(always)]
    fn load(&self, position: u32) -> Option<Load> {
        let at = self.pool.members() + position;
        let (member, weight) = (MEMBERS.get(at)?, WEIGHTS.get(at)?.own());
        let gauge = GAUGES.get(member.backend.0)?;
        Some(Load {
            active: gauge.busy(self.now),
            weight,
            time: gauge.time.get() as u32,
            limit: member.max_connections,
        })
    }
}
