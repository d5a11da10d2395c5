//! The servers that a config may ask for: `metrics`, `dns` and `sync`.
//!
//! Each reads its other settings from the [`View`], so only a new address starts it again.

use std::{collections::HashMap, net::SocketAddr};

use anyhow::{Context, Result};

use super::View;
use crate::{
    config::{Config, overlap},
    dns, metrics,
    sync::Fleet,
    task::Task,
};

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Role {
    Metrics,
    Dns,
    Sync,
}

pub struct Listeners {
    view: View,
    running: HashMap<(Role, SocketAddr), Task>,
}

fn wanted(config: &Config) -> impl Iterator<Item = (Role, SocketAddr)> + use<> {
    let addresses = [
        (Role::Metrics, config.metrics),
        (Role::Dns, config.dns.as_ref().map(|dns| dns.listen)),
        (Role::Sync, config.sync.as_ref().map(|sync| sync.listen)),
    ];
    addresses.into_iter().filter_map(|(role, address)| Some((role, address?)))
}

impl Listeners {
    pub fn new(view: View) -> Self {
        Self { view, running: HashMap::new() }
    }

    /// Starts those of a config that is to come, so that a taken port fails the change.
    pub async fn open(&mut self, config: &Config, fleet: &Fleet) -> Result<()> {
        for (role, address) in wanted(config) {
            if self.running.contains_key(&(role, address)) {
                continue;
            }
            let in_the_way: Vec<_> =
                self.running.extract_if(|&(_, old), _| overlap(old, address)).collect();
            for (_, server) in in_the_way {
                server.abort();
                _ = server.await;
            }
            let (key, server) = match role {
                Role::Metrics => ("metrics", metrics::listen(address, self.view.clone())),
                Role::Dns => ("dns", dns::listen(address, self.view.clone())),
                Role::Sync => ("sync", fleet.listen(address)),
            };
            let server = server.with_context(|| format!("`{key}` cannot listen on {address}"))?;
            self.running.insert((role, address), server);
        }
        Ok(())
    }

    /// Leaves just those of the config in force, whatever became of the one that was to come.
    pub async fn keep(&mut self, config: &Config, fleet: &Fleet) {
        self.open(config, fleet).await.unwrap_or_else(|error| log::error!("{error:#}"));
        self.running.retain(|key, _| wanted(config).any(|wanted| wanted == *key));
    }
}
