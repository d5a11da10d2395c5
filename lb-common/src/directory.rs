//! A read-only hash table that the daemon lays out so that lookups are short.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::{net::Address, word::rounds};

/// A value that a directory can hold. The blank value, all zeros, marks an unused entry.
pub trait Listed: NoUninit + Zeroable {
    fn is_blank(&self) -> bool;
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Zeroable)]
#[repr(C)]
pub struct Entry<V> {
    pub key: Address,
    pub value: V,
}

// SAFETY: `Shape::lay_out` checks that the fields leave no gap.
unsafe impl<V: Listed> NoUninit for Entry<V> {}

/// Where a directory puts its keys.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub factor: u64,
    /// How many bits of the hash to leave out.
    pub shift: u64,
}

impl Shape {
    /// No key lies further than this from its home.
    pub const REACH: u32 = 8;

    #[inline(always)]
    const fn home(&self, Address([first, second]): Address) -> u32 {
        // Neighbouring IPv6 addresses differ in the top bits, which a product does not spread.
        let folded = first.wrapping_add(second.swap_bytes());
        folded.wrapping_mul(self.factor).wrapping_shr(self.shift as u32) as u32
    }

    /// How many entries a directory of this shape has.
    pub const fn length(&self) -> usize {
        (1 << (64 - self.shift)) + Self::REACH as usize
    }

    /// Finds the entry that `fits`, which must have this `key` and must not be blank.
    #[inline(always)]
    pub fn find<'a, V: Listed>(
        &self,
        key: Address,
        entry: impl Fn(u32) -> Option<&'a Entry<V>>,
        fits: impl Fn(&Entry<V>) -> bool,
    ) -> Option<&'a V> {
        let home = self.home(key);
        // The first look nearly always settles it, so it stands outside the loop.
        let first = entry(home)?;
        if fits(first) {
            return Some(&first.value);
        }
        if first.value.is_blank() {
            return None;
        }
        core::hint::cold_path();
        for step in rounds(Self::REACH as usize - 1) {
            let entry = entry(home + 1 + step as u32).filter(|it| !it.value.is_blank())?;
            if fits(entry) {
                return Some(&entry.value);
            }
        }
        None
    }

    /// Places `entries` in a blank `directory` of this [length](Self::length). Returns how many steps
    /// from home they lie in all, or `None` if one lies too far.
    pub fn lay_out<V: Listed>(
        &self,
        entries: &[Entry<V>],
        directory: &mut [Entry<V>],
    ) -> Option<usize> {
        const { assert!(size_of::<Entry<V>>() == size_of::<Address>() + size_of::<V>()) };
        entries.iter().try_fold(0, |steps, entry| {
            let reach = &mut directory[self.home(entry.key) as usize..][..Self::REACH as usize];
            let step = reach.iter().position(|place| place.value.is_blank())?;
            reach[step] = *entry;
            Some(steps + step)
        })
    }
}
