//! Taking a peer's flow into this balancer's table.

use lb_common::{
    backend::{Takes, Watch},
    flow::{Flow, Key, Kind, LEASE, Meta, Peers, State, Table},
    time::{Tick, Ticks},
};

use super::record::{Names, Record};
use crate::{daemon::Snapshot, kernel::Mapped};

/// How a peer's flow compares in time with ours. Times of last use are only right to a lease.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Recency {
    Older,
    Alike,
    /// Alike, but the peer has seen it change only just now.
    News,
    Newer,
}

impl Recency {
    fn of(theirs: Meta, is_news: bool, ours: Meta, now: Tick) -> Self {
        let [theirs, ours] = [theirs, ours].map(|meta| now.since(meta.used()));
        let is_well_past = |age: Ticks, other: Ticks| age.0 > other.0 + LEASE.0;
        match () {
            () if is_well_past(theirs, ours) => Self::Older,
            () if is_well_past(ours, theirs) => Self::Newer,
            () if is_news => Self::News,
            () => Self::Alike,
        }
    }
}

#[derive(Debug, Eq, PartialEq)]
enum Step {
    Keep,
    /// It is the same connection, and the peer knows more of it.
    Update,
    /// It is another connection on the same tuple, or we have only guessed at its backend.
    Replace,
}

fn step(theirs: State, ours: State, is_same: bool, recency: Recency) -> Step {
    let is_guess = ours == State::SEEN;
    let wins = match (is_same, theirs == ours) {
        _ if is_guess => theirs.may_go_on(),
        (true, true) => recency == Recency::Newer,
        // A copy that is on its way back must not revive what has ended meanwhile.
        (true, false) => {
            recency >= Recency::News || (recency == Recency::Alike && !theirs.is_active())
        }
        (false, _) => recency >= Recency::News && theirs.may_go_on(),
    };
    match (wins, is_same && !ours.is_handshake()) {
        (false, _) => Step::Keep,
        (true, true) => Step::Update,
        (true, false) => Step::Replace,
    }
}

pub struct Merger<'a> {
    pub snapshot: &'a Snapshot,
    pub names: &'a Names,
    pub now: Tick,
}

impl Merger<'_> {
    /// It is `None` if the record names something unknown, or finds no room.
    pub fn merge(&self, record: &Record) -> Option<()> {
        let (kind, key, theirs) = self.names.flow(record, self.now)?;
        let (store, plan) = (&self.snapshot.store, &*self.snapshot.plan);
        let table = store.table(kind, key.protocol);
        // The data plane may change the flow under us.
        (0..3).find_map(|_| {
            let Some(ours) = table.find(&key, table.place(&key)) else {
                return self.insert(&table, &key, &theirs, record);
            };
            let step = if table.has_expired(ours.meta, self.now, plan) {
                Step::Replace
            } else {
                self.weigh(&key, &theirs, &ours, record)
            };
            match step {
                Step::Keep => Some(()),
                Step::Update => {
                    let used = [theirs, ours].map(|flow| flow.meta.used());
                    let latest = used.into_iter().min_by_key(|&used| self.now.since(used))?;
                    table.renew(&ours, theirs.meta.state(), latest)?;
                    self.count(&key, ours.meta, -1);
                    self.count(&key, theirs.meta, 1);
                    Some(())
                }
                Step::Replace => {
                    self.remove(&table, &key, &ours)?;
                    self.insert(&table, &key, &theirs, record)
                }
            }
        })
    }

    fn weigh(&self, key: &Key, theirs: &Flow, ours: &Flow, record: &Record) -> Step {
        let identity = |flow: &Flow| (flow.meta.backend(), flow.translation.marked(0));
        let is_same = identity(theirs) == identity(ours);
        let mut recency = Recency::of(theirs.meta, record.is_news != 0, ours.meta, self.now);
        if key.is_affinity() && !is_same && matches!(recency, Recency::Alike | Recency::News) {
            // Two balancers have chosen for one client at once. Both must keep the same choice.
            let backend = ours.meta.backend();
            let serves =
                self.snapshot.plan.backend(backend).is_some_and(|it| it.takes == Takes::New);
            let stands = serves && self.names.of_backend(backend) < Some(record.backend);
            recency = if stands { Recency::Older } else { Recency::Newer };
        }
        step(theirs.meta.state(), ours.meta.state(), is_same, recency)
    }

    fn insert(&self, table: &Table<Mapped>, key: &Key, flow: &Flow, record: &Record) -> Option<()> {
        let plan = &*self.snapshot.plan;
        if !flow.meta.state().may_go_on() || table.has_expired(flow.meta, self.now, plan) {
            return Some(());
        }
        if table.kind == Kind::Nat
            && let Some((rival_key, rival)) = table.find_sent(&flow.sent(key, plan)?, None, plan)
        {
            // A backend has one connection on a tuple, so the older of the two is over.
            if Recency::of(flow.meta, record.is_news != 0, rival.meta, self.now) < Recency::News {
                return Some(());
            }
            self.remove(table, &rival_key, &rival)?;
        }
        let reservation = table.admit(key, flow.meta.backend(), self.now, plan).ok()?;
        table.transplant(&reservation, key, flow, plan).then(|| self.count(key, flow.meta, 1))
    }

    fn remove(&self, table: &Table<Mapped>, key: &Key, flow: &Flow) -> Option<()> {
        table.remove(flow, self.now, &*self.snapshot.plan).then(|| self.count(key, flow.meta, -1))
    }

    /// Keeps a backend's gauge in step, as the data plane does for its own flows.
    fn count(&self, key: &Key, meta: Meta, change: i64) {
        let backend = self.snapshot.plan.backend(meta.backend());
        let is_watched = backend.is_some_and(|backend| backend.watch != Watch::Nothing);
        if is_watched && meta.state().is_active() && !key.is_affinity() {
            self.snapshot.store.gauge(meta.backend()).active.add(change.cast_unsigned());
        }
    }
}

#[cfg(test)]
mod tests {
    use Recency::{Alike, Newer, News, Older};

    use super::*;

    #[test]
    fn what_a_peer_has_seen_last_stands() {
        let (open, closed, guess) = (State::OPEN, State::CLOSED, State::SEEN);
        let cases = [
            ("a flow that is still in use there", open, open, true, Newer, Step::Update),
            ("our own flow, sent back", open, open, true, Alike, Step::Keep),
            ("an end", closed, open, true, News, Step::Update),
            ("an end that we missed", closed, open, true, Alike, Step::Update),
            ("an end from before we saw the flow", closed, open, true, Older, Step::Keep),
            ("a copy of what has just ended here", open, closed, true, Alike, Step::Keep),
            ("a tuple that is used again", open, closed, false, News, Step::Replace),
            ("the tuple's former connection", open, open, false, Older, Step::Keep),
            ("the end of that one", closed, open, false, News, Step::Keep),
            ("an idle flow that we have guessed at", open, guess, false, Older, Step::Replace),
            ("a stale flow under a new handshake", open, State::CALLING, true, Older, Step::Keep),
        ];
        for (what, theirs, ours, is_same, recency, expected) in cases {
            assert_eq!(step(theirs, ours, is_same, recency), expected, "{what}");
        }
    }
}
