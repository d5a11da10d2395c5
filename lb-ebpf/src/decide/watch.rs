//! Counting and timing a backend's connections, for schedulers and for passive checks.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use lb_common::{
    backend::{Backend, Watch},
    flow::{Segment, State},
    gauge::{Gauge, Stopwatch},
    ids::BackendId,
    net::Protocol,
    schedule::Load,
    settings::Features,
    time::Tick,
};

use crate::{
    maps::{self, GAUGES},
    subprogram::subprogram,
};

#[inline(always)]
fn gauge(id: BackendId) -> Option<&'static Gauge> {
    let watched = maps::uses(Features::GAUGES) && maps::backend(id)?.watch != Watch::Nothing;
    watched.then(|| GAUGES.get(id.0)).flatten()
}

/// A connection has been scheduled.
#[inline(always)]
pub fn opened(backend: BackendId, protocol: Protocol, now: Tick) {
    if let Some(traffic) = maps::traffic(backend) {
        traffic.connections.bump(1);
    }
    if maps::uses(Features::GAUGES) {
        let tcp = i32::from(protocol == Protocol::Tcp);
        adjust(backend.0, 1 - tcp, tcp, now.bits());
    }
}

#[inline(always)]
pub fn answered(backend: BackendId) {
    if let Some(traffic) = maps::traffic(backend) {
        traffic.answered.bump(1);
    }
}

/// A flow has changed its state. A UDP flow counts from its start until a recount misses it.
#[inline(always)]
pub fn change(backend: BackendId, protocol: Protocol, before: State, after: State, now: Tick) {
    if maps::uses(Features::GAUGES) && protocol == Protocol::Tcp && before != after {
        // A refused handshake is left to fade, or a backend that refuses would look idle.
        let completed = before == State::ANSWERED;
        adjust(
            backend.0,
            i32::from(after.is_active()) - i32::from(before.is_active()),
            -i32::from(completed),
            now.bits(),
        );
    }
}

subprogram! {
    weir_adjust: fn adjust(backend: u32, active: i32, handshakes: i32, now: u32) -> Option<()> {
        let gauge = gauge(BackendId(backend))?;
        gauge.active.add(i64::from(active).cast_unsigned());
        if handshakes != 0 {
            gauge.add_handshakes(handshakes.into(), Tick::from_bits(now));
        }
        Some(())
    }
}

#[inline(always)]
fn microseconds() -> u32 {
    // SAFETY: the helper has no preconditions.
    (unsafe { bpf_ktime_get_ns() } / 1000) as u32
}

/// The stopwatch of a new NAT flow.
#[inline(always)]
pub fn armed(backend: &Backend) -> Stopwatch {
    if backend.watch == Watch::ResponseTime { Stopwatch::ARMED } else { Stopwatch::STOPPED }
}

#[inline(always)]
pub fn start(stopwatch: Stopwatch) -> Stopwatch {
    if maps::uses(Features::GAUGES) && stopwatch == Stopwatch::ARMED {
        Stopwatch::started(microseconds())
    } else {
        stopwatch
    }
}

#[inline(always)]
pub fn request(stopwatch: Stopwatch, segment: &Segment) -> Stopwatch {
    if segment.data > 0 { start(stopwatch) } else { stopwatch }
}

/// A backend that speaks first is not timed.
#[inline(always)]
pub fn reply(
    backend: BackendId,
    stopwatch: Stopwatch,
    protocol: Protocol,
    segment: &Segment,
) -> Stopwatch {
    if stopwatch == Stopwatch::STOPPED || (protocol == Protocol::Tcp && segment.data == 0) {
        return stopwatch;
    }
    if let Some(gauge) = gauge(backend)
        && let Some(sample) = stopwatch.read(microseconds())
    {
        gauge.time.set(Load::smooth(gauge.time.get() as u32, sample).into());
    }
    Stopwatch::STOPPED
}
