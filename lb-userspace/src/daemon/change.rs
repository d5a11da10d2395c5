//! Starts and reloads. A new config waits until enough is known of it, and is then put in force.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::{Daemon, origin::Candidate};
use crate::control;

/// How long a start or a reload waits for a next hop that does not answer. ARP asks twice in this time.
const NEXT_HOP_PATIENCE: Duration = Duration::from_millis(1500);

/// A config that waits for its first probes and its next hops.
pub struct Change {
    candidate: Candidate,
    prepared: Result<()>,
    pub deadline: Instant,
    waiting: Vec<control::Reply>,
}

impl Daemon<'_> {
    pub(super) async fn begin(&mut self, candidate: Candidate, waiting: Vec<control::Reply>) {
        let prepared = self.listeners.open(&candidate.config, &self.fleet).await;
        let prepared = prepared.and_then(|()| self.fleet.prepare(&candidate.config));
        let prepared = prepared.and(self.balancer.prepare(Some(candidate.config.clone())));
        self.change = Some(Change {
            candidate,
            prepared,
            deadline: Instant::now() + NEXT_HOP_PATIENCE,
            waiting,
        });
    }

    /// Puts a change in force once it has settled, and starts the next. Only a failed start is an error.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let settled = |change: &mut Change| {
            change.prepared.is_err()
                || self
                    .balancer
                    .has_settled(&change.candidate.config, Instant::now() >= change.deadline)
        };
        if let Some(Change { candidate, prepared, waiting, .. }) = self.change.take_if(settled) {
            let starting = !self.balancer.is_ready();
            let config = candidate.config.clone();
            let outcome =
                self.balancer.switch_to(candidate, prepared).map(|()| self.fleet.follow(&config));
            if starting {
                self.origin.conclude(&outcome);
                outcome?;
                _ = self.show().await;
                log::info!("ready");
                self.supervisor.ready();
            } else {
                self.conclude(&outcome, waiting).await;
            }
        }
        if self.change.is_none() && !self.queued.is_empty() {
            let waiting = self.queued.drain(..).flatten().collect();
            match self.origin.read() {
                Ok(candidate) => self.begin(candidate, waiting).await,
                Err(error) => self.conclude(&Err(error), waiting).await,
            }
        }
        Ok(())
    }

    async fn conclude(&mut self, reload: &Result<()>, waiting: Vec<control::Reply>) {
        self.reloads.error = reload.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = &self.reloads.error {
            self.reloads.failed += 1;
            log::error!("the reload failed, and nothing has changed: {error}");
        } else {
            self.reloads.succeeded += 1;
            log::info!("reloaded");
        }
        self.origin.conclude(reload);
        if let Some(in_force) = &self.balancer.in_force {
            self.listeners.keep(&in_force.config, &self.fleet).await;
        }
        _ = self.show().await;
        for reply in waiting {
            _ = reply.send(reload.as_ref().map_err(control::Failure::from).copied());
        }
    }
}
