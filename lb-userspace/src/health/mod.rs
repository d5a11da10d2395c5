//! Watching backends: one task for each distinct probe and agent, which speaks up when it has news.

mod advisor;
mod datagram;
mod http;
mod probe;
mod socket;
mod timings;
mod tls;
mod verdict;

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use advisor::{Advisor, Heard};
use anyhow::Result;
pub use probe::Probe;
use probe::{Prober, Pulse};
use serde::{Deserialize, Serialize};
pub use timings::{Tally, Timings};
use tokio::{sync::mpsc, time::Instant};
pub use verdict::Verdict;

use crate::{
    agent::State,
    config::Service,
    kernel::Diversions,
    task::{self, Task},
};

/// A probe that has no verdict yet is missing.
pub type Verdicts = HashMap<Probe, Verdict>;
/// An agent that has not been tried yet is missing.
pub type Counsel = HashMap<Advisor, Heard>;

pub enum Report {
    Verdict(Probe, Verdict),
    Advice(Advisor, Heard),
}

/// What a report calls for.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum News {
    #[default]
    Nothing,
    /// A new plan.
    Change,
    /// Also other probes, as an agent has begun or ended maintenance.
    Maintenance,
}

/// What one daemon leaves for the next.
#[derive(Default, Deserialize, Serialize)]
pub struct Findings {
    pub verdicts: Vec<(Probe, Verdict)>,
    pub advice: Vec<(Advisor, Heard)>,
}

pub struct Monitor {
    pub verdicts: Verdicts,
    pub advice: Counsel,
    probes: HashMap<Probe, Task>,
    timings: Timings,
    advisors: HashMap<Advisor, Task>,
    reports: mpsc::UnboundedSender<Report>,
}

/// When a task that runs now is next due. Tasks spread over the interval, in batches: waking
/// for each one alone costs more than its probe does.
fn first_due(interval: Duration) -> Instant {
    const BATCHES: u32 = 100;
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let step = interval / BATCHES;
    let next_batch = (EPOCH.elapsed().as_nanos() / step.as_nanos() + 1) * step.as_nanos();
    *EPOCH
        + Duration::from_nanos(next_batch as u64)
        + step * (BATCHES / 2 + fastrand::u32(..BATCHES))
}

/// Skips the turns that a slow probe has missed, and so stays in its batch.
fn next_due(due: Instant, interval: Duration) -> Instant {
    due + interval * (due.elapsed().as_nanos() / interval.as_nanos() + 1) as u32
}

/// Drops what is no longer `wanted`, and returns what is wanted and not yet running.
fn prune<K: Eq + Hash, T, F>(
    mut wanted: HashSet<K>,
    running: &mut HashMap<K, T>,
    found: &mut HashMap<K, F>,
) -> HashSet<K> {
    found.retain(|key, _| wanted.contains(key));
    running.retain(|key, _| wanted.remove(key));
    wanted
}

impl Monitor {
    pub fn new(inherited: Findings) -> (Self, mpsc::UnboundedReceiver<Report>) {
        let (reports, receiver) = mpsc::unbounded_channel();
        let (verdicts, advice) =
            (inherited.verdicts.into_iter().collect(), inherited.advice.into_iter().collect());
        let (probes, advisors, timings) = Default::default();
        (Self { verdicts, advice, probes, timings, advisors, reports }, receiver)
    }

    pub fn findings(&self) -> Findings {
        Findings {
            verdicts: self.verdicts.clone().into_iter().collect(),
            advice: self.advice.clone().into_iter().collect(),
        }
    }

    /// Watches these services' backends and no others. What is running already keeps its state.
    /// `diversions` is called if any probe goes to a VIP.
    pub fn watch<'a>(
        &mut self,
        services: impl Iterator<Item = &'a Service>,
        diversions: impl FnOnce() -> Result<Diversions>,
    ) -> Result<()> {
        let (mut probes, mut advisors) = (HashSet::new(), HashSet::new());
        for (service, backend) in services
            .flat_map(|service| service.backends.iter().map(move |it| (service, it.endpoint)))
        {
            let advisor = Advisor::of(service, backend);
            let in_maintenance = advisor
                .and_then(|it| self.advice.get(&it))
                .is_some_and(|heard| heard.advice.state == State::Maint);
            probes.extend(Probe::of(service, backend).filter(|_| !in_maintenance));
            advisors.extend(advisor);
        }
        let diversions =
            probes.iter().any(|probe| probe.detour.is_some()).then(diversions).transpose()?;

        for advisor in prune(advisors, &mut self.advisors, &mut self.advice) {
            let heard = self.advice.get(&advisor).cloned().unwrap_or_default();
            self.advisors.insert(advisor, task::spawn(advisor.poll(heard, self.reports.clone())));
        }
        let mut connectors = tls::Connectors::default();
        let pulses = Arc::make_mut(&mut self.timings.pulses);
        pulses.retain(|probe, _| probes.contains(probe));
        for probe in prune(probes, &mut self.probes, &mut self.verdicts) {
            let (pulse, up) =
                (Arc::<Pulse>::default(), self.verdicts.get(&probe).map(|verdict| verdict.up));
            let work = Prober {
                tls: connectors.get(&probe.check.method)?,
                probe: probe.clone(),
                diversions: diversions.clone(),
                tally: self.timings.tally.clone(),
            };
            pulses.insert(probe.clone(), pulse.clone());
            self.probes.insert(probe, task::spawn(work.repeat(up, pulse, self.reports.clone())));
        }
        Ok(())
    }

    /// Takes in what the receiver from [`Self::new`] gave.
    pub fn record(&mut self, report: Report) -> News {
        match report {
            Report::Verdict(probe, verdict) if self.probes.contains_key(&probe) => {
                self.verdicts.insert(probe, verdict);
                News::Change
            }
            Report::Advice(advisor, heard) if self.advisors.contains_key(&advisor) => {
                let before = self.advice.insert(advisor, heard.clone()).unwrap_or_default();
                heard.news_since(&before)
            }
            _ => News::Nothing,
        }
    }

    pub fn has_settled(&self) -> bool {
        self.verdicts.len() == self.probes.len() && self.advice.len() == self.advisors.len()
    }

    /// Has a probe run now, or soon if it was hurried only just before.
    pub fn hurry(&self, probe: &Probe) {
        if let Some(pulse) = self.timings.pulses.get(probe) {
            pulse.hurry();
        }
    }

    pub fn timings(&self) -> Timings {
        self.timings.clone()
    }

    /// How long the probe has been taking to pass.
    pub fn time(&self, probe: &Probe) -> Option<Duration> {
        self.timings.time(probe)
    }
}
