//! Bounds-checked access to a packet's bytes.

use core::{arch::asm, marker::PhantomData};

use aya_ebpf::{
    bindings::xdp_md,
    helpers::{bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len, bpf_xdp_load_bytes},
};
use bytemuck::Pod;
use lb_common::word::{is_constant, opaque};

pub type Context = *mut xdp_md;

/// A frame's first buffer, which holds its headers.
#[derive(Clone, Copy)]
pub struct Frame {
    pub context: Context,
    /// Whether frames may come and go with a VLAN tag. Where this is constant, so are offsets.
    pub vlans: bool,
    start: usize,
    end: usize,
}

/// The bytes of a header `H`, known to lie within the frame. The verifier refuses a program that
/// uses one after the frame has changed size.
pub struct View<H>(usize, PhantomData<H>);

impl<H> Clone for View<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for View<H> {}

impl Frame {
    #[inline(always)]
    pub fn new(context: Context) -> Self {
        let (start, end);
        // SAFETY: these are the context's first two fields. The kernel turns the loads into
        // pointers, which the compiler would spoil if it knew them as 32-bit numbers.
        unsafe {
            asm!(
                "{start} = *(u32 *)({context} + 0)",
                "{end} = *(u32 *)({context} + 4)",
                context = in(reg) context,
                start = out(reg) start,
                end = out(reg) end,
                options(readonly, nostack),
            );
        }
        Self { context, vlans: true, start, end }
    }

    #[inline(always)]
    pub const fn without_vlans(self) -> Self {
        Self { vlans: false, ..self }
    }

    #[inline(always)]
    pub fn view<H>(&self, offset: usize) -> Option<View<H>> {
        // The verifier must see one pointer both checked and used. Constant offsets keep the
        // frame's own, which saves a register.
        let at =
            if is_constant(offset) { self.start + offset } else { opaque(self.start + offset) };
        (opaque(at + size_of::<H>()) <= self.end).then_some(View(at, PhantomData))
    }

    #[inline(always)]
    pub fn linear_length(&self) -> usize {
        self.end - self.start
    }

    /// The length of all its buffers.
    #[inline(always)]
    pub fn length(&self) -> usize {
        // SAFETY: the context is the program's own.
        unsafe { bpf_xdp_get_buff_len(self.context) as usize }
    }

    #[inline(always)]
    pub fn ifindex(&self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { (*self.context).ingress_ifindex }
    }

    /// Adds bytes at the front, or removes them if negative.
    #[inline(always)]
    pub fn grow(&mut self, bytes: i32) -> Option<()> {
        // SAFETY: the context is the program's own.
        let failed = unsafe { bpf_xdp_adjust_head(self.context, -bytes) };
        *self = Self { vlans: self.vlans, ..Self::new(self.context) };
        (failed == 0).then_some(())
    }

    /// Cuts or pads the frame's end.
    #[inline(always)]
    pub fn resize(&mut self, length: usize) -> Option<()> {
        let change = length.wrapping_sub(self.length()) as i32;
        // SAFETY: the context is the program's own.
        let failed = unsafe { bpf_xdp_adjust_tail(self.context, change) };
        *self = Self { vlans: self.vlans, ..Self::new(self.context) };
        (failed == 0).then_some(())
    }

    /// Copies up to `bytes` from any of the frame's buffers to the start of `buffer`, or nothing if
    /// the frame is shorter.
    #[inline(always)]
    pub fn load<T: Pod>(&self, offset: usize, buffer: &mut T, bytes: usize) {
        let bytes = opaque(opaque(bytes).min(size_of::<T>()) - 1) % size_of::<T>() + 1;
        let buffer = core::ptr::from_mut(buffer).cast();
        // SAFETY: the buffer has room, and any bytes are a `T`.
        unsafe { bpf_xdp_load_bytes(self.context, offset as u32, buffer, bytes as u32) };
    }
}

impl<H> View<H> {
    /// A view of a copy on the stack, where fields must be aligned.
    #[inline(always)]
    pub fn over<const WORDS: usize>(copy: &mut [u64; WORDS]) -> Self {
        const { assert!(size_of::<H>() <= WORDS * 8) };
        Self(copy.as_mut_ptr() as usize, PhantomData)
    }

    /// Reads a field in wire order, with one instruction.
    #[inline(always)]
    pub fn get<T: Pod>(self, offset: usize) -> T {
        assert!(offset + size_of::<T>() <= size_of::<H>());
        // SAFETY: it is in bounds, and BPF allows unaligned access to packets.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }

    #[inline(always)]
    pub fn set<T: Pod>(self, offset: usize, value: T) {
        assert!(offset + size_of::<T>() <= size_of::<H>());
        // SAFETY: it is in bounds, and BPF allows unaligned access to packets.
        unsafe { ((self.0 + offset) as *mut T).write_volatile(value) }
    }
}
