//! The one way out, where every drop is counted.

use core::hint::cold_path;

use aya_ebpf::bindings::xdp_action::XDP_DROP;
use aya_log_ebpf::debug;
use lb_common::counters::Reason;

use crate::{maps, subprogram::subprogram, verdict::Verdict};

/// Returns the verdict's XDP action.
#[inline(always)]
pub fn count(verdict: Verdict) -> u32 {
    verdict.action().unwrap_or_else(|| {
        cold_path();
        record(verdict.reason() as u32);
        XDP_DROP
    })
}

/// Whether the sender should hear of the drop. Such a packet has not been changed.
#[inline(always)]
pub const fn deserves_answer(verdict: Verdict) -> bool {
    verdict.is(Reason::NoBackend)
        || verdict.is(Reason::NoFlow)
        || verdict.is(Reason::TooBig)
        || verdict.is(Reason::TtlExpired)
}

subprogram! {
    weir_record: fn record(reason: u32) -> Option<()> {
        maps::totals()?.drops.get(reason as usize)?.bump(1);
        // The daemon puts the reason's name in place of its number.
        debug!(&(), target: "drop", "{}", reason);
        Some(())
    }
}
