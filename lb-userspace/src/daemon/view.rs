//! What the loop shows of its state to the tasks that only read it.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use lb_common::net::Family;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    config::Config,
    etcd,
    health::Timings,
    kernel::{Attachment, Clock, Store},
    ledger::Ledger,
    network::Topology,
    plan::{self, Plan},
};

/// All that a reader needs, so that it can take its time without holding up the daemon.
#[derive(Clone)]
pub struct Snapshot {
    pub config: Arc<Config>,
    pub plan: Arc<Plan>,
    pub ledger: Arc<Ledger>,
    pub topology: Arc<Topology>,
    pub store: Arc<Store>,
    pub attachment: Attachment,
    pub clock: Clock,
    pub presence: Presence,
    pub reloads: Reloads,
    pub timings: Timings,
    pub etcd: etcd::Progress,
}

/// Whether this balancer asks for traffic.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Joined,
    /// It waits for its peers' flows.
    Joining,
    Left,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Reloads {
    pub succeeded: u64,
    pub failed: u64,
    /// Why the latest one failed, if it did.
    pub error: Option<String>,
}

impl Snapshot {
    /// The VIPs at which the config's service at `index` has a backend for new connections.
    pub fn serving_vips(&self, index: usize) -> impl Iterator<Item = IpAddr> {
        let pool = move |vip| plan::service_id(index).index(Family::of(vip)) as usize;
        let vips = self.config.services[index].vips.iter().copied();
        vips.filter(move |&vip| !self.plan.pools[pool(vip)].members.is_empty())
    }

    /// Whether anything differs but the time and the counters.
    pub fn differs(&self, other: &Self) -> bool {
        !Arc::ptr_eq(&self.plan, &other.plan) || self.presence != other.presence
    }
}

/// It holds nothing until the daemon is ready.
#[derive(Clone)]
pub struct View(pub(super) watch::Receiver<Option<Snapshot>>);

impl View {
    /// The present state. It waits for the daemon to be ready.
    pub async fn latest(&self) -> Result<Snapshot> {
        let mut receiver = self.0.clone();
        let latest = receiver.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        latest.context("the daemon is exiting")
    }

    /// The next state that [differs](Snapshot::differs) from the last that this gave.
    pub async fn next(&mut self) -> Result<Snapshot> {
        self.0.changed().await.context("the daemon is exiting")?;
        self.latest().await
    }
}
