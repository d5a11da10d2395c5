//! `weir run`. One loop owns all state, and everything else sends it events.

mod balancer;
mod capture;
mod change;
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
use change::Change;
use listeners::Listeners;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use origin::Origin;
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
