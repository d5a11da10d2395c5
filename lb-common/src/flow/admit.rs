//! Making and removing flows.

use bytemuck::{Pod, Zeroable};

use super::{
    Flow, Key, Kind, Meta, Peers, Place, State, Table, geometry::REGION, state::ABANDONED,
};
use crate::{
    ids::BackendId,
    net::Family,
    time::Tick,
    word::{Lines, opaque, rounds},
};

/// Why a flow could not be made.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Refusal {
    /// Its region holds nothing but flows that must stay.
    Full,
    /// Someone else has made it, or is making it.
    Contended,
}

/// A slot that holds a key, and that readers ignore until it is [published](Table::publish).
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Reservation {
    pub meta: Meta,
    pub slot: u32,
    /// Not zero if a flow that had not expired made room.
    pub evicted: u32,
}

/// After this many slots, a search for room settles for [`State::DEBRIS`].
const PATIENCE: usize = 4;

impl<M: Lines + ?Sized> Table<'_, M> {
    /// The slot that can best be spared, as near the key's home as may be, with what it holds.
    #[inline(always)]
    fn find_room(&self, place: Place, now: Tick, peers: &impl Peers) -> Option<Reservation> {
        let home = self.home(place);
        let slot = |step: u32| home & !(REGION - 1) | (home + step) & (REGION - 1);
        // The best rank so far and its step, as one number. Mixing in the hash hides its bounds
        // from the verifier, which would otherwise follow each history of the loop apart.
        let mut hidden = place.hash as usize;
        let reveal = |hidden: usize| opaque(hidden) ^ place.hash as usize;
        for step in rounds(REGION as usize) {
            let meta = Meta(self.slot(slot(step as u32))?.meta.get());
            if meta.state() == State::FREE || self.has_expired(meta, now, peers) {
                return Some(Reservation { meta, slot: slot(step as u32), evicted: 0 });
            }
            let rank = meta.state().dispensability(self.protocol, now.since(meta.used()));
            let best = reveal(hidden).max((rank as usize) << 8 | step);
            hidden = opaque(best ^ place.hash as usize);
            if step >= PATIENCE && best >> 8 >= State::DEBRIS as usize {
                break;
            }
        }
        let slot = slot(reveal(hidden) as u32 & 0xff);
        let meta = Meta(self.slot(slot)?.meta.get());
        let rank = meta.state().dispensability(self.protocol, now.since(meta.used()));
        (rank != 0).then_some(Reservation { meta, slot, evicted: 1 })
    }

    /// Takes the slot that [`Self::find_room`] chose, for `key`.
    #[inline(always)]
    fn reserve(
        &self,
        room: Reservation,
        (key, place): (&Key, Place),
        backend: BackendId,
        now: Tick,
        peers: &impl Peers,
    ) -> Option<Reservation> {
        let slot = self.slot(room.slot)?;
        self.seize(room.slot, room.meta, now, peers)?;
        let meta = Meta::new(key, backend, State::RESERVED, now);
        slot.key.set(place.word);
        if key.family == Family::V6 {
            let (first, second) = self.client_words(room.slot)?;
            first.set(key.client.0[0]);
            second.set(key.client.0[1]);
        }
        slot.meta.set(meta.0);
        self.set_tag(room.slot, place.tag());
        Some(Reservation { meta, ..room })
    }

    /// Whether another slot has the key of a reservation.
    #[inline(always)]
    fn has_twin(&self, reservation: &Reservation, key: &Key, place: Place, now: Tick) -> bool {
        let rival = |flow: &Flow| {
            let abandoned =
                flow.meta.state() == State::RESERVED && now.since(flow.meta.used()) > ABANDONED;
            flow.slot != u64::from(reservation.slot) && !abandoned
        };
        self.search(key, place, rival).is_some()
    }

    /// Finds room for a key and reserves it.
    ///
    /// Two CPUs may do this for one key at once. Each writes its tag and then looks for the
    /// other's, so at least one gives way.
    #[inline(always)]
    pub fn admit(
        &self,
        key: &Key,
        backend: BackendId,
        now: Tick,
        peers: &impl Peers,
    ) -> Result<Reservation, Refusal> {
        let place = self.place(key);
        let room = self.serves(key.family).then(|| self.find_room(place, now, peers));
        let room = room.flatten().ok_or(Refusal::Full)?;
        let reservation =
            self.reserve(room, (key, place), backend, now, peers).ok_or(Refusal::Contended)?;
        if self.has_twin(&reservation, key, place, now) {
            self.release(reservation.slot);
            return Err(Refusal::Contended);
        }
        Ok(reservation)
    }

    /// Turns a reservation into a flow.
    #[inline(always)]
    pub fn publish(&self, reservation: &Reservation, state: State, used: Tick) -> Meta {
        let meta = reservation.meta.with(state, used);
        self.rewrite(reservation.slot, reservation.meta, meta);
        meta
    }

    /// Completes a reservation with a flow from another table, as it stood there.
    #[inline(always)]
    pub fn transplant(
        &self,
        reservation: &Reservation,
        key: &Key,
        flow: &Flow,
        peers: &impl Peers,
    ) -> bool {
        let bound = self.kind == Kind::Direct
            || (flow.sent(key, peers))
                .is_some_and(|sent| self.bind(reservation, flow.translation, flow.hop, &sent));
        if bound {
            self.publish(reservation, flow.meta.state(), flow.meta.used());
        } else {
            self.release(reservation.slot);
        }
        bound
    }

    /// Frees a slot that the caller has reserved, and that replies cannot find.
    #[inline(always)]
    pub fn release(&self, index: u32) {
        if let Some(slot) = self.slot(index) {
            self.set_tag(index, 0);
            slot.key.set(0);
            slot.meta.set(Meta::FREE.0);
        }
    }

    /// Removes a flow, unless it has changed since it was read.
    #[inline(always)]
    pub fn remove(&self, flow: &Flow, now: Tick, peers: &impl Peers) -> bool {
        let seized = self.seize(flow.slot as u32, flow.meta, now, peers).is_some();
        if seized {
            self.release(flow.slot as u32);
        }
        seized
    }

    /// Takes a slot from the flow that `meta` describes, in both directions.
    #[inline(always)]
    fn seize(&self, index: u32, meta: Meta, now: Tick, peers: &impl Peers) -> Option<()> {
        let reserved = meta.with(State::RESERVED, now);
        self.slot(index)?.meta.replace(meta.0, reserved.0).then_some(())?;
        if self.kind == Kind::Nat && meta.state() != State::FREE {
            self.unlist(index, peers);
        }
        Some(())
    }

    #[inline(always)]
    fn set_tag(&self, slot: u32, tag: u64) {
        if let Some(tags) = self.tags(slot) {
            let shift = slot % 8 * 8;
            tags[opaque(slot as usize / 8) & 7].set_bits(0xff << shift, tag << shift);
        }
    }
}
