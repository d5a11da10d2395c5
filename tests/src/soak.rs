//! Connections held, and made without pause, through a long series of random changes.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGHUP, SIGKILL, SIGTERM};

use crate::{
    Family, Lab, Mode, Setup, Weir,
    backend::Server,
    eventually, json,
    lab::Uplink,
    process::raise_descriptor_limit,
    wait::{End, pause},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    /// Connections to hold
    #[arg(long, default_value_t = 10_000)]
    pub connections: usize,
    /// Changes to make
    #[arg(long, default_value_t = 1000)]
    pub events: u32,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Debug)]
pub struct Report {
    /// Payloads that were echoed on held connections.
    pub exchanges: u64,
    pub connects: u64,
}

/// Fails at the first reset, wrong echo or failed connect.
pub fn run(mode: Mode, options: Options) -> Result<Report> {
    raise_descriptor_limit();
    let mut lab = Lab::build(Setup::new(mode, Family::V4).with(Uplink::Two));
    lab.weir.config["limits"] = json!({});
    lab.weir.set("timeouts", json!({"drain": "2h"}));
    lab.weir.start();
    let (vip, client) = (lab.vip(), &lab.client);
    let held = client.hold(vip, options.connections);

    let over = AtomicBool::new(false);
    let running = || !over.load(Ordering::Relaxed);
    thread::scope(|scope| {
        let exchanges = scope.spawn(|| {
            let _end = End(&over);
            let mut exchanges = 0;
            // The last lap starts after the last change.
            let mut last_lap = false;
            while !last_lap {
                last_lap = !running();
                for batch in held.chunks(100) {
                    batch.iter().try_for_each(|it| {
                        it.ping().with_context(|| format!("lost the connection {:?}", it.greeting))
                    })?;
                    exchanges += batch.len() as u64;
                    thread::sleep(Duration::from_millis(20));
                }
            }
            anyhow::Ok(exchanges)
        });
        let connects = scope.spawn(|| {
            let _end = End(&over);
            let mut connects = 0;
            while running() {
                client
                    .try_connect(None, vip)
                    .and_then(|it| it.ping().and_then(|()| it.finish()))
                    .context("a new connection failed")?;
                connects += 1;
                thread::sleep(Duration::from_millis(1));
            }
            anyhow::Ok(connects)
        });

        let end = End(&over);
        let mut chaos = Chaos::new(&mut lab.weir, &lab.backends, options.seed);
        let history: Vec<_> =
            (0..options.events).take_while(|_| running()).map(|_| chaos.strike()).collect();
        drop(end);
        let recent = || {
            let log = lab.weir.log();
            let warnings: Vec<_> = log.lines().rev().filter(|it| it.contains("WARN")).collect();
            format!(
                "{mode:?}, after {} events, the last being {:?}. The latest warnings:\n{}",
                history.len(),
                &history[history.len().saturating_sub(10)..],
                warnings[..warnings.len().min(10)].join("\n")
            )
        };
        let [exchanges, connects] = [exchanges, connects]
            .map(|thread| thread.join().expect("the thread does not panic").with_context(recent));
        Ok(Report { exchanges: exchanges?, connects: connects? })
    })
}

/// The ways in which a backend can be kept from new connections.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Absence {
    Drained,
    Weightless,
    Sick,
    Removed,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    TakeOut(Absence),
    BringBack,
    Weight,
    Reload,
    Hangup,
    Restart,
    Upgrade,
    Kill,
    KillDuringReload,
    KillDuringStart,
}

struct Chaos<'a> {
    weir: &'a mut Weir,
    backends: &'a [Server],
    absences: Vec<Option<Absence>>,
    random: fastrand::Rng,
}

