//! How busy a backend is, as all CPUs see it.

use crate::{
    memo::Note,
    schedule::Load,
    time::{Tick, Ticks},
    word::{Word, rounds},
};

#[derive(Debug, Default)]
#[repr(C)]
pub struct Gauge {
    /// A signed count of connections. Flows that end unseen leave it too high, until the daemon recounts.
    pub active: Word,
    /// A [`Note`] of the handshakes under way, which halves each second since some never end.
    /// Without them, all SYNs within one round trip would choose the same backend.
    handshakes: Word,
    /// See [`Load::time`].
    pub time: Word,
    spare: Word,
}

impl Gauge {
    #[inline(always)]
    fn decayed(note: Note, now: Tick) -> Note {
        let halvings = now.since(note.written()).0 / Ticks::SECOND.0;
        if halvings == 0 { note } else { Note::new(note.content() >> halvings.min(40), now) }
    }

    /// Connections and handshakes together.
    #[inline(always)]
    pub fn busy(&self, now: Tick) -> u32 {
        let handshakes = Self::decayed(Note(self.handshakes.get()), now).content();
        (self.active.get().cast_signed().max(0).cast_unsigned() + handshakes) as u32
    }

    /// What a scheduler goes by, for a backend with this weight and this most connections.
    #[inline(always)]
    pub fn load(&self, weight: u32, limit: u32, now: Tick) -> Load {
        Load { active: self.busy(now), weight, time: self.time.get() as u32, limit }
    }

    #[inline(always)]
    pub fn add_handshakes(&self, change: i64, now: Tick) {
        for _ in rounds(4) {
            let old = self.handshakes.get();
            let note = Self::decayed(Note(old), now);
            // The first of a burst gets a whole second.
            let since = if note.content() == 0 { now } else { note.written() };
            if self
                .handshakes
                .replace(old, Note::new(note.content().saturating_add_signed(change), since).0)
            {
                break;
            }
        }
    }
}

/// Times a NAT flow from its request's first byte to its reply's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Stopwatch(pub u32);

impl Stopwatch {
    pub const STOPPED: Self = Self(0);
    /// It waits for the request.
    pub const ARMED: Self = Self(1);

    #[inline(always)]
    pub const fn started(microseconds: u32) -> Self {
        Self(if microseconds < 2 { 2 } else { microseconds })
    }

    /// The microseconds since it started, if it has.
    #[inline(always)]
    pub const fn read(self, microseconds: u32) -> Option<u32> {
        if self.0 < 2 { None } else { Some(microseconds.wrapping_sub(self.0)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handshakes_count_at_once_and_fade_if_they_never_end() {
        let (gauge, start) = (Gauge::default(), Tick::from_bits(1000));
        gauge.active.set(5);
        (0..9).for_each(|_| gauge.add_handshakes(1, start));
        gauge.add_handshakes(-1, start);
        assert_eq!(
            [0, 1, 2, 4, 100].map(|seconds| gauge.busy(start.after(Ticks::seconds(seconds)))),
            [13, 9, 7, 5, 5]
        );
    }
}
