//! Sending this balancer's flows to a peer that has subscribed.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::join;
use lb_common::{
    flow::{Kind, LEASE, Table},
    journal::Journal,
    time::{Tick, Ticks},
};
use tokio::{net::TcpStream, sync::mpsc, time::sleep};

use super::{
    channel::{Channel, Credentials, End, HEARTBEAT, LONGEST_MESSAGE},
    record::{CAUGHT_UP, MORE, Names, Record},
};
use crate::{
    config::Config,
    daemon::{Snapshot, View},
    kernel::Mapped,
    task::{self, Task},
};

/// How long a new flow may wait before it is sent.
const POLL: Duration = Duration::from_millis(5);
/// A turn reads this much of each journal, and walks this many slots.
const CHANGES: usize = 4096;
const SLOTS: u32 = 16_384;
const MOST_HANDSHAKES: usize = 256;

pub fn listen(address: SocketAddr, credentials: Credentials, view: View) -> Result<Task> {
    let listener = task::listen(address)?;
    let (door, mut admitted) = mpsc::unbounded_channel();
    let greet = move |stream| greet(stream, credentials.clone(), door.clone());
    // Those that have proved the key no longer count among the handshakes.
    let stream = async move {
        let mut streams = Vec::<Task>::new();
        while let Some(channel) = admitted.recv().await {
            streams.retain(|stream| !stream.is_finished());
            streams.push(task::spawn(publish(channel, view.clone())));
        }
    };
    Ok(task::spawn(join(task::accept(listener, MOST_HANDSHAKES, greet), stream)))
}

/// Strangers can make it fail as often as they like, so only the other end warns of that.
async fn greet(stream: TcpStream, credentials: Credentials, door: mpsc::UnboundedSender<Channel>) {
    match Channel::open(stream, End::Publisher, credentials).await {
        Ok(Some(channel)) => _ = door.send(channel),
        Ok(None) => {}
        Err(error) => log::debug!("a sync subscriber was refused: {error:#}"),
    }
}

async fn publish(mut channel: Channel, view: View) -> Result<()> {
    let mut feed = Feed::new(view.latest().await?);
    let (mut records, mut spoke, mut has_caught_up) = (Vec::new(), Instant::now(), false);
    loop {
        let is_busy = feed.turn(view.now()?, &mut records);
        for batch in records.chunks((LONGEST_MESSAGE - 1) / size_of::<Record>()) {
            channel.send(&[&[MORE], bytemuck::cast_slice(batch)].concat()).await?;
            spoke = Instant::now();
        }
        records.clear();
        let catches_up = !has_caught_up && feed.walks.iter().all(|walk| walk.covers.is_some());
        if catches_up || spoke.elapsed() >= HEARTBEAT {
            channel.send(&[if catches_up { CAUGHT_UP } else { MORE }]).await?;
            (spoke, has_caught_up) = (Instant::now(), has_caught_up || catches_up);
        }
        if is_busy { tokio::task::yield_now().await } else { sleep(POLL).await }
    }
}

/// Repeated passes over one table. The first sends every flow, and each later one those that have
/// been used since, so that their copies do not time out.
#[derive(Clone, Copy)]
struct Walk {
    /// When the last whole pass began.
    covers: Option<Tick>,
    /// When the pass under way began, and its next slot.
    pass: Option<(Tick, u32)>,
    /// Whether changes may have been missed, which the next pass makes up for.
    is_owed: bool,
}

struct Feed {
    snapshot: Snapshot,
    names: Names,
    /// In each CPU's journal.
    places: Vec<u32>,
    walks: [Walk; 4],
    /// How often each walk is due.
    periods: [Ticks; 4],
}

