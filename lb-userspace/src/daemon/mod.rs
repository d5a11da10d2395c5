//! `weir run`. One loop owns all state, and everything else sends it events.

mod balancer;
mod capture;
mod commands;
mod journal;
mod listeners;
mod loads;
mod origin;
mod passive;
mod presence;
mod supervisor;
mod upkeep;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use balancer::Balancer;
use listeners::Listeners;
pub use listeners::Server;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use origin::{Candidate, Origin};
pub use presence::Presence;
use supervisor::Supervisor;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{mpsc, watch},
    time::{Instant, Interval, MissedTickBehavior, interval, sleep_until},
};
pub use view::{Reloads, Snapshot, View};

use crate::{
    announce::{self, Announcer},
    control::{self, Request},
    doctor, etcd,
    health::Report,
    kernel::{self, Kernel},
    network::{self, Topology, Wanted},
    state_dir::StateDir,
    sync::Fleet,
};

/// How long a start or a reload waits for a next hop that does not answer. ARP asks twice in this time.
const NEXT_HOP_PATIENCE: Duration = Duration::from_millis(1500);

pub async fn run(path: PathBuf, etcd: etcd::Follow, state: &StateDir) -> Result<()> {
    let signals = Signals::listen()?;
    let mut origin = Origin::open(path, etcd, state).await?;
    let candidate = origin.read()?;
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

    let (shown, view) = watch::channel(None);
    let view = View(view);
    let requests = control::serve(&state.socket(), view.clone())?;
    tokio::spawn(doctor::log_local_findings(view.clone()));
    let mut ticks = interval(upkeep::TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut daemon = Daemon {
        origin,
        state,
        presence: Presence::adopt(&balancer.kernel)?,
        fleet: Fleet::new(view.clone())?,
        announcer: Announcer::adopt(&balancer.kernel.pins)?,
        listeners: Listeners::new(view),
        supervisor: Supervisor::new(),
        reloads: Reloads::default(),
        shown,
        balancer,
        signals,
        topology,
        reports,
        requests,
        ticks,
        change: None,
        queued: Vec::new(),
    };
    daemon.begin(candidate, Vec::new()).await;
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
    origin: Origin,
    state: &'a StateDir,
    balancer: Balancer,
    presence: Presence,
    fleet: Fleet,
    announcer: Announcer,
    listeners: Listeners,
    supervisor: Supervisor,
    reloads: Reloads,
    shown: watch::Sender<Option<Snapshot>>,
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
                    Request::Reload(reply) => self.queued.push(Some(reply)),
                    Request::Command(command, reply) => {
                        let outcome = self.balancer.obey(&command);
                        _ = self.show().await;
                        _ = reply.send(outcome);
                    }
                    Request::Capture { query, reader, reply } => _ = reply.send(self.balancer.begin_capture(query, reader)),
                    Request::Attend { present, reply } => _ = reply.send(self.attend(present).await),
                    Request::Detach(reply) => return self.detach(reply).await,
                },
                () = self.origin.changed() => self.queued.push(None),
                _ = self.signals.hangup.recv() => self.queued.push(None),
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.terminate.recv() => break,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                _ = self.ticks.tick(), if ready => upkeep.tick(&mut self.balancer),
            }
            self.advance().await?;
            _ = self.show().await;
            self.supervisor.feed_watchdog();
        }
        self.supervisor.stopping();
        self.balancer.save_findings();
        if self.balancer.kernel.is_forwarding() && self.balancer.kernel.pins.outlive_us() {
            log::info!(
                "exiting. Forwarding goes on, without health checks; `weir detach` stops it"
            );
        }
        Ok(())
    }

    /// Lets readers see the present state, and the network what it can serve.
    async fn show(&mut self) -> Result<()> {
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

    async fn attend(&mut self, present: bool) -> Result<(), control::Failure> {
        let next = if present { Presence::Joining } else { Presence::Left };
        if present == (self.presence == Presence::Left) {
            self.presence.change(next, &self.balancer.kernel.pins)?;
            log::info!("{}", if present { "joining" } else { "leaving; forwarding goes on" });
        }
        Ok(self.show().await?)
    }

    async fn begin(&mut self, candidate: Candidate, waiting: Vec<control::Reply>) {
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
    async fn advance(&mut self) -> Result<()> {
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

    /// The daemon does this itself, since only it may see the mount that its pins are in.
    async fn detach(&mut self, reply: control::Reply) -> Result<()> {
        announce::withdraw(self.state).await;
        let outcome = kernel::detach(self.state).map(|_| log::info!("detached"));
        _ = reply.send(outcome.as_ref().map_err(control::Failure::from).copied());
        // Lets the answer out before the process ends.
        tokio::time::sleep(Duration::from_millis(50)).await;
        outcome
    }
}
