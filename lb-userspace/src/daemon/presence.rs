//! Whether this balancer asks for traffic: `leave`, `join`, and the wait for its peers' flows.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::{
    control,
    kernel::{Kernel, Pins},
};

/// The pin that keeps it across restarts.
const PRESENCE: &str = "presence";

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Joined,
    /// It waits for its peers' flows.
    Joining,
    Left,
}

impl Presence {
    /// A restart changes nothing. Only a balancer that has not been forwarding lacks flows.
    pub(super) fn adopt(kernel: &Kernel) -> Result<Self> {
        let otherwise = if kernel.is_forwarding() { Self::Joined } else { Self::Joining };
        let presence = kernel.pins.load(PRESENCE)?.unwrap_or(otherwise);
        kernel.pins.save(PRESENCE, &presence)?;
        Ok(presence)
    }

    pub(super) fn change(&mut self, next: Self, pins: &Pins) -> Result<()> {
        pins.save(PRESENCE, &next)?;
        *self = next;
        Ok(())
    }
}

impl Daemon<'_> {
    /// `join` or `leave`.
    pub(super) async fn attend(&mut self, present: bool) -> Result<(), control::Failure> {
        let next = if present { Presence::Joining } else { Presence::Left };
        if present == (self.presence == Presence::Left) {
            self.presence.change(next, &self.balancer.kernel.pins)?;
            log::info!("{}", if present { "joining" } else { "leaving; forwarding goes on" });
        }
        Ok(self.show().await?)
    }
}
