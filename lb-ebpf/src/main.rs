//! Weir's XDP program.
//!
//! Most packets belong to a settled flow and take the [`shortcut`]. The rest go the long way:
//! [`dissect`], [`decide`], and the same [`modes`].

#![no_std]
#![no_main]
#![expect(clippy::needless_pass_by_value, reason = "aya gives a program its context so")]
#![expect(clippy::cast_possible_wrap, reason = "helpers take changes of length as signed numbers")]
#![feature(asm_experimental_arch, stmt_expr_attributes)]

mod answer;
mod arrays;
mod case;
mod decide;
mod dissect;
mod divert;
mod ethernet;
mod frame;
mod headers;
mod icmp;
mod ip;
mod maps;
mod modes;
mod packet;
mod path_mtu;
mod refuse;
mod shortcut;
mod subprogram;
mod sum;
mod tap;
mod verdict;

use core::hint::cold_path;

use aya_ebpf::{
    bindings::xdp_action::XDP_PASS,
    macros::{map, xdp},
    maps::ProgramArray,
    programs::XdpContext,
};
use lb_common::{
    counters::Reason,
    settings::{Features, Stage},
};

use crate::{
    case::Case,
    ethernet::Ethernet,
    frame::{Context, Frame},
    ip::{Ip, V4, V6},
    verdict::{Step, Verdict},
};

/// The programs that others jump to. The long way is one of its own, so that it has the whole
/// stack and leaves the shortcut's registers alone.
#[map]
static STAGES: ProgramArray = ProgramArray::with_max_entries(3, 0);

/// The program for hosts without VLANs, where every header's offset is a constant.
#[xdp(frags)]
#[inline(always)]
fn weir(context: XdpContext) -> u32 {
    balance(&context, Frame::new(context.ctx).without_vlans())
}

#[xdp(frags)]
#[inline(always)]
fn weir_vlans(context: XdpContext) -> u32 {
    balance(&context, Frame::new(context.ctx))
}

#[inline(always)]
fn balance(context: &XdpContext, frame: Frame) -> u32 {
    let verdict = match Ethernet::parse(&frame) {
        Some(ethernet) if ethernet.ether_type == V4::ETHER_TYPE => triage::<V4>(frame, &ethernet),
        Some(ethernet) if ethernet.ether_type == V6::ETHER_TYPE => triage::<V6>(frame, &ethernet),
        _ => Some(Verdict::PASS),
    };
    match verdict {
        Some(verdict) if verdict.action().is_some() || !refuse::deserves_answer(verdict) => {
            refuse::count(verdict)
        }
        _ => {
            cold_path();
            // SAFETY: nothing is left to drop.
            unsafe { STAGES.tail_call(context, Stage::LongWay as u32) };
            refuse::count(Reason::Replaced.into())
        }
    }
}

#[xdp(frags)]
#[inline(always)]
fn weir_long_way(context: XdpContext) -> u32 {
    let Some(case) = Case::blank() else { return refuse::count(Verdict::PASS) };
    let is_tapped = tap::before(context.ctx, case);
    let verdict = long_way(context.ctx, case).into();
    let mut action = refuse::count(verdict);
    if refuse::deserves_answer(verdict) {
        action = answer::refusal(context.ctx, verdict, case).action().unwrap_or(action);
    }
    if is_tapped {
        tap::after(context.ctx, verdict, action, case);
    }
    action
}

/// Settles what needs no thought: traffic that is not Weir's, and packets of settled flows.
#[inline(always)]
fn triage<I: Ip>(frame: Frame, ethernet: &Ethernet) -> Option<Verdict> {
    let Some(ip) = I::at(&frame, ethernet.length) else { return Some(Verdict::PASS) };
    if let Some(vip) = maps::vip(ip.destination(), I::FAMILY) {
        shortcut::request(frame, ethernet, ip, vip)
    } else if maps::may_reply(ip.source()) {
        shortcut::reply(frame, ethernet, ip)
    } else {
        // Any router may complain of a packet that we translated or wrapped.
        let may_complain =
            maps::uses(Features::NAT.with(Features::TUNNELS)) && ip.protocol() == I::ICMP;
        (!may_complain).then_some(Verdict::PASS)
    }
}

#[inline(always)]
fn long_way(context: Context, case: &mut Case) -> Step<Verdict> {
    dissect::dissect(context, case)?;
    let decision = decide::decide(context, case);
    if case.is_about_tunnel() {
        return Ok(path_mtu::learn(decision, case));
    }
    decision?;
    Ok(modes::deliver(context, case))
}

/// Stands before the entry point during a capture, since only the long way knows enough to filter.
#[xdp(frags)]
#[inline(always)]
fn weir_tapped(context: XdpContext) -> u32 {
    let wanted = tap::may_want(&Frame::new(context.ctx));
    let stage = if wanted { Stage::LongWay } else { Stage::Untapped };
    // SAFETY: nothing is left to drop.
    unsafe { STAGES.tail_call(&context, stage as u32) };
    refuse::count(Reason::Replaced.into())
}

/// Stands in on every interface during an upgrade, so that all of them change programs at once.
#[xdp(frags)]
#[inline(always)]
fn weir_switch(context: XdpContext) -> u32 {
    // SAFETY: nothing is left to drop.
    unsafe { STAGES.tail_call(&context, Stage::Switched as u32) };
    XDP_PASS
}

/// Lets the daemon read the data plane's clock, by running this once.
#[xdp]
fn weir_clock(_: XdpContext) -> u32 {
    maps::now().bits()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that loads cannot panic.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
