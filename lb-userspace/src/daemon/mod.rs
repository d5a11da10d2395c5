//! `weir run`. One loop owns all state, and everything else sends it events.

mod balancer;
mod commands;
mod journal;
mod loads;
mod passive;
mod upkeep;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
pub use balancer::Snapshot;
use balancer::{Balancer, Candidate};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{mpsc, watch},
    time::{Instant, Interval, MissedTickBehavior, interval, sleep_until},
};

use crate::{
    control::{self, Request},
    health::Report,
    kernel::{self, Kernel},
    network::{self, Topology, Wanted},
    state_dir::StateDir,
};

/// How long a start or a reload waits for a next hop that does not answer. ARP asks twice in this time.
const NEXT_HOP_PATIENCE: Duration = Duration::from_millis(1500);

pub async fn run(path: &Path, state: &StateDir) -> Result<()> {
    let signals = Signals::listen()?;
    let candidate = Candidate::read(path)?;
    kernel::check_privileges()?;
    kernel::check_kernel()?;
    // Each probe under way takes a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let (wanted, wishes) = watch::channel(Wanted::default());
    let mut topology = network::watch(wishes)?;
    wanted.send_modify(|wanted| wanted.edition += 1);
    let surveyed = topology.wait_for(|topology| topology.edition > 0).await?.clone();
    candidate.check_interfaces(&surveyed)?;

    let _lock = state.lock()?.ok_or_else(|| {
        anyhow!("another weir is running with {}; use `weir reload`, stop it first, or give this one its own --state-dir", state.socket().display())
    })?;
    let (balancer, reports) = Balancer::adopt(Kernel::open(state)?, wanted, surveyed)?;
    if !balancer.kernel.pins.outlive_us() {
        log::warn!(
            "{0} is mounted only in this process's mount namespace, so forwarding will stop when it ends. \
             Mount a bpffs outside (mount -t bpf bpf DIR/bpf) and pass --state-dir DIR, \
             or enter a network namespace with `nsenter --net` rather than `ip netns exec`",
            state.bpffs.display()
        );
    }

    let requests = control::serve(&state.socket())?;
    let mut ticks = interval(upkeep::TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut daemon = Daemon {
        path,
        state,
        balancer,
        signals,
        topology,
        reports,
        requests,
        ticks,
        change: None,
        queued: Vec::new(),
    };
    daemon.begin(candidate, Vec::new());
    let outcome = daemon.serve().await;
    _ = std::fs::remove_file(state.socket());
    outcome
}

struct Signals {
    hangup: Signal,
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn listen() -> Result<Self> {
        let [hangup, interrupt, terminate] =
            [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::terminate()].map(signal);
        Ok(Self { hangup: hangup?, interrupt: interrupt?, terminate: terminate? })
    }
}

/// A config that waits for its first probes and its next hops.
struct Change {
    candidate: Candidate,
    prepared: Result<()>,
    deadline: Instant,
    waiting: Vec<control::Reply>,
}

struct Daemon<'a> {
    path: &'a Path,
    state: &'a StateDir,
    balancer: Balancer,
    signals: Signals,
    topology: watch::Receiver<Arc<Topology>>,
    reports: mpsc::UnboundedReceiver<Report>,
    requests: mpsc::Receiver<Request>,
    ticks: Interval,
    change: Option<Change>,
    /// Reloads asked for during a change. They read the file again once it is over.
    queued: Vec<Option<control::Reply>>,
}

impl Daemon<'_> {
    async fn serve(&mut self) -> Result<()> {
        let mut upkeep = upkeep::Upkeep::new(&self.balancer);
        loop {
            let ready = self.balancer.is_ready();
            let deadline = self
                .change
                .as_ref()
                .map(|change| change.deadline)
                .filter(|&at| at > Instant::now());
            tokio::select! {
                Some(first) = self.reports.recv() => {
                    let more = std::iter::from_fn(|| self.reports.try_recv().ok());
                    self.balancer.hear(std::iter::once(first).chain(more));
                }
                changed = self.topology.changed() => {
                    changed.context("the netlink watcher stopped")?;
                    self.balancer.see(self.topology.borrow_and_update().clone());
                }
                Some(request) = self.requests.recv(), if ready => match request {
                    Request::Status(reply) => _ = reply.send(self.balancer.snapshot()),
                    Request::Reload(reply) => self.queued.push(Some(reply)),
                    Request::Command(command, reply) => _ = reply.send(self.balancer.obey(&command)),
                    Request::Detach(reply) => return self.detach(reply).await,
                },
                _ = self.signals.hangup.recv() => self.queued.push(None),
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.terminate.recv() => break,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                _ = self.ticks.tick(), if ready => upkeep.tick(&mut self.balancer),
            }
            self.advance()?;
        }
        self.balancer.save_findings();
        if self.balancer.kernel.is_forwarding() && self.balancer.kernel.pins.outlive_us() {
            log::info!(
                "exiting. Forwarding goes on, without health checks; `weir detach` stops it"
            );
        }
        Ok(())
    }

    fn begin(&mut self, candidate: Candidate, waiting: Vec<control::Reply>) {
        let prepared = self.balancer.prepare(Some(candidate.config.clone()));
        self.change = Some(Change {
            candidate,
            prepared,
            deadline: Instant::now() + NEXT_HOP_PATIENCE,
            waiting,
        });
    }

    /// Puts a change in force once it has settled, and starts the next. Only a failed start is an error.
    fn advance(&mut self) -> Result<()> {
        let settled = |change: &mut Change| {
            change.prepared.is_err()
                || self
                    .balancer
                    .has_settled(&change.candidate.config, Instant::now() >= change.deadline)
        };
        if let Some(Change { candidate, prepared, waiting, .. }) = self.change.take_if(settled) {
            let starting = !self.balancer.is_ready();
            match self.balancer.switch_to(candidate, prepared) {
                Ok(()) if starting => log::info!("ready"),
                Err(error) if starting => return Err(error),
                outcome => Self::conclude(&outcome, waiting),
            }
        }
        if self.change.is_none() && !self.queued.is_empty() {
            let waiting = self.queued.drain(..).flatten().collect();
            match Candidate::read(self.path) {
                Ok(candidate) => self.begin(candidate, waiting),
                Err(error) => Self::conclude(&Err(error), waiting),
            }
        }
        Ok(())
    }

    fn conclude(reload: &Result<()>, waiting: Vec<control::Reply>) {
        match reload {
            Ok(()) => log::info!("reloaded"),
            Err(error) => log::error!("the reload failed, and nothing has changed: {error:#}"),
        }
        for reply in waiting {
            _ = reply.send(reload.as_ref().map_err(control::Failure::from).copied());
        }
    }

    /// The daemon does this itself, since only it may see the mount that its pins are in.
    async fn detach(&mut self, reply: control::Reply) -> Result<()> {
        let outcome = kernel::detach(self.state).map(|_| log::info!("detached"));
        _ = reply.send(outcome.as_ref().map_err(control::Failure::from).copied());
        // Lets the answer out before the process ends.
        tokio::time::sleep(Duration::from_millis(50)).await;
        outcome
    }
}
