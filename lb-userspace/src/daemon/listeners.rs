//! The servers that a config may ask for: `metrics`, `dns` and `sync`.
//!
//! Each reads its other settings from the [`View`], so only a new address starts it again.

use std::{collections::HashMap, net::SocketAddr};

use anyhow::{Context, Result};

use super::View;
use crate::{
    config::{Config, Role, overlap},
    dns, metrics,
    sync::Fleet,
    task::Task,
};

pub struct Listeners {
    view: View,
    running: HashMap<(Role, SocketAddr), Task>,
}

impl Listeners {
    pub fn new(view: View) -> Self {
        Self { view, running: HashMap::new() }
    }

    /// Starts those of a config that is to come, so that a taken port fails the change.
    pub async fn open(&mut self, config: &Config, fleet: &Fleet) -> Result<()> {
        for (role, address) in config.listeners() {
            if self.running.contains_key(&(role, address)) {
                continue;
            }
            let in_the_way: Vec<_> =
                self.running.extract_if(|&(_, old), _| overlap(old, address)).collect();
            for (_, server) in in_the_way {
                server.abort();
                _ = server.await;
            }
            let server = match role {
                Role::Metrics => metrics::listen(address, self.view.clone()),
                Role::Sync => fleet.listen(address),
                Role::Dns => dns::listen(address, self.view.clone()),
            };
            let server =
                server.with_context(|| format!("`{}` cannot listen on {address}", role.key()))?;
            self.running.insert((role, address), server);
        }
        Ok(())
    }

    /// Leaves just those of the config in force, whatever became of the one that was to come.
    pub async fn keep(&mut self, config: &Config, fleet: &Fleet) {
        self.open(config, fleet).await.unwrap_or_else(|error| log::error!("{error:#}"));
        self.running.retain(|key, _| config.listeners().any(|wanted| wanted == *key));
    }
}
