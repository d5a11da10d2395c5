//! Everything that touches BPF: the program, its maps, and the pins that outlive the daemon.

mod arrays;
mod attach;
mod carry;
mod clock;
mod diverter;
mod events;
mod flows;
mod host;
mod layout;
mod mapped;
mod offload;
mod pins;
mod program;
mod shared;
mod steering;
mod store;
mod tables;
mod tap;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result, ensure};
pub(crate) use attach::{Attachment, Hook};
pub(crate) use clock::Clock;
pub(crate) use diverter::{Diversions, Diverted, Diverter};
pub(crate) use flows::{Census, Sweep, redirect};
pub(crate) use host::{check_kernel, check_privileges};
use layout::Layout;
use lb_common::{backend::Mode, ids::AddressId, service::Vip, settings::Features, time::Tick};
pub use mapped::Mapped;
pub(crate) use offload::Offloads;
pub(crate) use pins::Pins;
use program::Program;
pub(crate) use shared::Shared;
use steering::{Room, Steering};
pub(crate) use store::Store;
pub(crate) use tap::{Reports, Tapping};

use crate::{
    plan::{Blueprint, Extras, Plan},
    state_dir::StateDir,
};

/// Long enough for every CPU to finish the packets that it took up with a replaced program.
const GRACE: Duration = Duration::from_millis(20);

pub(crate) struct Kernel {
    pub pins: Pins,
    pub store: Arc<Store>,
    running: Option<Running>,
}

/// The program that this daemon has put in force.
struct Running {
    program: Program,
    blueprint: Blueprint,
    extras: Extras,
    vips: HashMap<AddressId, Vip>,
    steering: Steering,
    attachment: Attachment,
}

impl Kernel {
    /// Adopts the pinned state, if there is any. Whatever program is attached goes on running.
    pub fn open(state: &StateDir) -> Result<Self> {
        let pins = Pins::open(state)?;
        let layout = Layout::load(&pins)?;
        Ok(Self { store: Arc::new(Store::open(&pins, layout)?), pins, running: None })
    }

    pub fn is_forwarding(&self) -> bool {
        attach::links(&self.pins).is_ok_and(|links| !links.is_empty())
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        self.running.as_ref().map(|running| &running.attachment)
    }

    pub fn now(&self) -> Result<Tick> {
        self.running.as_ref().context("no program is loaded")?.program.now()
    }

    pub fn shared(&self) -> Option<&Arc<Shared>> {
        self.running.as_ref().map(|running| &running.program.shared)
    }

    pub fn clock(&self) -> Result<Clock> {
        self.now().map(Clock::starting_at)
    }

    /// Puts a plan in force, or fails and leaves the one before it.
    pub fn apply(&mut self, plan: &Plan) -> Result<()> {
        if self.steer(plan, |running| {
            running.blueprint == plan.blueprint && running.extras == plan.extras
        }) {
            return Ok(());
        }
        self.replace(plan, &self.store.layout.clone())?;
        while self.store.layout.previous_flows.is_some() {
            if let Err(error) = self.finish_resize(plan) {
                log::warn!("the old flow table stays in memory for now: {error:#}");
                break;
            }
        }
        Ok(())
    }

    /// Empties the previous flow table, and puts in force a program that does without it.
    fn finish_resize(&mut self, plan: &Plan) -> Result<()> {
        let lost = carry::all(&self.store, plan, self.clock()?);
        if lost > 0 {
            log::warn!("{lost} flows found no room in the resized table");
        }
        let mut carried = self.store.layout.clone();
        carried.previous_flows = None;
        self.replace(plan, &carried)
    }

    /// Updates the running program's backends, if it has room for them and `suits`.
    fn steer(&mut self, plan: &Plan, suits: impl Fn(&Running) -> bool) -> bool {
        let running =
            self.running.as_mut().filter(|running| suits(running) && running.steering.fits(plan));
        running.map(|running| running.steering.update(plan, None)).is_some()
    }

    /// When a plan for the same config could not be applied, applies at least its backends' health.
    pub fn salvage(&mut self, plan: &Plan) -> bool {
        self.steer(plan, |_| true)
    }

