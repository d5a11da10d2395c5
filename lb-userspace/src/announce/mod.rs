//! Telling the network which VIPs this balancer can serve.

use anyhow::Result;

use crate::{daemon::Snapshot, kernel::Pins, state_dir::StateDir};

pub struct Announcer;

impl Announcer {
    pub fn adopt(_: &Pins) -> Result<Self> {
        Ok(Self)
    }

    pub async fn follow(&mut self, _: &Snapshot, _: &Pins) -> Result<()> {
        Ok(())
    }
}

pub async fn withdraw(_: &StateDir) {}
