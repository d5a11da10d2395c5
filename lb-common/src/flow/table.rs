//! Finding and reading flows.

use super::{
    Flow, Geometry, Key, Kind, LEASE, Meta, Part, Peers, Place, State, Translation,
    geometry::{BUCKET, REGION},
    state::ABANDONED,
};
use crate::{
    backend::Takes,
    hash::{Secret, reduce},
    ids::AddressId,
    journal::Change,
    link::Hop,
    net::{Address, Family, Ports, Protocol},
    time::Tick,
    word::{Line, Lines, Word, opaque, rounds},
};

/// The table of one kind and protocol.
pub struct Table<'a, M: ?Sized> {
    pub(super) memory: &'a M,
    pub(super) part: &'a Part,
    pub(super) secret: &'a Secret,
    pub kind: Kind,
    pub protocol: Protocol,
}

/// The words of one slot. In a direct table the last two mean nothing and are never written.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) key: &'a Word,
    pub(super) meta: &'a Word,
    pub(super) translation: &'a Word,
    pub(super) hop: &'a Word,
    pub(super) index: u32,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    fn new(line: &'a Line, at: usize, index: u32) -> Self {
        let (near, far) = (at & 6, at & 4);
        let (translation, hop) = (&line[far + 2], &line[far + 3]);
        Self { key: &line[near], meta: &line[near + 1], translation, hop, index }
    }

    /// Copies the slot, unless it changed hands since `word` was read from it.
    #[inline(always)]
    fn copy(self, kind: Kind, word: u64) -> Option<Flow> {
        let mut flow =
            Flow { meta: Meta(self.meta.get()), slot: self.index.into(), ..Flow::default() };
        if kind == Kind::Nat {
            flow.translation = Translation(self.translation.get());
            flow.hop = Hop(self.hop.get());
            if !flow.meta.same_owner(Meta(self.meta.get())) {
                return None;
            }
        }
        (self.key.get() == word).then_some(flow)
    }
}

/// The top bits of a word's bytes, as one byte.
#[inline(always)]
pub(super) const fn gather(top_bits: u64) -> u64 {
    top_bits.wrapping_mul(0x0002_0408_1020_4081) >> 56
}

/// A mask with the top bit set in each byte of `tags` that equals `tag`, and perhaps in later ones.
#[inline(always)]
const fn matches(tags: u64, tag: u64) -> u64 {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let difference = tags ^ tag.wrapping_mul(ONES);
    difference.wrapping_sub(ONES) & !difference & ONES << 7
}

impl<'a, M: Lines + ?Sized> Table<'a, M> {
    #[inline(always)]
    pub fn new(
        memory: &'a M,
        geometry: &'a Geometry,
        secret: &'a Secret,
        kind: Kind,
        protocol: Protocol,
    ) -> Self {
        Self { memory, part: geometry.part(kind, protocol), secret, kind, protocol }
    }

    /// How many slots there are.
    #[inline(always)]
    pub const fn capacity(&self) -> u32 {
        self.part.capacity()
    }

    /// Whether the table exists, with room for keys of this family.
    #[inline(always)]
    pub fn serves(&self, family: Family) -> bool {
        self.part.buckets != 0 && (family == Family::V4 || self.part.clients != 0)
    }

    #[inline(always)]
    pub const fn place(&self, key: &Key) -> Place {
        key.place(self.secret)
    }

