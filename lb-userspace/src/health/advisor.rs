//! Asking a backend's agent, over and over.

use std::{io, net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::TcpStream,
    sync::mpsc,
    time::{sleep_until, timeout},
};

use super::{News, Report};
use crate::{
    agent::{Advice, State},
    clock::Moment,
    config::{Endpoint, Service},
};

const TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_LINE: u64 = 4096;

/// One agent. Services that would ask the same one share it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Advisor {
    address: SocketAddr,
    interval: Duration,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Heard {
    pub advice: Advice,
    /// When it last went down, up, into a drain or out of one.
    pub since: Moment,
    /// Until when its load counts as current.
    pub fresh_until: Moment,
}

impl Heard {
    pub(super) fn news_since(&self, before: &Self) -> News {
        if (self.advice.state == State::Maint) != (before.advice.state == State::Maint) {
            News::Maintenance
        } else if self.advice == (Advice { load: self.advice.load, ..before.advice.clone() }) {
            News::Nothing
        } else {
            News::Change
        }
    }
}

impl Advisor {
    pub fn of(service: &Service, backend: Endpoint) -> Option<Self> {
        service.agent.map(|agent| Self {
            address: SocketAddr::new(backend.address, agent.port),
            interval: agent.interval,
        })
    }

    /// An agent that cannot be reached changes nothing.
    pub(super) async fn poll(self, mut heard: Heard, reports: mpsc::UnboundedSender<Report>) {
        let mut due = super::first_due(self.interval);
        let (mut complained_of, mut reachable) = (Vec::new(), true);
        loop {
            match timeout(TIMEOUT, self.ask())
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            {
                Ok(line) => {
                    let unknown = self.take_in(&line, &mut heard);
                    if !unknown.is_empty() && unknown != complained_of {
                        log::warn!("the agent at {} used unknown words: {unknown:?}", self.address);
                    }
                    (complained_of, reachable) = (unknown, true);
                }
                Err(error) if std::mem::take(&mut reachable) => {
                    log::warn!("cannot reach the agent at {}: {}", self.address, error.kind());
                }
                Err(_) => {}
            }
            _ = reports.send(Report::Advice(self, heard.clone()));
            sleep_until(due).await;
            due = super::next_due(due, self.interval);
        }
    }

    /// Returns the words that it does not know.
    fn take_in(&self, line: &str, heard: &mut Heard) -> Vec<String> {
        let (now, before, load) =
            (Moment::now(), (heard.advice.state, heard.advice.down), heard.advice.load.take());
        let unknown = heard.advice.hear(line);
        if heard.advice.load.is_some() {
            heard.fresh_until = now + self.interval * 3;
        }
        heard.advice.load = heard.advice.load.or(load);
        if (heard.advice.state, heard.advice.down) != before {
            heard.since = now;
        }
        unknown
    }

    async fn ask(&self) -> io::Result<String> {
        let mut line = Vec::new();
        BufReader::with_capacity(256, TcpStream::connect(self.address).await?.take(LONGEST_LINE))
            .read_until(b'\n', &mut line)
            .await?;
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}
