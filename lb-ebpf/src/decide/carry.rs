//! While the flow table changes size, a flow moves to the new one as soon as a packet needs it.
//! The daemon moves the rest.

use lb_common::{
    flow::{Flow, Kind},
    settings::Features,
};

use super::track::{self, kind_from};
use crate::{
    case::Case,
    maps::{self, Registry},
    subprogram::subprogram,
};

/// Moves the flow of `case.key`, and finds it in its new place.
#[inline(always)]
pub fn request(kind: Kind, case: &mut Case) -> bool {
    find(kind as u32, case) && bring(kind, case)
}

/// Moves the flow that reaches its backend as `case.rewritten`, and finds it in its new place.
#[inline(always)]
pub fn reply(case: &mut Case) -> bool {
    find_sent(true.into(), case) && bring(Kind::Nat, case)
}

/// Whether a flow that has yet to move reaches its backend as `case.rewritten`.
#[inline(always)]
pub fn holds_rewritten(case: &mut Case) -> bool {
    find_sent(false.into(), case)
}

/// Removes the old copy of a flow that has ended, which would come back and take its successor's packets.
#[inline(always)]
pub fn forget(kind: Kind, case: &mut Case) {
    if maps::uses(Features::CARRYING) && find(kind as u32, case) {
        remove(kind as u32, case);
    }
}

#[inline(always)]
fn bring(kind: Kind, case: &mut Case) -> bool {
    case.backend = case.flow.meta.backend();
    if track::admit(kind as u32, case).is_ok() {
        transplant(kind as u32, case);
    }
    if !track::find(kind as u32, case) {
        // Someone else is moving it just now. The old copy still steers this packet, and a slot
        // that does not exist keeps it from being written.
        case.flow.slot = Flow::NOWHERE;
    }
    true
}

subprogram! {
    weir_find_old: fn find(kind: u32; case: &mut Case) -> bool {
        let flow = maps::previous_flows(kind_from(kind), case.key.protocol).find(&case.key, case.place);
        flow.map(|flow| case.flow = flow).is_some()
    }
}

subprogram! {
    weir_find_old_reply: fn find_sent(keep: u32; case: &mut Case) -> bool {
        let table = maps::previous_flows(Kind::Nat, case.tuple.protocol);
        let Some((key, flow)) = table.find_sent(&case.rewritten, None, &Registry) else { return false };
        if keep != 0 {
            (case.key, case.place, case.flow) = (key, key.place(&maps::settings().secret), flow);
        }
        true
    }
}

subprogram! {
    weir_transplant: fn transplant(kind: u32; case: &mut Case) -> bool {
        let table = maps::flows(kind_from(kind), case.key.protocol);
        table.transplant(&case.reservation, &case.key, &case.flow, &Registry)
    }
}

subprogram! {
    weir_remove_old: fn remove(kind: u32; case: &mut Case) -> bool {
        maps::previous_flows(kind_from(kind), case.key.protocol).remove(&case.flow, case.now, &Registry)
    }
}
