//! What the loop shows of its state to the tasks that only read it.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use lb_common::{ids::ServiceId, net::Family};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Daemon, Presence, balancer::Balancer};
use crate::{
    config::{Config, Service},
    etcd,
    health::Timings,
    kernel::{Attachment, Clock, Shared, Store},
    ledger::Ledger,
    network::Topology,
    plan::{self, Plan},
    sync,
};

/// All that a reader needs, so that it can take its time without holding up the daemon.
#[derive(Clone)]
pub struct Snapshot {
    pub config: Arc<Config>,
    pub plan: Arc<Plan>,
    pub ledger: Arc<Ledger>,
    pub topology: Arc<Topology>,
    pub store: Arc<Store>,
    pub shared: Arc<Shared>,
    pub attachment: Attachment,
    pub clock: Clock,
    pub presence: Presence,
    pub reloads: Reloads,
    pub timings: Timings,
    pub peers: sync::Peers,
    pub etcd: etcd::Progress,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Reloads {
    pub succeeded: u64,
    pub failed: u64,
    /// Why the latest one failed, if it did.
    pub error: Option<String>,
}

impl Snapshot {
    pub fn service(&self, id: ServiceId) -> Option<&Service> {
        self.config.services.get((id.0 as usize).checked_sub(1)?)
    }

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

    /// The same, for a reader that knows the daemon to be ready.
    pub fn now(&self) -> Result<Snapshot> {
        self.0.borrow().clone().context("the daemon is not ready")
    }

    /// The next state that [differs](Snapshot::differs) from the last that this gave.
    pub async fn next(&mut self) -> Result<Snapshot> {
        self.0.changed().await.context("the daemon is exiting")?;
        self.latest().await
    }
}

impl Daemon<'_> {
    /// Lets readers see the present state, and the network what it can serve.
    pub(super) async fn show(&mut self) -> Result<()> {
        let Balancer { in_force: Some(in_force), kernel, .. } = &self.balancer else {
            return Ok(());
        };
        if self.presence == Presence::Joining && self.fleet.peers().have_settled() {
            self.presence.change(Presence::Joined, &kernel.pins)?;
        }
        let snapshot = Snapshot {
            config: in_force.config.clone(),
            plan: in_force.plan.clone(),
            ledger: self.balancer.ledger.clone(),
            topology: self.balancer.topology.clone(),
            store: kernel.store.clone(),
            shared: kernel.shared().context("no program is loaded")?.clone(),
            attachment: kernel.attachment().context("no program is loaded")?.clone(),
            clock: kernel.clock()?,
            presence: self.presence,
            peers: self.fleet.peers().clone(),
            reloads: self.reloads.clone(),
            timings: self.balancer.monitor.timings(),
            etcd: self.origin.progress(),
        };
        let announced = self.announcer.follow(&snapshot, &kernel.pins).await;
        self.shown.send_if_modified(|shown| {
            let is_news = shown.as_ref().is_none_or(|shown| shown.differs(&snapshot));
            *shown = Some(snapshot);
            is_news
        });
        announced
    }
}
