//! Memory that CPUs and processes share.

use core::cell::UnsafeCell;

use crate::journal::Change;

/// A word that others may read and write at any time.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

/// One cache line.
pub type Line = [Word; 8];

/// An array of lines: a BPF map, seen from the kernel or from a mapping.
pub trait Lines {
    fn line(&self, index: u32) -> Option<&Line>;

    /// Whether anyone wants to hear of its flows.
    #[inline(always)]
    fn is_journaled(&self) -> bool {
        false
    }

    /// Hears that a flow in them has been confirmed, or that a confirmed one has changed its state.
    #[inline(always)]
    fn note(&self, _change: Change) {}
}

impl Lines for [Line] {
    fn line(&self, index: u32) -> Option<&Line> {
        self.get(index as usize)
    }
}

// SAFETY: every access is a single aligned load, store or compare-and-swap.
unsafe impl Sync for Word {}

#[cfg(target_arch = "bpf")]
impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the cell is aligned and alive.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: the cell is aligned and alive.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Stores `new` if the word still holds `old`. It is a full barrier.
    #[inline(always)]
    pub fn replace(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the cell is aligned and alive.
        unsafe { atomic_cxchg::<_, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1 }
    }

    /// Adds, wrapping, and returns what the word held. It is a full barrier.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd};
        // SAFETY: the cell is aligned and alive.
        unsafe { atomic_xadd::<_, _, { SeqCst }>(self.0.get(), amount) }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod host {
    use core::sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release, SeqCst},
    };

    impl super::Word {
        #[inline]
        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the cell is aligned, and this process reaches it in no other way.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }

        #[inline]
        pub fn get(&self) -> u64 {
            self.atomic().load(Acquire)
        }

        #[inline]
        pub fn set(&self, value: u64) {
            self.atomic().store(value, Release);
        }

        /// Stores `new` if the word still holds `old`. It is a full barrier.
        #[inline]
        pub fn replace(&self, old: u64, new: u64) -> bool {
            self.atomic().compare_exchange(old, new, SeqCst, SeqCst).is_ok()
        }

        /// Adds, wrapping, and returns what the word held. It is a full barrier.
        #[inline]
        pub fn add(&self, amount: u64) -> u64 {
            self.atomic().fetch_add(amount, SeqCst)
        }
    }
}

impl Word {
    /// Adds to a word that only this CPU writes.
    #[inline(always)]
    pub fn bump(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Changes the bits under `mask`, whatever others do to the rest meanwhile.
    #[inline(always)]
    pub fn set_bits(&self, mask: u64, bits: u64) {
        self.add(bits.wrapping_sub(self.get() & mask));
    }
}

/// Whether the compiler knows a value, once it has inlined all that it will.
#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn is_constant(value: usize) -> bool {
    core::intrinsics::is_val_statically_known(value)
}

/// Hides a value from the optimiser, which would otherwise remove or reshape a bounds check that
/// the verifier needs to see.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    let value = if is_constant(value) {
        value
    } else {
        let copy;
        // SAFETY: it is a move. An empty template would be cheaper still, but the kernel refuses
        // line information for no instruction.
        unsafe {
            core::arch::asm!("{} = {}", lateout(reg) copy, in(reg) value, options(pure, nomem, nostack));
        };
        copy
    };
    value
}

/// `0..count`, for loops that should stay loops. The compiler can neither unroll one, nor end it
/// with a fall into its first instruction, which Linux 6.1's verifier takes for an endless loop.
#[inline(always)]
pub const fn rounds(count: usize) -> Rounds {
    Rounds { next: 0, count }
}

pub struct Rounds {
    next: usize,
    count: usize,
}

impl Iterator for Rounds {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let round = self.next;
        self.next = opaque(round + 1);
        (round < self.count).then_some(round)
    }
}