    fn replace(&mut self, plan: &Plan, from: &Layout) -> Result<()> {
        let outcome =
            self.try_replace(plan, from.towards(plan.blueprint.flows, plan.backends.len()));
        let keep = self.running.as_ref().map(|running| &running.program.stages_pin);
        for pin in self.pins.names().unwrap_or_default() {
            // After a failure the links may still lead through the switch of a daemon that was killed.
            let unlinked = outcome.is_ok() && pin.starts_with("stages-") && Some(&pin) != keep;
            if unlinked || self.store.layout.has_outgrown(&pin) {
                self.pins.remove(&pin).unwrap_or_else(|error| log::warn!("{error:#}"));
            }
        }
        outcome
    }

    fn try_replace(&mut self, plan: &Plan, layout: Layout) -> Result<()> {
        let blueprint = &plan.blueprint;
        // A daemon that was killed may have left a map under the next name, and of another size.
        for pin in self.pins.names()?.iter().filter(|pin| self.store.layout.has_outgrown(pin)) {
            self.pins.remove(pin)?;
        }
        let store = Store::open(&self.pins, layout)?;
        let room = Room::new(plan, store.layout.backends);
        let mut program = Program::load(plan, &room, &store, &self.pins)?;
        if store.layout.flows != self.store.layout.flows {
            self.check_room(plan, program.now()?)?;
        }
        let mut steering = Steering::new(&mut program, room)?;
        steering.update(plan, self.running.as_ref().map(|running| &running.steering));
        self.keep_ports(blueprint.features)?;
        offload::keep_tags(blueprint, &self.pins)?;

        store.inherit_traffic(&self.store);
        store.layout.save(&self.pins)?;
        let attachment = attach::install(&mut program, blueprint, &self.pins).or_else(|error| {
            self.store.layout.save(&self.pins)?;
            Err(error)
        })?;
        thread::sleep(GRACE);
        store.inherit_traffic(&self.store);

        let vips = blueprint.vips.iter().map(|entry| (entry.value.id, entry.value)).collect();
        self.store = Arc::new(store);
        self.running = Some(Running {
            program,
            blueprint: blueprint.clone(),
            extras: plan.extras.clone(),
            vips,
            steering,
            attachment,
        });
        Ok(())
    }

    /// Refuses to shrink a table below the confirmed flows that it has.
    fn check_room(&self, plan: &Plan, now: Tick) -> Result<()> {
        let census = Census::take(&self.store, plan, now);
        for ((occupancy, old), new) in
            census.tables.iter().zip(self.store.layout.flows.needs).zip(plan.blueprint.flows)
        {
            let (active, limit) = (occupancy.active, new.flows);
            ensure!(
                limit == 0 || limit >= old.flows || active <= limit.into(),
                "`limits.flows` is {limit}, and {active} flows are live; raise it, or wait for them to end"
            );
        }
        Ok(())
    }

    fn keep_ports(&self, features: Features) -> Result<()> {
        if features.any(Features::mode(Mode::FullNat)) {
            host::reserve_nat_ports(&self.pins)
        } else {
            Ok(())
        }
    }

    /// Mends what may have drifted: learned MTUs go stale, and others may set the host's ports.
    pub fn refresh(&self, mtus: bool) -> Result<()> {
        let Some(running) = &self.running else { return Ok(()) };
        if mtus {
            running.steering.restore_mtus();
        }
        self.keep_ports(running.blueprint.features)
    }

    pub fn sweep(&self, sweep: &mut Sweep, plan: &Plan) -> Result<()> {
        let running = self.running.as_ref().context("no program is loaded")?;
        sweep.step(&self.store, plan, &running.vips, running.program.now()?);
        Ok(())
    }
}

/// Stops forwarding, and removes everything that is pinned. Returns whether there was anything.
pub(crate) fn detach(state: &StateDir) -> Result<bool> {
    let Some(pins) = Pins::existing(state) else { return Ok(false) };
    let links = attach::links(&pins)?;
    for (&ifindex, &hook) in &links {
        attach::detach(&pins, ifindex, hook)?;
    }
    diverter::remove_leftovers(&pins);
    offload::restore(&pins);
    host::release_nat_ports(&pins).unwrap_or_else(|error| log::warn!("{error:#}"));
    pins.close(state)?;
    Ok(!links.is_empty())
}
