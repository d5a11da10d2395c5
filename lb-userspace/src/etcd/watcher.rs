//! Learning what the key holds.
//!
//! Every member is watched at once, so the loss of one delays nothing. A watch only says when to
//! look: what counts is a read that a quorum stands behind.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    Revision,
    cluster::Cluster,
    gateway::{Gateway, RETRY, Reading},
};

/// How often a quiet member must show that it is there, and has a leader.
const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Contact {
    Awaited,
    Made,
    Lost(String),
}

/// What the members have said.
pub struct Heard {
    /// It is `None` also if the key does not exist.
    pub newest: Option<Arc<Revision>>,
    /// Each member's URL, and how it is.
    pub members: Vec<(String, Contact)>,
    /// etcd's revision in the reading that `newest` is from, and when that reading came.
    known: Option<(u64, Instant)>,
}

impl Heard {
    pub fn has_answer(&self) -> bool {
        self.known.is_some()
    }

    /// Whether there is an answer, or no member to wait for.
    pub fn is_settled(&self) -> bool {
        self.has_answer() || self.members.iter().all(|(_, contact)| *contact != Contact::Awaited)
    }

    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.members.iter().filter_map(|(url, contact)| match contact {
            Contact::Lost(why) => Some(format!("{url}: {why}")),
            _ => None,
        })
    }

    /// Readings may overtake each other, and a restored etcd counts from further back. So a lower
    /// revision is believed only if it was asked for after the higher one had come.
    fn record(&mut self, reading: Reading, asked: Instant, came: Instant) {
        if self.known.is_none_or(|(as_of, known)| reading.as_of > as_of || asked > known) {
            self.known = Some((reading.as_of, came));
            if self.newest.as_deref() != reading.found.as_ref() {
                self.newest = reading.found.map(Arc::new);
            }
        }
    }
}

/// The watching ends when the tasks are dropped.
pub fn spawn(cluster: Cluster) -> (watch::Receiver<Heard>, JoinSet<()>) {
    let members = cluster.members.iter().map(|it| (it.to_string(), Contact::Awaited)).collect();
    let (heard, receiver) = watch::channel(Heard { newest: None, members, known: None });
    let cluster = Arc::new(cluster);
    let watchers = (0..cluster.members.len())
        .map(|index| Watcher { cluster: cluster.clone(), index, heard: heard.clone() }.run());
    (receiver, watchers.collect())
}

/// Of one member.
struct Watcher {
    cluster: Arc<Cluster>,
    index: usize,
    heard: watch::Sender<Heard>,
}

impl Watcher {
    async fn run(self) {
        loop {
            if let Err(error) = self.watch().await {
                self.report(Contact::Lost(format!("{error:#}")));
                sleep(RETRY).await;
            }
        }
    }

    /// Returns when a change has come that the watch did not tell of, since it may be dead.
    async fn watch(&self) -> Result<()> {
        let connect = || Gateway::connect(&self.cluster, &self.cluster.members[self.index]);
        let mut gateway = connect().await?;
        let mut watch = connect().await?.watch().await?;
        let mut seen = self.look(&mut gateway).await?;
        loop {
            if let Ok(notice) = timeout(HEARTBEAT, watch.next()).await {
                notice?;
                seen = self.look(&mut gateway).await?;
            } else if gateway.peek().await? != seen {
                return Ok(());
            }
        }
    }

    async fn look(&self, gateway: &mut Gateway) -> Result<Option<u64>> {
        let asked = Instant::now();
        let reading = gateway.get().await?;
        let number = reading.number();
        self.heard.send_modify(|heard| {
            let existed = heard.newest.is_some();
            heard.record(reading, asked, Instant::now());
            if existed && heard.newest.is_none() {
                log::warn!("{} has gone from etcd, and its services stay", self.cluster.key);
            }
        });
        self.report(Contact::Made);
        Ok(number)
    }

    fn report(&self, now: Contact) {
        self.heard.send_modify(|heard| {
            let (url, contact) = &mut heard.members[self.index];
            match (&*contact, &now) {
                (Contact::Lost(_), Contact::Made) => log::info!("etcd at {url} answers again"),
                (Contact::Awaited | Contact::Made, Contact::Lost(why)) => {
                    log::warn!("cannot follow etcd at {url}, and will keep trying: {why}");
                }
                _ => {}
            }
            *contact = now;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overtaken_reading_is_ignored_and_a_restored_etcd_is_believed() {
        let mut heard = Heard { newest: None, members: Vec::new(), known: None };
        let start = Instant::now();
        let mut record = |number, asked, came| {
            let found = Some(Revision { number, value: Vec::new() });
            let [asked, came] = [asked, came].map(|second| start + Duration::from_secs(second));
            heard.record(Reading { as_of: number, found }, asked, came);
            heard.newest.as_ref().unwrap().number
        };
        assert_eq!(record(8, 1, 3), 8);
        assert_eq!(record(7, 2, 4), 8);
        assert_eq!(record(9, 0, 5), 9);
        assert_eq!(record(2, 6, 7), 2);
    }
}
