//! Putting a program on the interfaces, in place of the one that runs there.
//!
//! Each link first goes to the new object's switch, which jumps to the old program. One write then
//! turns all interfaces to the new program, and the links follow at leisure. Wherever this stops,
//! every interface runs the same program.
//!
//! A program is pinned for as long as a link may lead to it. A link tells only its program's id, and
//! to open a program by id takes `CAP_SYS_ADMIN`.

use std::{collections::BTreeMap, error::Error, io, iter};

use anyhow::{Context, Result, anyhow};
use aya::programs::{
    ProgramError, Xdp, XdpMode as Flags,
    links::{FdLink, PinnedLink},
    loaded_programs,
};
use aya_obj::programs::XdpAttachType;
use lb_common::settings::Stage;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{
    pins::Pins,
    program::{Program, SWITCH},
};
use crate::{
    config::XdpMode,
    plan::{Blueprint, Wire},
};

/// With its id, the name of a program's pin.
const PROGRAM: &str = "program-";

/// All interfaces have the same mode, since a native one cannot redirect to a generic one.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Native,
    Generic,
}

impl Hook {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Generic => "generic",
        }
    }

    fn pin(self, ifindex: u32) -> String {
        format!("link-{}-{ifindex}", self.name())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub hook: Hook,
    /// Why `auto` chose generic XDP.
    pub why: Option<String>,
}

/// The pinned links, by interface.
pub fn links(pins: &Pins) -> Result<BTreeMap<u32, Hook>> {
    let parse = |name: &String| {
        let (hook, ifindex) = name.strip_prefix("link-")?.split_once('-')?;
        Some((
            ifindex.parse().ok()?,
            if hook == Hook::Native.name() { Hook::Native } else { Hook::Generic },
        ))
    };
    Ok(pins.names()?.iter().filter_map(parse).collect())
}

pub fn detach(pins: &Pins, ifindex: u32, hook: Hook) -> Result<()> {
    // Removing a pin lets go of it only later. Holding the link makes our own drop the last.
    let _link = PinnedLink::from_pin(pins.path(&hook.pin(ifindex)))?;
    pins.remove(&hook.pin(ifindex))
}

pub fn install(program: &mut Program, blueprint: &Blueprint, pins: &Pins) -> Result<Attachment> {
    let mut running = running(pins)?;
    let mut installer = Installer { program, pins, pinned: Vec::new(), kept: BTreeMap::new() };
    let attachment = installer.switch(running.as_ref(), blueprint).inspect_err(|_| {
        let undone = installer.undo(running.as_mut());
        undone.unwrap_or_else(|error| log::error!("cannot undo a failed change: {error:#}"));
    })?;

    let pinned = installer.pinned;
    for (ifindex, hook) in links(pins).unwrap_or_default() {
        let wanted = blueprint.wires.iter().any(|wire| wire.ifindex == ifindex);
        let finished = if wanted {
            program.xdp(program.main).and_then(|main| update(pins, ifindex, hook, main))
        } else {
            detach(pins, ifindex, hook)
        };
        // The new program is in force, so nothing may fail the change any more.
        finished.unwrap_or_else(|error| log::warn!("{error:#}"));
    }
    for pin in pins.names().unwrap_or_default() {
        if pin.starts_with(PROGRAM) && !pinned.contains(&pin) {
            pins.remove(&pin).unwrap_or_else(|error| log::warn!("{error:#}"));
        }
    }
    Ok(attachment)
}

fn open(pins: &Pins, ifindex: u32, hook: Hook) -> Result<FdLink> {
    Ok(PinnedLink::from_pin(pins.path(&hook.pin(ifindex)))?.into())
}

fn running(pins: &Pins) -> Result<Option<Xdp>> {
    let ids: Result<Vec<_>> = links(pins)?
        .into_iter()
        .map(|(ifindex, hook)| Ok(open(pins, ifindex, hook)?.info()?.program_id()))
        .collect();
    // A link whose interface has gone keeps the program that it had then, so take the newest.
    let Some(id) = ids?.into_iter().max() else { return Ok(None) };
    let pin = pins.path(&format!("{PROGRAM}{id}"));
    if pin.exists() {
        return Ok(Some(Xdp::from_pin(pin, XdpAttachType::Interface)?));
    }
    let info = loaded_programs().flatten().find(|program| program.id() == id);
    let info = info.context(
        "an earlier Weir attached the running program, and only root with CAP_SYS_ADMIN can take it over. \
         Forwarding goes on. Once, run `sudo weir run` by hand and stop it when it is ready",
    )?;
    Ok(Some(Xdp::from_program_info(info, "running".into(), XdpAttachType::Interface)?))
}

fn update(pins: &Pins, ifindex: u32, hook: Hook, program: &mut Xdp) -> Result<()> {
    let id = program.attach_to_link(open(pins, ifindex, hook)?.try_into()?);
    program.take_link(
        id.with_context(|| format!("cannot change the program on interface {ifindex}"))?,
    )?;
    Ok(())
}

struct Installer<'a> {
    program: &'a mut Program,
    pins: &'a Pins,
    /// The pins of the new programs.
    pinned: Vec<String>,
    /// The links that there were, and that have gone to the switch.
    kept: BTreeMap<u32, Hook>,
}