    #[inline(always)]
    pub(super) fn slot(&self, index: u32) -> Option<Slot<'a>> {
        let word = index << self.kind.shift();
        let line = self.memory.line(self.part.slots + word / 8)?;
        Some(Slot::new(line, opaque(word as usize), index))
    }

    /// The first slot of the key's bucket.
    #[inline(always)]
    pub(super) const fn home(&self, place: Place) -> u32 {
        reduce(place.hash, self.part.buckets) * BUCKET
    }

    #[inline(always)]
    pub(super) fn tags(&self, slot: u32) -> Option<&'a Line> {
        self.memory.line(self.part.tags + slot / REGION)
    }

    /// The two words that keep the IPv6 address of a slot's client.
    #[inline(always)]
    pub(super) fn client_words(&self, slot: u32) -> Option<(&'a Word, &'a Word)> {
        let line = self.memory.line(self.part.clients + slot / 4)?;
        let at = opaque(slot as usize * 2) & 6;
        Some((&line[at], &line[at + 1]))
    }

    #[inline(always)]
    fn client(&self, slot: u32, word: u64, family: Family) -> Option<Address> {
        match family {
            Family::V4 => Some(Address::v4(word as u32)),
            Family::V6 => self.client_words(slot).map(|(a, b)| Address([a.get(), b.get()])),
        }
    }

    /// Looks in the key's bucket alone, which a table must [serve](Self::serves) to have.
    ///
    /// A direct IPv6 flow is known here by 52 or more bits of its client's keyed hash, which saves
    /// a cache miss. Everywhere else, and always for NAT, keys are compared whole.
    #[inline(always)]
    pub fn glance(&self, key: &Key, place: Place) -> Option<Flow> {
        let (home, shift) = (self.home(place), self.kind.shift());
        let first = self.part.slots + (home << shift) / 8;
        let search = |line_number: u32| {
            let line = self.memory.line(first + line_number)?;
            (0..8 >> shift).find_map(|n| {
                let index = home + (line_number << 3 >> shift) + n;
                let slot = Slot::new(line, (n << shift) as usize, index);
                (slot.key.get() == place.word).then_some(slot)
            })
        };
        let slot = match search(0) {
            None if self.kind == Kind::Nat => search(1),
            found => found,
        }?;
        self.confirm(slot, key, place, self.kind == Kind::Nat)
    }

    /// Starts to bring the first of a key's slots into the cache.
    #[inline(always)]
    pub fn prefetch_home(&self, key: &Key) {
        let home = self.home(self.place(key));
        self.slot(home).map(|slot| slot.key.get());
        if key.family == Family::V6 {
            self.client_words(home).map(|(first, _)| first.get());
        }
    }

    /// Starts to bring the tags that [`Self::may_hold`] needs into the cache.
    #[inline(always)]
    pub fn prefetch_tags(&self, place: Place) {
        self.tags(self.home(place)).map(|tags| tags[0].get());
    }

    /// False if the table surely lacks the key. It reads only the tags, which stay in cache.
    #[inline(always)]
    pub fn may_hold(&self, place: Place) -> bool {
        self.tags(self.home(place)).is_some_and(|tags| {
            tags.iter().fold(0, |found, word| found | matches(word.get(), place.tag())) != 0
        })
    }

    /// Finds a flow, whether or not it has expired.
    #[inline(always)]
    pub fn find(&self, key: &Key, place: Place) -> Option<Flow> {
        self.search(key, place, |flow| flow.meta.state().holds_flow())
    }

    /// The first slot with this key that `accept` likes.
    #[inline(always)]
    pub(super) fn search(
        &self,
        key: &Key,
        place: Place,
        accept: impl Fn(&Flow) -> bool,
    ) -> Option<Flow> {
        if !self.serves(key.family) {
            return None;
        }
        let region = self.home(place) & !(REGION - 1);
        let tags = self.tags(region)?;
        let mut candidates = (0..8).fold(0, |all, word| {
            all | gather(matches(tags[word].get(), place.tag())) << (word * 8)
        });
        // More would take a region full of one tag.
        for _ in rounds(16) {
            if candidates == 0 {
                break;
            }
            let slot = self.slot(region + candidates.trailing_zeros())?;
            candidates &= candidates - 1;
            if slot.key.get() == place.word
                && let Some(flow) = self.confirm(slot, key, place, true)
                && accept(&flow)
            {
                return Some(flow);
            }
        }
        None
    }

    /// Copies a slot that was seen to hold the key's first word, if it holds the rest.
    #[inline(always)]
    fn confirm(&self, slot: Slot, key: &Key, place: Place, whole: bool) -> Option<Flow> {
        let flow = slot.copy(self.kind, place.word).filter(|flow| flow.meta.vip() == key.vip)?;
        let compare = whole && key.family == Family::V6;
        (!compare || self.client(slot.index, place.word, Family::V6)? == key.client).then_some(flow)
    }

    /// Copies a slot that is not free.
    #[inline(always)]
    pub fn read(&self, index: u32) -> Option<(Key, Flow)> {
        let slot = self.slot(index)?;
        let (word, meta) = (slot.key.get(), Meta(slot.meta.get()));
        if meta.state() == State::FREE {
            return None;
        }
        let family = meta.family();
        let client = self.client(index, word, family)?;
        let flow = slot.copy(self.kind, word).filter(|flow| flow.meta.same_owner(meta))?;
        let ports = Ports((word >> 32) as u32);
        Some((Key { client, ports, vip: meta.vip(), protocol: self.protocol, family }, flow))
    }

    /// Whether a slot's flow has outlived its timeout or its backend.
    #[inline(always)]
    pub fn has_expired(&self, meta: Meta, now: Tick, peers: &impl Peers) -> bool {
        let (state, age) = (meta.state(), now.since(meta.used()));
        if state == State::RESERVED {
            return age > ABANDONED;
        }
        peers.backend(meta.backend()).is_none_or(|backend| {
            let idle = if meta.vip() == AddressId::NONE { backend.affinity } else { backend.idle };
            backend.takes == Takes::Nothing || age > state.patience(self.kind, self.protocol, idle)
        })
    }

    /// Notes that a flow is in use, and in this state. It fails if another CPU wrote first.
    #[inline(always)]
    pub fn renew(&self, flow: &Flow, state: State, now: Tick) -> Option<()> {
        self.rewrite(flow.slot as u32, flow.meta, flow.meta.with(state, now)).then_some(())
    }

    /// Changes a slot's state and time, unless it no longer holds `old`.
    #[inline(always)]
    pub(super) fn rewrite(&self, slot: u32, old: Meta, new: Meta) -> bool {
        let written = self.slot(slot).is_some_and(|slot| slot.meta.replace(old.0, new.0));
        if written && self.memory.is_journaled() && old.state().is_news(new.state()) {
            self.memory.note(Change::new(Geometry::index(self.kind, self.protocol), slot));
        }
        written
    }

    /// Applies `step` to a flow's state, again if the other direction changes it meanwhile.
    /// Returns the states before and after, if it wrote.
    #[inline(always)]
    pub fn advance(
        &self,
        flow: &Flow,
        now: Tick,
        step: impl Fn(Meta) -> Option<State>,
    ) -> Option<(State, State)> {
        let word = self.slot(flow.slot as u32)?.meta;
        let mut meta = flow.meta;
        for _ in 0..3 {
            let next = step(meta)?;
            if next == meta.state() && now.since(meta.used()) <= LEASE {
                break;
            }
            if self.rewrite(flow.slot as u32, meta, meta.with(next, now)) {
                return Some((meta.state(), next));
            }
            meta = Meta(word.get());
            if !meta.same_owner(flow.meta) || !meta.state().holds_flow() {
                break;
            }
        }
        None
    }

    /// Changes the number that a NAT flow keeps beside its translation.
    #[inline(always)]
    pub fn set_mark(&self, flow: &Flow, mark: u32) {
        if mark != flow.translation.mark()
            && let Some(slot) = self.slot(flow.slot as u32)
        {
            slot.translation.replace(flow.translation.0, flow.translation.marked(mark).0);
        }
    }

    /// Changes the neighbour that a NAT flow's replies go to.
    #[inline(always)]
    pub fn set_hop(&self, flow: &Flow, hop: Hop) {
        if let Some(slot) = self.slot(flow.slot as u32) {
            slot.hop.replace(flow.hop.0, hop.0);
        }
    }
}
