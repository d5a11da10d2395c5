//! A NAT backend's packet and the flow table.

use lb_common::{
    backend::Takes,
    counters::Reason,
    flow::{Kind, Meta, State},
    gauge::Stopwatch,
    ids::BackendId,
    net::Flags,
    settings::Features,
};

use super::{carry, watch};
use crate::{
    case::Case,
    maps::{self, Registry},
    subprogram::subprogram,
    verdict::{Step, Verdict},
};

/// Whether the packet is a reply in some flow, which is then `case.flow`.
#[inline(always)]
pub fn find(case: &mut Case) -> bool {
    case.rewritten = case.tuple.reversed();
    search(case) || (maps::uses(Features::CARRYING) && carry::reply(case))
}

subprogram! {
    weir_find_reply: fn search(; case: &mut Case) -> bool {
        let found = maps::flows(Kind::Nat, case.tuple.protocol).find_sent(&case.rewritten, None, &Registry);
        found.map(|found| (case.key, case.flow) = found).is_some()
    }
}

subprogram! {
    weir_follow: pub fn follow(; case: &mut Case) -> Step {
        let (table, flow, flags) = (maps::flows(Kind::Nat, case.tuple.protocol), &case.flow, case.segment.flags);
        if maps::backend(flow.meta.backend()).is_none_or(|backend| backend.takes == Takes::Nothing) {
            return Err(Reason::BackendCut.into());
        }
        if table.has_expired(flow.meta, case.now, &Registry) {
            return Err(Verdict::PASS);
        }
        if case.form.has_header() {
            let (backend, state) = (flow.meta.backend(), flow.meta.state());
            if !state.is_handshake() {
                table.set_mark(flow, watch::reply(backend, Stopwatch(flow.translation.mark()), table.protocol, &case.segment).0);
            } else if flags.has(Flags::SYN_ACK) {
                table.set_mark(flow, case.segment.sequence);
            }
            let step = |meta: Meta| Some(meta.state().after_reply(flags, case.now.since(meta.used())));
            if let Some((before, after)) = table.advance(flow, case.now, step) {
                if matches!((before, after), (State::CALLING, State::ANSWERED) | (State::SEEN, State::OPEN)) {
                    watch::answered(backend);
                }
                watch::change(backend, table.protocol, before, after, case.now);
            }
        }
        case.backend = BackendId::NONE;
        case.rewritten = case.key.request(&Registry).ok_or(Reason::NoFlow)?.reversed();
        Ok(())
    }
}
