//! The index by which a NAT backend's replies find their flow.
//!
//! An entry is a slot's number and a few bits of hash. It is only a hint, checked against the
//! slot, so a flow's two directions are one record and cannot outlive each other.

use super::{Flow, Key, Peers, Reservation, State, Table, Translation};
use crate::{
    hash::reduce,
    link::Hop,
    net::Tuple,
    time::{Tick, Ticks},
    word::{Line, Lines, Word, opaque, rounds},
};

const ENTRIES: usize = 16;

/// A line of the index, and what its entries for one tuple look like.
struct Bucket<'a> {
    line: &'a Line,
    /// The entry where searches start.
    first: usize,
    signature: u32,
    slot_mask: u32,
}

impl Bucket<'_> {
    #[inline(always)]
    fn word(&self, position: usize) -> (&Word, u32) {
        let entry = opaque(self.first + position);
        (&self.line[entry / 2 % 8], entry as u32 % 2 * 32)
    }

    #[inline(always)]
    fn entry(&self, position: usize) -> u32 {
        let (word, shift) = self.word(position);
        (word.get() >> shift) as u32
    }

    #[inline(always)]
    const fn entry_for(&self, slot: u32) -> u32 {
        self.signature | (slot + 1)
    }

    /// The slot that an entry points to, if it may be the tuple's.
    #[inline(always)]
    fn candidate(&self, position: usize) -> Option<u32> {
        let slot = (self.entry(position) ^ self.signature).wrapping_sub(1);
        (slot < self.slot_mask).then_some(slot)
    }

    /// Replaces the first entry that equals `old`.
    #[inline(always)]
    fn exchange(&self, old: u32, new: u32) -> bool {
        // Each position gets a second try, since the other half of its word may change under us.
        for attempt in rounds(2 * ENTRIES) {
            let (word, shift) = self.word(attempt / 2);
            let both = word.get();
            if (both >> shift) as u32 == old
                && word.replace(both, both ^ u64::from(old ^ new) << shift)
            {
                return true;
            }
        }
        false
    }
}

impl<'a, M: Lines + ?Sized> Table<'a, M> {
    /// `sent` is a tuple as the backend gets it: the reverse of a reply's.
    #[inline(always)]
    fn bucket(&self, sent: &Tuple) -> Option<Bucket<'a>> {
        let hash = self.secret.tuple(sent);
        let bucket = reduce(hash, self.part.reply_buckets);
        let slot_mask = self.part.slot_mask;
        let line =
            self.memory.line(self.part.replies + bucket).filter(|_| self.part.buckets != 0)?;
        // An empty entry must not look like a slot, whatever the hash.
        let signature = (hash as u32 | 1 << 31) & !slot_mask;
        Some(Bucket { line, first: hash as usize % ENTRIES, signature, slot_mask })
    }

    /// The flow in `slot`, if its packets reach the backend as `sent`.
    #[inline(always)]
    fn check(&self, slot: u32, sent: &Tuple, peers: &impl Peers) -> Option<(Key, Flow)> {
        let (key, flow) = self.read(slot)?;
        (flow.sent(&key, peers)? == *sent).then_some((key, flow))
    }

    /// Tries the index's first hint alone, which is nearly always the only one.
    #[inline(always)]
    pub fn glance_sent(&self, sent: &Tuple, peers: &impl Peers) -> Option<(Key, Flow)> {
        let bucket = self.bucket(sent)?;
        self.check(rounds(ENTRIES).find_map(|position| bucket.candidate(position))?, sent, peers)
    }

    /// The flow that reaches its backend as `sent`. To the holder of a reservation, which is
    /// passed over, other reservations count as flows.
    #[inline(always)]
    pub fn find_sent(
        &self,
        sent: &Tuple,
        reserved: Option<u32>,
        peers: &impl Peers,
    ) -> Option<(Key, Flow)> {
        let bucket = self.bucket(sent)?;
        for position in rounds(ENTRIES) {
            if let Some(slot) = bucket.candidate(position)
                && Some(slot) != reserved
                && let Some((key, flow)) = self.check(slot, sent, peers)
                && (reserved.is_some() || flow.meta.state().holds_flow())
            {
                return Some((key, flow));
            }
        }
        None
    }

    /// Gives a reservation its translation, and lets replies find it. The caller must then look
    /// for a rival with [`Self::find_sent`]: of two that bind at once, at least one sees the other.
    #[inline(always)]
    pub fn bind(
        &self,
        reservation: &Reservation,
        translation: Translation,
        hop: Hop,
        sent: &Tuple,
    ) -> bool {
        let (Some(slot), Some(bucket)) = (self.slot(reservation.slot), self.bucket(sent)) else {
            return false;
        };
        slot.translation.set(translation.0);
        slot.hop.set(hop.0);
        bucket.exchange(0, bucket.entry_for(reservation.slot))
    }

    #[inline(always)]
    pub fn unbind(&self, slot: u32, sent: &Tuple) -> bool {
        self.bucket(sent).is_some_and(|bucket| bucket.exchange(bucket.entry_for(slot), 0))
    }

    /// Takes the flow in a seized slot out of the index.
    #[inline(always)]
    pub(super) fn unlist(&self, slot: u32, peers: &impl Peers) {
        if let Some((key, flow)) = self.read(slot)
            && let Some(sent) = flow.sent(&key, peers)
        {
            self.unbind(slot, &sent);
        }
    }

    /// Whether a flow must give its source port to a newcomer that has been refused `attempt`
    /// others. Debris yields sooner the scarcer ports are, but a handshake always gets 250 ms.
    #[inline(always)]
    pub fn yields_port(&self, flow: &Flow, attempt: u32, now: Tick, peers: &impl Peers) -> bool {
        let (state, age) = (flow.meta.state(), now.since(flow.meta.used()));
        let grace = Ticks((Ticks::SECOND.0 >> attempt.min(2)) + 1);
        let spare = match state {
            State::CALLING | State::ANSWERED => age >= grace,
            // These yield last: a UDP reply may be slow, and a backend in TIME-WAIT may refuse
            // the port's next user.
            State::SEEN | State::CLOSED | State::RESET => attempt >= 4 && age >= grace,
            _ => false,
        };
        spare || self.has_expired(flow.meta, now, peers)
    }
}
