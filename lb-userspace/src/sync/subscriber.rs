//! Keeping up with one peer's flows.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    Peer, Shown, State,
    channel::{Channel, Credentials, End},
    merge::Merger,
    record::{CAUGHT_UP, Names, Record},
};
use crate::{
    daemon::View,
    task::{self, Task},
};

const RETRY: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A host that has only just booted may not reach its peers at the first try.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Subscriber {
    address: SocketAddr,
    credentials: Credentials,
    view: View,
    shown: Shown,
}

impl Subscriber {
    pub fn start(address: SocketAddr, credentials: Credentials, view: View) -> (Shown, Task) {
        let peer =
            Peer { address, state: State::Connecting, reason: None, received: 0, skipped: 0 };
        let shown = Arc::new(Mutex::new(Some(peer)));
        let subscriber = Self { address, credentials, view, shown: shown.clone() };
        (shown, task::spawn(subscriber.run()))
    }

    fn show(&self, change: impl FnOnce(&mut Peer)) {
        self.shown.lock().expect("no holder panics").as_mut().map(change);
    }

    async fn run(self) {
        let began = Instant::now();
        loop {
            let outcome = match self.connect().await {
                Ok(Some(channel)) => self.follow(channel).await,
                Ok(None) => return *self.shown.lock().expect("no holder panics") = None,
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                let reason = format!("{error:#}");
                self.show(|peer| {
                    if peer.state == State::Connecting && began.elapsed() < PATIENCE {
                        return;
                    }
                    if peer.state != State::Down {
                        log::warn!("the sync peer {} is down: {reason}", peer.address);
                    }
                    (peer.state, peer.reason) = (State::Down, Some(reason));
                });
                sleep(RETRY).await;
            }
        }
    }

    async fn connect(&self) -> Result<Option<Channel>> {
        let connecting = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address));
        let stream = connecting.await.context("it does not answer")??;
        Channel::open(stream, End::Subscriber, self.credentials.clone()).await
    }

    /// Ends without an error when it needs all of the peer's flows again.
    async fn follow(&self, mut channel: Channel) -> Result<()> {
        self.show(|peer| (peer.state, peer.reason) = (State::CatchingUp, None));
        let table = self.view.latest().await?.store.layout.flows;
        let (mut names, mut skipped_under) = (Names::default(), None);
        loop {
            let message = channel.receive().await?;
            let (&kind, records) = message.split_first().context("it sent an empty message")?;
            let snapshot = self.view.now()?;
            names.refresh(&snapshot);
            // What was skipped may make sense now, and what came during a resize may be in the old table.
            let has_learned = skipped_under.is_some_and(|it| it != names.fingerprint);
            if has_learned || snapshot.store.layout.flows != table {
                return Ok(());
            }

            let merger = Merger { snapshot: &snapshot, names: &names, now: snapshot.clock.now() };
            let records =
                records.chunks_exact(size_of::<Record>()).map(bytemuck::pod_read_unaligned);
            let received = records.len() as u64;
            let skipped = records.filter(|record| merger.merge(record).is_none()).count() as u64;
            if skipped > 0 {
                skipped_under = Some(names.fingerprint);
            }
            self.show(|peer| {
                (peer.received, peer.skipped) = (peer.received + received, peer.skipped + skipped);
                if kind == CAUGHT_UP {
                    log::info!("the flows of the sync peer {} are in", peer.address);
                    peer.state = State::Live;
                }
            });
            // A backlog must not keep this thread from the probes.
            tokio::task::yield_now().await;
        }
    }
}
