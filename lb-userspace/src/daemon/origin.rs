//! Where the daemon's config comes from.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use crate::{
    config::{Config, Flaw, Place, Source},
    etcd::{self, Follower},
    network::Topology,
    state_dir::StateDir,
};

/// A file, with or without services from etcd.
pub struct Origin {
    path: PathBuf,
    follower: Option<Follower>,
}

impl Origin {
    /// It runs before the state folder's lock is taken, and before privileges are checked.
    pub async fn open(path: PathBuf, etcd: etcd::Follow, state: &StateDir) -> Result<Self> {
        let Some(cluster) = etcd.cluster()? else { return Ok(Self { path, follower: None }) };
        // A flaw in the file is told first, whatever etcd's state.
        Source::read(&path)?.check_as_host()?;
        Ok(Self { path, follower: Some(Follower::start(cluster, state).await?) })
    }

    pub fn read(&mut self) -> Result<Candidate> {
        let (config, source) = if let Some(follower) = &mut self.follower {
            follower.read(&self.path)?
        } else {
            let source = Source::read(&self.path)?;
            (source.parse()?, source)
        };
        Ok(Candidate { source, config: config.into() })
    }

    /// Ends when there is something new to [read](Self::read). It may be cancelled.
    pub async fn changed(&mut self) {
        match &mut self.follower {
            Some(follower) => follower.changed().await,
            None => std::future::pending().await,
        }
    }

    /// Hears what became of the last [reading](Self::read), also if that itself failed.
    pub fn conclude(&mut self, outcome: &Result<()>) {
        if let Some(follower) = &mut self.follower {
            follower.conclude(outcome);
        }
    }

    pub fn progress(&self) -> etcd::Progress {
        self.follower.as_ref().map(Follower::progress).unwrap_or_default()
    }
}

/// A valid config that is not yet in force.
pub struct Candidate {
    source: Source,
    pub config: Arc<Config>,
}

impl Candidate {
    pub fn check_interfaces(&self, topology: &Topology) -> Result<()> {
        for (index, name) in self.config.interfaces.iter().enumerate() {
            let flaw = match topology.device_named(name) {
                None => {
                    let names: Vec<_> = topology
                        .devices
                        .values()
                        .filter(|it| it.mac.is_some())
                        .take(20)
                        .map(|it| &it.name[..])
                        .collect();
                    Flaw::new(
                        format!("this host has no interface {name:?}"),
                        format!("use one that it has: {}", names.join(", ")),
                    )
                }
                Some((_, device)) if device.mac.is_none() => Flaw::new(
                    format!("{name} is not Ethernet"),
                    "name the interface that carries it",
                ),
                Some((_, device)) => match device
                    .controller
                    .and_then(|index| topology.devices.get(&index))
                    .filter(|it| it.mac.is_some() && !it.is_vrf)
                {
                    Some(controller) => Flaw::new(
                        format!("{name} is a port of {}", controller.name),
                        format!("name {} instead", controller.name),
                    ),
                    None => continue,
                },
            };
            return Err(self
                .source
                .object(Place::default().key("interfaces").index(index), flaw)
                .into());
        }
        Ok(())
    }
}
