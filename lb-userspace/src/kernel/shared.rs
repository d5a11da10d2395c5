//! The maps of the running program that readers outside the loop look at.

use anyhow::Result;
use lb_common::{array::Array, journal::Journal};

use super::{arrays::Arrays, mapped::Mapped};

pub struct Shared {
    turns: Mapped,
    journals: Mapped,
}

impl Shared {
    pub(super) fn take(object: &mut aya::Ebpf, arrays: &mut Arrays) -> Result<Self> {
        Ok(Self { turns: arrays.take(Array::Turns), journals: Mapped::take(object, "JOURNALS")? })
    }

    /// How many turns `round-robin` has given out in a pool.
    pub fn turns(&self, pool: u32) -> u64 {
        self.turns.words()[pool as usize].get()
    }

    /// One for each CPU. Nothing is written to them without `sync`.
    pub fn journals(&self) -> impl Iterator<Item = &Journal> {
        let journals = self.journals.words().chunks_exact(size_of::<Journal>() / 8);
        // SAFETY: a journal is nothing but that many words.
        journals.map(|words| unsafe { &*words.as_ptr().cast() })
    }
}
