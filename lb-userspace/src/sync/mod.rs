//! Shared flows. Each balancer subscribes to each peer, which sends all that it has and then what changes.
//!
//! The data plane only writes a journal, and so never waits. Whatever goes wrong with a stream is
//! mended by subscribing again.

mod channel;
mod merge;
mod publisher;
mod record;
mod subscriber;

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use channel::{Credentials, Key};
use serde::{Deserialize, Serialize};
use subscriber::Subscriber;
use tokio::sync::watch;

use crate::{config::Config, daemon::View, task::Task};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Status {
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Peer {
    pub address: SocketAddr,
    pub state: State,
    /// Why it is down.
    pub reason: Option<String>,
    /// How many records of flows have come from it.
    pub received: u64,
    /// Those that name something that this balancer lacks, or that found no room.
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Connecting,
    /// The flows that it had are on their way.
    CatchingUp,
    Live,
    Down,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { address, received, skipped, .. } = self;
        let state = match self.state {
            State::Connecting => "connecting",
            State::CatchingUp => "catching up",
            State::Live => "live",
            State::Down => "down",
        };
        write!(
            f,
            "sync: {address} is {state}, with {received} records received and {skipped} skipped"
        )?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// What a subscriber shows of its peer. It is `None` once the peer has turned out to be this balancer.
type Shown = Arc<Mutex<Option<Peer>>>;

/// A live view of the peers.
#[derive(Clone, Default)]
pub struct Peers(Arc<[Shown]>);

impl Peers {
    pub fn status(&self) -> Status {
        let peer = |shown: &Shown| shown.lock().expect("no holder panics").clone();
        Status { peers: self.0.iter().filter_map(peer).collect() }
    }

    /// Whether each peer's flows are in, or are not to be had.
    pub fn have_settled(&self) -> bool {
        self.status().peers.iter().all(|peer| matches!(peer.state, State::Live | State::Down))
    }
}

pub struct Fleet {
    view: View,
    /// By which a balancer knows itself among its peers.
    instance: u64,
    key: watch::Sender<Option<Key>>,
    /// The key of the config that is to come.
    coming: Option<Key>,
    subscriptions: BTreeMap<SocketAddr, (Shown, Task)>,
    peers: Peers,
}

impl Fleet {
    pub fn new(view: View) -> Result<Self> {
        Ok(Self {
            view,
            instance: getrandom::u64()?,
            key: watch::Sender::new(None),
            coming: None,
            subscriptions: BTreeMap::new(),
            peers: Peers::default(),
        })
    }

    fn credentials(&self) -> Credentials {
        Credentials { instance: self.instance, key: self.key.subscribe() }
    }

    pub fn listen(&self, address: SocketAddr) -> Result<Task> {
        publisher::listen(address, self.credentials(), self.view.clone())
    }

    /// Reads the key of a config that is to come, so that a bad one fails the change.
    pub fn prepare(&mut self, config: &Config) -> Result<()> {
        self.coming = config.sync.as_ref().map(|sync| Key::read(&sync.key_file)).transpose()?;
        Ok(())
    }

    /// Takes up the [prepared](Self::prepare) config, which is now in force.
    pub fn follow(&mut self, config: &Config) {
        self.key.send_if_modified(|key| std::mem::replace(key, self.coming) != self.coming);
        let wanted = config.sync.as_ref().map_or(&[][..], |sync| &sync.peers);
        self.subscriptions.retain(|address, _| wanted.contains(address));
        for &address in wanted {
            let (credentials, view) = (self.credentials(), self.view.clone());
            self.subscriptions
                .entry(address)
                .or_insert_with(|| Subscriber::start(address, credentials, view));
        }
        self.peers = Peers(self.subscriptions.values().map(|(shown, _)| shown.clone()).collect());
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }
}
