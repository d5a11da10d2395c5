//! Which flows have lately been confirmed or have ended, for `sync`.
//!
//! Each CPU writes a ring of its own and never waits. Each reader keeps its own place, and can tell
//! when it has been lapped.

use crate::word::Word;

const ENTRIES: usize = 1 << 15;

/// A slot of one of the four flow tables.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Change(u32);

impl Change {
    /// `table` is a [`Geometry::index`](crate::flow::Geometry::index).
    #[inline(always)]
    pub const fn new(table: usize, slot: u32) -> Self {
        Self(slot << 2 | table as u32)
    }

    pub const fn table(self) -> usize {
        self.0 as usize % 4
    }

    pub const fn slot(self) -> u32 {
        self.0 >> 2
    }
}

#[repr(C)]
pub struct Journal {
    written: Word,
    /// A change, and above it how many had been written with it.
    entries: [Word; ENTRIES],
}

/// The writer has overtaken the reader.
#[derive(Debug, Eq, PartialEq)]
pub struct Lapped;

impl Journal {
    #[inline(always)]
    pub fn write(&self, change: Change) {
        let place = self.end().wrapping_add(1);
        self.entries[place as usize % ENTRIES].set(u64::from(place) << 32 | u64::from(change.0));
        self.written.set(place.into());
    }

    /// The place of a reader that has read everything.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.written.get() as u32
    }

    /// The change after `place`, which moves on.
    pub fn read(&self, place: &mut u32) -> Result<Option<Change>, Lapped> {
        let next = place.wrapping_add(1);
        let entry = self.entries[next as usize % ENTRIES].get();
        match ((entry >> 32) as u32).wrapping_sub(next).cast_signed() {
            ..0 => Ok(None),
            0 => {
                *place = next;
                Ok(Some(Change(entry as u32)))
            }
            1.. => Err(Lapped),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_every_change_or_knows_that_it_has_not() {
        let journal = Journal {
            written: Word::default(),
            entries: core::array::from_fn(|_| Word::default()),
        };
        let (mut keen, mut slow) = (journal.end(), journal.end());
        for slot in 0..3 * ENTRIES as u32 {
            assert_eq!(journal.read(&mut keen), Ok(None));
            journal.write(Change::new(3, slot));
            assert_eq!(journal.read(&mut keen), Ok(Some(Change::new(3, slot))));
        }
        assert_eq!(journal.read(&mut slow), Err(Lapped));
    }
}
