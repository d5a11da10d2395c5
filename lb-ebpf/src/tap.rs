//! `weir capture`: copying a packet before and after the long way.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, xdp_action::XDP_REDIRECT},
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::{Array, RingBuf},
};
use lb_common::{
    flow::Meta,
    ids::{BackendId, ServiceId},
    net::Ports,
    settings::Features,
    tap::{Look, Report, Tap},
    time::{Tick, Ticks},
    word::{Word, opaque},
};

use crate::{
    case::Case,
    ethernet::Ethernet,
    frame::{Context, Frame},
    ip::{Ip, V4, V6},
    maps,
    subprogram::{Scalar, subprogram},
    verdict::Verdict,
};

/// A daemon that is killed cannot close the tap, so it closes by itself after this long.
const LEASE: Ticks = Ticks::seconds(3);

#[map]
static TAP: Array<Tap> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// One for each CPU. It is too large for a per-CPU map.
#[map]
static DRAFTS: Array<Draft> = Array::with_max_entries(1, 0);
#[map]
static REPORTS: RingBuf = RingBuf::with_byte_size(1, 0);

#[repr(C)]
struct Draft {
    report: Report,
    bytes: [u8; 2 * Tap::ROOM],
}

#[inline(always)]
fn open() -> Option<(&'static Tap, &'static mut Draft)> {
    let tap =
        TAP.get(0).filter(|tap| maps::now().since(Tick::from_bits(tap.renewed as u32)) <= LEASE)?;
    // SAFETY: a CPU handles one packet at a time.
    Some((tap, unsafe { &mut *DRAFTS.get_ptr_mut(maps::cpu())? }))
}

/// Whether a frame may be wanted, and so must go the long way.
#[inline(always)]
pub fn may_want(frame: &Frame) -> bool {
    #[inline(always)]
    fn is_ours<I: Ip>(ip: I) -> bool {
        maps::vip(ip.destination(), I::FAMILY).is_some() || maps::may_reply(ip.source())
    }
    open().is_some()
        && Ethernet::parse(frame).is_some_and(|ethernet| match ethernet.ether_type {
            V4::ETHER_TYPE => V4::at(frame, ethernet.length).is_some_and(is_ours),
            V6::ETHER_TYPE => V6::at(frame, ethernet.length).is_some_and(is_ours),
            _ => false,
        })
}

#[inline(always)]
pub fn before(context: Context, case: &mut Case) -> bool {
    maps::uses(Features::TAP) && begin(context, case).is_some()
}

#[inline(always)]
pub fn after(context: Context, verdict: Verdict, action: u32, case: &mut Case) {
    if verdict != Verdict::PASS {
        finish(context, verdict.into_bits(), action, case);
    }
}

#[inline(always)]
fn look(frame: &Frame, ifindex: u32, tap: &Tap, room: &mut [u8; Tap::ROOM]) -> Look {
    let length = frame.length() as u32;
    let kept = length.min(tap.length);
    frame.load(0, room, kept as usize);
    Look { ifindex, length, kept }
}

subprogram! {
    weir_tap_begin: fn begin(context: Context; case: &mut Case) -> Option<()> {
        let ((tap, draft), frame) = (open()?, Frame::new(context));
        // What a packet does not get far enough to set must not be the last packet's.
        let ethernet = Ethernet::parse(&frame)?;
        (case.key.client, case.key.family) = match ethernet.ether_type {
            V4::ETHER_TYPE => (V4::at(&frame, ethernet.length)?.source(), V4::FAMILY),
            _ => (V6::at(&frame, ethernet.length)?.source(), V6::FAMILY),
        };
        (case.key.ports, case.flow.meta) = (Ports(0), Meta::FREE);
        (case.service, case.backend) = (ServiceId::NONE, BackendId::NONE);

        draft.report.before = look(&frame, frame.ifindex(), tap, draft.bytes.first_chunk_mut()?);
        // SAFETY: the helper has no preconditions.
        draft.report.time = unsafe { bpf_ktime_get_ns() };
        Some(())
    }
}

subprogram! {
    weir_tap_finish: fn finish(context: Context, verdict: u32, action: u32; case: &mut Case) -> Option<()> {
        let ((tap, draft), frame, verdict) = (open()?, Frame::new(context), Verdict::from_bits(verdict));
        let report = &mut draft.report;
        let is_reply = case.backend == BackendId::NONE && case.service == ServiceId::NONE;
        report.backend = if is_reply { case.flow.meta.backend() } else { case.backend };
        let backend = maps::backend(report.backend)?;
        report.service = if case.service == ServiceId::NONE { backend.service } else { case.service };
        (report.is_reply, report.reason) = (is_reply.into(), verdict.reason() as u32);
        let is_spared = tap.drops_only != 0 && verdict.action().is_some();
        if is_spared || !tap.filter.matches(&case.key, report.service, backend) {
            return None;
        }

        let hop = if is_reply { case.flow.hop } else { backend.hop };
        let exit = opaque(maps::link(hop.link())?.ifindex as usize) as u32;
        let ifindex = if action == XDP_REDIRECT { exit } else { frame.ifindex() };
        let first = opaque(report.before.kept as usize) % Tap::ROOM;
        report.after = Look::default();
        if Verdict::of_action(action).sends() {
            report.after = look(&frame, ifindex, tap, draft.bytes[first..].first_chunk_mut()?);
        }
        let length = size_of::<Report>() + first + opaque(report.after.kept as usize) % Tap::ROOM;
        // SAFETY: the draft has no gaps, and is at least that long.
        let bytes = unsafe { core::slice::from_raw_parts(core::ptr::from_ref(draft).cast::<u8>(), length) };
        if REPORTS.output::<[u8]>(bytes, 0).is_err() {
            // SAFETY: the map outlives the program, and everyone takes this field for a word.
            unsafe { &*(&raw const (*TAP.get_ptr(0)?).missed).cast::<Word>() }.add(1);
        }
        Some(())
    }
}