impl<'a> Chaos<'a> {
    fn new(weir: &'a mut Weir, backends: &'a [Server], seed: u64) -> Self {
        Self {
            weir,
            backends,
            absences: vec![None; backends.len()],
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn strike(&mut self) -> Event {
        use Event::{
            Hangup, Kill, KillDuringReload, KillDuringStart, Reload, Restart, Upgrade, Weight,
        };
        let index = self.random.usize(..self.backends.len());
        let another_serves = self.absences.iter().flatten().count() + 1 < self.backends.len();
        let event = match self.absences[index] {
            _ if self.random.bool() => self.random.choice([
                Reload,
                Reload,
                Hangup,
                Restart,
                Upgrade,
                Kill,
                KillDuringReload,
                KillDuringStart,
            ]),
            Some(_) => Some(Event::BringBack),
            None if another_serves && self.random.u8(..5) > 0 => self
                .random
                .choice([Absence::Drained, Absence::Weightless, Absence::Sick, Absence::Removed])
                .map(Event::TakeOut),
            None => Some(Weight),
        };
        let event = event.expect("there is a choice");
        match event {
            Event::TakeOut(absence) => self.set_absence(index, absence, true),
            Event::BringBack => {
                self.set_absence(index, self.absences[index].expect("it is out"), false);
            }
            Weight => {
                _ = self.weir.run(&format!(
                    "weight web {} {}",
                    self.backends[index].address,
                    self.random.u16(1..100)
                ));
            }
            Reload | Hangup | KillDuringReload => self.reload(event),
            Restart | Upgrade | Kill | KillDuringStart => self.restart(event),
        }
        event
    }

    fn set_absence(&mut self, index: usize, absence: Absence, out: bool) {
        let backend = &self.backends[index];
        self.absences[index] = out.then_some(absence);
        match absence {
            Absence::Drained => {
                _ = self.weir.run(&format!(
                    "{} web {}",
                    if out { "drain" } else { "enable" },
                    backend.address
                ));
            }
            Absence::Weightless => {
                _ = self.weir.run(&format!("weight web {} {}", backend.address, u8::from(!out)));
            }
            Absence::Sick => {
                backend.set_sick(out);
                self.weir.wait_for_health("web", backend.address, if out { "down" } else { "up" });
            }
            Absence::Removed => {
                let present = self
                    .backends
                    .iter()
                    .zip(&self.absences)
                    .filter(|(_, absence)| **absence != Some(Absence::Removed));
                self.weir.set(
                    "backends",
                    json!(present.map(|(backend, _)| backend.address).collect::<Vec<_>>()),
                );
                self.weir.reload();
            }
        }
    }

    /// Each of these changes takes a new program, and a change of limit moves every flow.
    fn change_config(&mut self) {
        let config = &mut self.weir.config;
        match self.random.u8(..3) {
            0 => config["limits"]["flows"] = json!(self.random.u32(200_000..1_000_000)),
            1 => config["hash_seed"] = json!(self.random.u32(..)),
            _ => config["services"][1]["port"] = json!(self.random.u16(1..)),
        }
        self.weir.write_config();
    }

    fn reload(&mut self, event: Event) {
        self.change_config();
        if let Event::Reload = event {
            return self.weir.reload();
        }
        self.weir.daemon.as_ref().expect("a daemon").signal(SIGHUP);
        self.dawdle();
        if let Event::KillDuringReload = event {
            self.restart(Event::Kill);
        }
    }

    fn restart(&mut self, event: Event) {
        self.weir.stop(if matches!(event, Event::Restart | Event::Upgrade) {
            SIGTERM
        } else {
            SIGKILL
        });
        match event {
            Event::Upgrade => {
                let (old, new) = (
                    self.weir.binary.clone(),
                    self.weir.folder().join(format!("weir-{}", self.random.u64(..))),
                );
                fs::copy(&old, &new).expect("the temporary folder has room");
                self.weir.binary = new;
                if old.starts_with(self.weir.folder()) {
                    fs::remove_file(old).expect("the old copy can be removed");
                }
                // Another thread's child may hold the copy open for writing, until it runs its own program.
                eventually("the new binary runs", || {
                    self.weir.command("--version").output().is_ok()
                });
            }
            Event::KillDuringStart => {
                self.change_config();
                self.weir.spawn(&mut self.weir.run_command());
                self.dawdle();
                self.weir.stop(SIGKILL);
            }
            _ => self.dawdle(),
        }
        self.weir.start();
    }

    /// About as long as loading a program can take, so that a kill may come at any step of it.
    fn dawdle(&mut self) {
        pause(Duration::from_micros(self.random.u64(..600_000)));
    }
}