impl Installer<'_> {
    fn switch(&mut self, running: Option<&Xdp>, blueprint: &Blueprint) -> Result<Attachment> {
        let before = links(self.pins)?;
        self.kept.clone_from(&before);
        self.pin()?;
        if let Some(running) = running {
            self.program.set_stage(Stage::Switched, running.fd()?)?;
        }
        for (ifindex, hook) in before {
            match update(self.pins, ifindex, hook, self.program.xdp(SWITCH)?) {
                Err(error) if errno(error.as_ref()) == Some(Errno::ENOLINK) => {
                    self.kept.remove(&ifindex);
                    detach(self.pins, ifindex, hook)?;
                }
                updated => updated?,
            }
        }
        let attachment = self.cover(blueprint)?;
        let main = self.program.xdp(self.program.main)?.fd()?.try_clone()?;
        self.program.set_stage(Stage::Switched, &main)?;
        Ok(attachment)
    }

    fn pin(&mut self) -> Result<()> {
        self.program.pin_stages(self.pins)?;
        for name in [self.program.main, SWITCH] {
            let xdp = self.program.xdp(name)?;
            let pin = format!("{PROGRAM}{}", xdp.info()?.id());
            xdp.pin(self.pins.path(&pin))?;
            self.pinned.push(pin);
        }
        Ok(())
    }

    fn attach(&mut self, ifindex: u32, hook: Hook) -> Result<()> {
        let xdp = self.program.xdp(SWITCH)?;
        let id = xdp.attach_to_if_index(
            ifindex,
            if hook == Hook::Native { Flags::Driver } else { Flags::Skb },
        )?;
        FdLink::try_from(xdp.take_link(id)?)?.pin(self.pins.path(&hook.pin(ifindex)))?;
        Ok(())
    }

    /// Gives every wire a link, in the mode that the config asks for.
    fn cover(&mut self, blueprint: &Blueprint) -> Result<Attachment> {
        let running = blueprint.wires.iter().find_map(|wire| self.kept.get(&wire.ifindex)).copied();
        let hook = match blueprint.xdp {
            XdpMode::Native => Hook::Native,
            XdpMode::Generic => Hook::Generic,
            XdpMode::Auto => running.unwrap_or(Hook::Native),
        };
        match self.cover_with(blueprint, hook) {
            Ok(()) => {
                let inherited = blueprint.xdp == XdpMode::Auto && hook == Hook::Generic;
                Ok(Attachment {
                    hook,
                    why: inherited.then(|| "it was attached that way before".to_owned()),
                })
            }
            Err(error) if blueprint.xdp == XdpMode::Auto && running.is_none() => {
                self.cover_with(blueprint, Hook::Generic)?;
                Ok(Attachment { hook: Hook::Generic, why: Some(error.to_string()) })
            }
            Err(error) if hook == Hook::Native => {
                Err(anyhow!("{error}; `xdp: generic` works on every driver"))
            }
            Err(error) => Err(error),
        }
    }

    fn cover_with(&mut self, blueprint: &Blueprint, hook: Hook) -> Result<()> {
        let present = links(self.pins)?;
        for Wire { ifindex, name } in &blueprint.wires {
            match present.get(ifindex) {
                Some(&same) if same == hook => continue,
                // The kernel allows one mode at a time, so this leaves a gap.
                Some(&other) => detach(self.pins, *ifindex, other)?,
                None => {}
            }
            self.attach(*ifindex, hook).map_err(|error| {
                let cause = match errno(error.as_ref()) {
                    Some(Errno::EBUSY | Errno::EEXIST) => {
                        "another XDP program is attached there".to_owned()
                    }
                    Some(Errno::EOPNOTSUPP) => {
                        "its driver does not support that with its present settings".to_owned()
                    }
                    _ => format!("{error:#}"),
                };
                anyhow!("cannot attach {} XDP to {name}: {cause}", hook.name())
            })?;
        }
        Ok(())
    }

    /// Goes back to the links and the program that there were.
    fn undo(&mut self, running: Option<&mut Xdp>) -> Result<()> {
        let present = links(self.pins)?;
        for (&ifindex, &hook) in
            present.iter().filter(|(ifindex, hook)| self.kept.get(ifindex) != Some(hook))
        {
            detach(self.pins, ifindex, hook)?;
        }
        if let Some(running) = running {
            for (ifindex, hook) in self.kept.clone() {
                if present.get(&ifindex) != Some(&hook) {
                    self.attach(ifindex, hook)?;
                }
                update(self.pins, ifindex, hook, running)?;
            }
        }
        self.pinned.iter().try_for_each(|pin| self.pins.remove(pin))?;
        self.pins.remove(&self.program.stages_pin)
    }
}

fn errno(error: &(dyn Error + 'static)) -> Option<Errno> {
    iter::successors(Some(error), |&error| error.source()).find_map(|error| {
        let io_error = match error.downcast_ref() {
            Some(ProgramError::SyscallError(failed)) => &failed.io_error,
            _ => error.downcast_ref::<io::Error>()?,
        };
        io_error.raw_os_error().map(Errno::from_raw)
    })
}