/// Four passes fit in the shortest timeout, and in the quarter hour after which a flow may be evicted.
fn periods(Snapshot { config, store, .. }: &Snapshot) -> [Ticks; 4] {
    let period = |config: &Config, table: Table<Mapped>| {
        let services = config.services.iter().filter(|it| it.protocol == table.protocol);
        let timeouts = services.flat_map(|service| {
            let idle = Some(service.idle).filter(|_| service.mode.kind() == table.kind);
            idle.into_iter().chain(service.affinity.filter(|_| table.kind == Kind::Direct))
        });
        timeouts.fold(Duration::from_mins(15), Duration::min) / 4
    };
    store.tables().map(|table| period(config, table).into())
}

impl Feed {
    fn new(snapshot: Snapshot) -> Self {
        Self {
            names: Names::default(),
            places: snapshot.shared.journals().map(Journal::end).collect(),
            walks: [Walk { covers: None, pass: None, is_owed: true }; 4],
            periods: periods(&snapshot),
            snapshot,
        }
    }

    /// Adds what is to be sent next. Returns whether there is more.
    fn turn(&mut self, snapshot: Snapshot, records: &mut Vec<Record>) -> bool {
        let before = std::mem::replace(&mut self.snapshot, snapshot);
        if !Arc::ptr_eq(&before.config, &self.snapshot.config) {
            self.periods = periods(&self.snapshot);
        }
        let is_resized = before.store.layout.flows != self.snapshot.store.layout.flows;
        for walk in self.walks.iter_mut().filter(|_| is_resized) {
            walk.pass = None;
        }
        self.names.refresh(&self.snapshot);
        let is_new_program = !Arc::ptr_eq(&before.shared, &self.snapshot.shared);
        let has_more = if is_new_program { None } else { self.read_journals(records) };
        if has_more.is_none() {
            self.places = self.snapshot.shared.journals().map(Journal::end).collect();
            self.walks.iter_mut().for_each(|walk| walk.is_owed = true);
        }
        self.walk(records) || has_more == Some(true)
    }

    /// Returns whether there is more, or `None` if changes were missed.
    fn read_journals(&mut self, records: &mut Vec<Record>) -> Option<bool> {
        let (tables, now) = (self.snapshot.store.tables(), self.snapshot.clock.now());
        let (mut has_more, mut is_whole) = (false, true);
        for (journal, place) in self.snapshot.shared.journals().zip(&mut self.places) {
            for _ in 0..CHANGES {
                let Some(change) = journal.read(place).ok()? else { break };
                let flow = tables[change.table()].read(change.slot());
                if let Some((key, flow)) =
                    flow.filter(|(_, flow)| flow.meta.state().was_confirmed())
                {
                    let record = self.names.record(&key, &flow, now);
                    // A flow may name a backend before we are shown the plan that has it.
                    is_whole &= record.is_some();
                    records.extend(record.map(Record::into_news));
                }
            }
            has_more |= *place != journal.end();
        }
        is_whole.then_some(has_more)
    }

    /// Takes a step in the first pass that is under way or due. Returns whether there was one.
    fn walk(&mut self, records: &mut Vec<Record>) -> bool {
        let Snapshot { store, plan, clock, .. } = &self.snapshot;
        let now = clock.now();
        let mut walks = self.walks.iter_mut().zip(self.periods).zip(store.tables());
        let due = walks.find(|((walk, period), _)| {
            walk.pass.is_some()
                || walk.is_owed
                || walk.covers.is_none_or(|it| now.since(it) >= *period)
        });
        let Some(((walk, _), table)) = due else { return false };
        let (began, first) = walk.pass.unwrap_or_else(|| {
            walk.is_owed = false;
            (now, 0)
        });
        let oldest = walk.covers.map_or(Ticks::LONGEST, |it| Ticks(now.since(it).0 + LEASE.0));
        let end = table.capacity().min(first + SLOTS);
        let flows = table.flows(first..end).filter(|(_, flow)| {
            now.since(flow.meta.used()) <= oldest && !table.has_expired(flow.meta, now, &**plan)
        });
        records.extend(flows.filter_map(|(key, flow)| self.names.record(&key, &flow, now)));
        walk.pass = (end < table.capacity()).then_some((began, end));
        if walk.pass.is_none() {
            walk.covers = Some(began);
        }
        true
    }
}
