//! Small caches that forget their oldest notes. A flood stays within them, and so in the CPU's cache.

use crate::{
    hash::reduce,
    ids::BackendId,
    time::{Tick, Ticks},
    word::{Line, Lines, opaque},
};

/// Forty bits, and when they were written.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Note(pub u64);

impl Note {
    #[inline(always)]
    pub const fn new(content: u64, now: Tick) -> Self {
        Self((now.bits() as u64) << 40 | content)
    }

    #[inline(always)]
    pub const fn content(self) -> u64 {
        self.0 << 24 >> 24
    }

    #[inline(always)]
    pub const fn written(self) -> Tick {
        Tick::from_bits((self.0 >> 40) as u32)
    }
}

/// What is noted of a SYN: its backend, and the low bits of its sequence number.
#[derive(Clone, Copy, Debug)]
pub struct Handshake(pub u64);

impl Handshake {
    const SEQUENCE: u32 = (1 << 20) - 1;

    #[inline(always)]
    pub const fn new(backend: BackendId, sequence: u32) -> Self {
        Self((backend.0 as u64) << 20 | (sequence & Self::SEQUENCE) as u64)
    }

    #[inline(always)]
    pub const fn backend(self) -> BackendId {
        BackendId((self.0 >> 20) as u32)
    }

    /// How far past the SYN a segment lies.
    #[inline(always)]
    pub const fn distance(self, sequence: u32) -> u32 {
        sequence.wrapping_sub(self.0 as u32) & Self::SEQUENCE
    }
}

/// One cache among the lines of a map.
#[derive(Clone, Copy, Debug)]
pub struct Memo {
    first: u32,
    lines: u32,
    lifetime: Ticks,
}

impl Memo {
    /// Where SYNs went in the direct modes, until their ACK comes.
    pub const HANDSHAKES: Self = Self { first: 0, lines: 1 << 13, lifetime: Ticks::seconds(32) };
    /// The ports of fragmented datagrams, which only their first fragment shows.
    pub const FRAGMENTS: Self = Self::HANDSHAKES.then(1 << 12, Ticks::seconds(2));
    /// Each client's allowance of new connections.
    pub const RATES: Self = Self::FRAGMENTS.then(1 << 14, Ticks::seconds(2));
    pub const LINES: u32 = Self::RATES.first + Self::RATES.lines;

    const fn then(self, lines: u32, lifetime: Ticks) -> Self {
        Self { first: self.first + self.lines, lines, lifetime }
    }

    /// Starts to bring the [page](Self::page) of `key` into the cache.
    #[inline(always)]
    pub fn prefetch<M: Lines + ?Sized>(self, memory: &M, key: u64) {
        memory.line(self.first + reduce(key, self.lines)).map(|line| line[0].get());
    }

    /// The place for the note under `key`, which must be a keyed hash.
    #[inline(always)]
    pub fn page<M: Lines + ?Sized>(self, memory: &M, key: u64, now: Tick) -> Option<Page<'_>> {
        let line = memory.line(self.first + reduce(key, self.lines))?;
        let found = (0..4).find_map(|pair| {
            let note = line[2 * pair + 1].get();
            (line[2 * pair].get() ^ note == key).then_some((2 * pair, Note(note)))
        });
        let (at, note) = found.unwrap_or((Page::ABSENT, Note(0)));
        Some(Page { line, key, at, note, now, lifetime: self.lifetime })
    }
}

/// Four pairs of words: the key XOR the note, then the note. A pair that two CPUs wrote at once
/// matches no key, so there is no lock.
pub struct Page<'a> {
    line: &'a Line,
    key: u64,
    /// Where the key's pair starts, and the note that it had.
    at: usize,
    note: Note,
    now: Tick,
    lifetime: Ticks,
}

impl Page<'_> {
    const ABSENT: usize = 8;

    #[inline(always)]
    pub fn read(&self) -> Option<Note> {
        Some(self.note).filter(|note| {
            self.at != Self::ABSENT && self.now.since(note.written()) <= self.lifetime
        })
    }

    #[inline(always)]
    pub fn write(&self, content: u64) {
        let at = opaque(if self.at == Self::ABSENT { self.oldest() } else { self.at }) & 6;
        let note = Note::new(content, self.now).0;
        self.line[at].set(self.key ^ note);
        self.line[at + 1].set(note);
    }

    /// Leaves the note looking old, so that it is the next to be written over.
    #[inline(always)]
    pub fn erase(&self) {
        if self.at != Self::ABSENT {
            let long_ago = self.now.after(Ticks::LONGEST);
            self.line[(opaque(self.at) & 6) + 1].replace(self.note.0, Note::new(0, long_ago).0);
        }
    }

    /// It has no branches, since under a flood none could be predicted.
    #[inline(always)]
    fn oldest(&self) -> usize {
        // Ages are counted from just ahead of now, where another CPU's clock may be.
        let ahead = u64::from(self.now.bits() + 2);
        let ranked = |at: usize| {
            let age = ahead.wrapping_sub(self.line[at + 1].get() >> 40) & 0xff_ffff;
            // The key breaks ties, so that notes of one tick do not all take the same pair.
            age << 8 | (self.key ^ at as u64) & 6
        };
        let larger = |a: u64, b: u64| {
            let difference = a.wrapping_sub(b);
            let negative = opaque((difference.cast_signed() >> 63).cast_unsigned() as usize);
            a.wrapping_sub(difference & negative as u64)
        };
        (larger(larger(ranked(0), ranked(2)), larger(ranked(4), ranked(6))) ^ self.key) as usize & 6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_four_newest_notes_for_their_lifetime() {
        let memory = [Line::default()];
        let memo = Memo { first: 0, lines: 1, lifetime: Ticks(10) };
        let page =
            |key, tick: u32| memo.page(&memory[..], key, Tick::from_bits(100 + tick)).unwrap();
        let read = |tick| [1, 2, 3, 4, 5, 6].map(|key| page(key, tick).read().map(Note::content));

        (1..=5).for_each(|key| page(key, key as u32).write(key * 10));
        assert_eq!(read(5), [None, Some(20), Some(30), Some(40), Some(50), None]);

        page(4, 6).erase();
        page(6, 6).write(60);
        page(3, 6).write(31);
        assert_eq!(read(6), [None, Some(20), Some(31), None, Some(50), Some(60)]);
        assert_eq!(read(16), [None, None, Some(31), None, None, Some(60)]);
    }
}
