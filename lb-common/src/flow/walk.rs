//! Going through a whole table, which only the daemon does.

use core::ops::Range;

use super::{Flow, Key, Meta, Table, geometry::REGION, table::gather};
use crate::word::Lines;

/// A mask with the top bit set in each byte that is not zero.
const fn nonzero(tags: u64) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    (((tags & LOW) + LOW) | tags) & !LOW
}

impl<M: Lines + ?Sized> Table<'_, M> {
    /// The slots of a range that are in use. Both ends are rounded down to a whole region.
    fn taken(&self, slots: Range<u32>) -> impl Iterator<Item = u32> {
        // Tags tell them apart, so a nearly empty table is quick to walk.
        (slots.start / REGION..slots.end / REGION).flat_map(|region| {
            let words = self.tags(region * REGION).into_iter().flatten().rev();
            let mut taken = words.fold(0, |all, tags| all << 8 | gather(nonzero(tags.get())));
            core::iter::from_fn(move || {
                let slot = (taken != 0).then(|| region * REGION + taken.trailing_zeros());
                taken &= taken.wrapping_sub(1);
                slot
            })
        })
    }

    /// The flows in a range of slots, whether or not they have expired. Both ends are rounded down
    /// to a multiple of 64.
    pub fn flows(&self, slots: Range<u32>) -> impl Iterator<Item = (Key, Flow)> {
        let flows = self.taken(slots).filter_map(|index| self.read(index));
        flows.filter(|(_, flow)| flow.meta.state().holds_flow())
    }

    /// Of each flow, only what it takes to count it.
    pub fn metas(&self) -> impl Iterator<Item = Meta> {
        let metas = self.taken(0..self.capacity()).filter_map(|index| self.slot(index));
        metas.map(|slot| Meta(slot.meta.get())).filter(|meta| meta.state().holds_flow())
    }
}
