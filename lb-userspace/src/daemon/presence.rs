//! `leave` and `join`.

use anyhow::Result;

use super::Presence;
use crate::kernel::{Kernel, Pins};

/// The pin that exists from `leave` to `join`.
const LEFT: &str = "left";

pub struct Membership {
    left: bool,
}

impl Membership {
    pub fn adopt(kernel: &Kernel) -> Result<Self> {
        Ok(Self { left: kernel.pins.load(LEFT)?.unwrap_or(false) })
    }

    pub fn presence(&self) -> Presence {
        if self.left { Presence::Left } else { Presence::Joined }
    }

    pub fn attend(&mut self, present: bool, pins: &Pins) -> Result<()> {
        if present {
            pins.remove(LEFT)?
        } else {
            pins.save(LEFT, &true)?
        }
        self.left = !present;
        log::info!("{}", if present { "joining" } else { "leaving; forwarding goes on" });
        Ok(())
    }
}
