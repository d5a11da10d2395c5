//! The benchmark's driver. It writes a packet and jumps into the program under test, which a bare
//! `BPF_PROG_TEST_RUN` would feed its own output on every repeat.

#![no_std]
#![no_main]
#![expect(clippy::needless_pass_by_value, reason = "aya gives a program its context so")]
#![expect(clippy::cast_possible_wrap, reason = "helpers take changes of length as signed numbers")]
#![feature(asm_experimental_arch)]

#[expect(dead_code, reason = "the driver needs less of a frame than the balancer does")]
#[path = "../src/frame.rs"]
mod frame;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, xdp_action},
    helpers::bpf_ktime_get_ns,
    macros::{map, xdp},
    maps::{Array, ProgramArray},
    programs::XdpContext,
};
use frame::Frame;
use lb_common::{
    driver::{Run, Step},
    net::{Flags, Ports},
};

#[map]
static RUN: Array<Run> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SCRIPT: Array<Step> = Array::with_max_entries(1, BPF_F_MMAPABLE);

// A tail call needs both programs to agree on multi-buffer support, so there are two of each.
#[map]
static LINEAR_TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static FRAGS_TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[xdp]
fn linear_driver(context: XdpContext) -> u32 {
    drive(&context, &LINEAR_TARGET).unwrap_or(xdp_action::XDP_ABORTED)
}

#[xdp(frags)]
fn frags_driver(context: XdpContext) -> u32 {
    drive(&context, &FRAGS_TARGET).unwrap_or(xdp_action::XDP_ABORTED)
}

#[xdp]
fn linear_floor(_: XdpContext) -> u32 {
    xdp_action::XDP_TX
}

#[xdp(frags)]
fn frags_floor(_: XdpContext) -> u32 {
    xdp_action::XDP_TX
}

/// The far end of a link whose packets are only counted.
#[xdp]
fn sink(_: XdpContext) -> u32 {
    xdp_action::XDP_DROP
}

#[inline(always)]
fn drive(context: &XdpContext, target: &ProgramArray) -> Option<u32> {
    // SAFETY: one thread runs the driver, and user space keeps off meanwhile.
    let run = unsafe { &mut *RUN.get_ptr_mut(0)? };
    if run.sent == 0 {
        // SAFETY: the helper has no preconditions.
        run.began = unsafe { bpf_ktime_get_ns() };
    }
    run.sent += 1;
    if run.sent == run.packets {
        // SAFETY: as above.
        run.ended = unsafe { bpf_ktime_get_ns() };
    }

    let mut frame = Frame::new(context.ctx);
    frame.grow(run.length.cast_signed() - frame.linear_length() as i32)?;
    if run.ipv6 == 0 {
        write::<58, 26, 30>(&frame, run)
    } else {
        write::<78, 34, 50>(&frame, run)
    }?;
    // SAFETY: nothing is left to drop.
    unsafe { target.tail_call(context, 0) };
    None
}

/// Writes `LENGTH` bytes of headers, with the step's addresses at `SOURCE` and `DESTINATION`.
#[inline(always)]
fn write<const LENGTH: usize, const SOURCE: usize, const DESTINATION: usize>(
    frame: &Frame,
    run: &mut Run,
) -> Option<()> {
    let headers = frame.view::<[u8; LENGTH]>(0)?;
    let transport = DESTINATION + 4;
    if run.record != 0 && run.sent > 1 {
        let step = Step {
            source: headers.get(SOURCE),
            destination: headers.get(DESTINATION),
            ports: Ports(headers.get(transport)),
            flags: 0,
        };
        // SAFETY: one thread runs the driver, and user space keeps off meanwhile.
        unsafe { *SCRIPT.get_ptr_mut(run.sent - 2)? = step };
    }

    let step = SCRIPT.get(run.next)?;
    headers.set(0, (run.template[0] >> 16) as u16);
    headers.set(2, (run.template[0] >> 32) as u32);
    for word in 1..(LENGTH + 2) / 8 {
        headers.set(word * 8 - 2, run.template[word]);
    }
    headers.set(SOURCE, step.source ^ run.salt);
    headers.set(DESTINATION, step.destination);
    headers.set(transport, step.ports.0);
    if run.udp == 0 {
        headers.set(transport + 4, u32::from(!Flags(step.flags as u8).has(Flags::SYN)).to_be());
        headers.set(transport + 13, step.flags as u8);
    }

    run.next += 1;
    if run.next == run.steps {
        run.next = 0;
        run.salt = run.salt.wrapping_add(run.stride);
    }
    Some(())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
