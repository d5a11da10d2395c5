//! Health checks: one task for each distinct probe, which speaks up only when its verdict changes.

mod probe;
mod verdict;

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    task::AbortHandle,
    time::{Instant, sleep_until},
};
pub use verdict::Verdict;

use crate::{
    clock::Moment,
    config::{Check, Endpoint, Service},
};

/// A check of one backend. Services that would make the same one share it.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Probe {
    pub address: IpAddr,
    /// `None` for a service on `any` port, where only the host can be checked.
    pub port: Option<u16>,
    pub check: Arc<Check>,
}

impl Probe {
    pub fn of(service: &Service, backend: Endpoint) -> Option<Self> {
        let health = service.health.as_ref()?;
        Some(Self {
            address: backend.address,
            port: health.port.or(service.port_of(backend)),
            check: health.check.clone(),
        })
    }
}

/// The latest verdicts. A probe that has none yet is missing.
pub type Verdicts = HashMap<Probe, Verdict>;

pub struct Prober {
    tasks: HashMap<Probe, AbortHandle>,
    reports: mpsc::UnboundedSender<(Probe, Verdict)>,
    verdicts: Verdicts,
}

impl Prober {
    /// `verdicts` are those that an earlier daemon reached.
    pub fn new(verdicts: Verdicts) -> (Self, mpsc::UnboundedReceiver<(Probe, Verdict)>) {
        let (reports, receiver) = mpsc::unbounded_channel();
        (Self { tasks: HashMap::new(), reports, verdicts }, receiver)
    }

    pub fn verdicts(&self) -> &Verdicts {
        &self.verdicts
    }

    /// Runs these probes and no others. Those that are running already keep their state.
    pub fn run(&mut self, probes: impl Iterator<Item = Probe>) {
        let mut stale = std::mem::take(&mut self.tasks);
        for probe in probes {
            self.tasks.entry(probe).or_insert_with_key(|probe| {
                stale.remove(probe).unwrap_or_else(|| {
                    let up = self.verdicts.get(probe).map(|verdict| verdict.up);
                    tokio::spawn(repeat(probe.clone(), up, self.reports.clone())).abort_handle()
                })
            });
        }
        stale.values().for_each(AbortHandle::abort);
        self.verdicts.retain(|probe, _| self.tasks.contains_key(probe));
    }

    /// Takes in what the receiver from [`Self::new`] gave.
    pub fn record(&mut self, probe: Probe, verdict: Verdict) {
        if self.tasks.contains_key(&probe) {
            self.verdicts.insert(probe, verdict);
        }
    }

    pub fn has_settled(&self) -> bool {
        self.verdicts.len() == self.tasks.len()
    }
}

async fn repeat(probe: Probe, up: Option<bool>, reports: mpsc::UnboundedSender<(Probe, Verdict)>) {
    let interval = probe.check.interval;
    let mut judge = verdict::Judge::new(up, probe.check.rise, probe.check.fall);
    // The first probe goes at once. After it, each task keeps to its own moment in the interval.
    let mut due = Instant::now() + interval.mul_f64(fastrand::f64()) / 2 + interval / 2;
    loop {
        match probe::attempt(&probe).await {
            Ok(outcome) => {
                if let Some(verdict) = judge.hear(outcome, Moment::now()) {
                    _ = reports.send((probe.clone(), verdict));
                }
            }
            Err(error) => log::debug!("cannot probe {}: {error}", probe.address),
        }
        sleep_until(due).await;
        due = (due + interval).max(Instant::now());
    }
}
